"""`quantize`: read the model and the inputs, calibrate, choose the layers, and write."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import onnx

from im2cube.common.arrays import Shape
from im2cube.common.files import check_not_read, write_whole
from im2cube.common.wording import counted
from im2cube.errors import HostFallbackWarning, InputError, ModelError
from im2cube.graph.node_flow import has_weights
from im2cube.graph.passes.assign_types import all_kept_nodes, check_patterns
from im2cube.inputs import Preprocessing, with_shapes
from im2cube.model.read import OnnxSource
from im2cube.opening import model_files
from im2cube.quantize.calibration import calibrate, tensors_of
from im2cube.quantize.drafts import Drafter
from im2cube.quantize.equalization import equalize
from im2cube.quantize.errors import Judge, LayerError, OutputError
from im2cube.quantize.inputs import Input, StoredRun, hold_out, store_runs
from im2cube.quantize.layers import Network
from im2cube.quantize.search import check_max_error, int8_share, search
from im2cube.quantize.source import read_float_model
from im2cube.quantize.timing import ModelTimes, time_both
from im2cube.session import Session

DEFAULT_MAX_ERROR = 0.1


@dataclass(frozen=True, repr=False)
class Quantized:
    """What `quantize` returns: the model, and what quantization costs it."""

    model: onnx.ModelProto
    inputs: int  # how many were given
    measured_inputs: int  # how many of those were held out, to find the errors from
    quantized: tuple[str, ...]  # the nodes whose weights are now 8-bit
    kept_float: tuple[str, ...]  # the other nodes with weights
    int8_share: float  # of the multiply-adds of all layers
    error: float  # the relative L2 error that `max_error` limits
    max_error: float
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerError, ...]  # the most sensitive first, whether quantized or not
    _time: Callable[[], tuple[ModelTimes, ...]] = field(compare=False)

    def __repr__(self) -> str:
        layers = f"{counted(len(self.quantized), 'layer')} in int8, {len(self.kept_float)} in float"
        return f"<Quantized: {layers}; error {self.error:.2g}>"

    def _repr_html_(self) -> str:
        from im2cube.report.notebook import quantized_html

        return quantized_html(self)

    @cached_property
    def times(self) -> tuple[ModelTimes, ...]:
        """A run's time on the A2 and on the CPU. It takes seconds to find, when first asked for."""
        return self._time()

    def as_dict(self) -> dict[str, Any]:
        """The document that `--json` writes."""
        return {
            "inputs": self.inputs,
            "measured_inputs": self.measured_inputs,
            "quantized": self.quantized,
            "kept_float": self.kept_float,
            "int8_share": self.int8_share,
            "error": self.error,
            "max_error": self.max_error,
            "outputs": [asdict(each) for each in self.outputs],
            "layers": [asdict(each) for each in self.layers],
            "times": [asdict(each) for each in self.times],
        }


def quantize(
    model: OnnxSource,
    inputs: Input | Iterable[Input],
    output: str | os.PathLike[str] | None = None,
    *,
    max_error: float = DEFAULT_MAX_ERROR,
    keep_float: Iterable[str] = (),
    preprocessing: Preprocessing | str | None = None,
    shapes: Mapping[str, Shape] | None = None,
    progress: Callable[[int], None] = lambda inputs: None,
) -> Quantized:
    """Quantize a float model to int8, in ONNX's QDQ form with a weight scale for each channel.

    inputs: photos, tensor files or folders of them; or arrays, or dicts of them by input name.
        They are read once, one at a time. Up to 32 are held out to judge the result.
    output: a file to write the model to. It is in the result either way.
    max_error: the largest relative L2 error of an output. Layers stay in float to meet it, and
        `AccuracyError` is raised if too many would have to.
    keep_float: nodes to leave in float in any case: names, globs or operator types.
    preprocessing: of photos, where the model carries none or another: "imagenet", "tensorflow",
        "ultralytics", "raw" or a `Preprocessing`. The new model carries it.
    shapes: of inputs, where the model leaves them open.
    progress: called with the number of inputs that have just been run.
    """
    max_error = check_max_error(max_error)
    if output is not None and Path(output).exists():
        check_not_read(Path(output), model_files(model))
    proto, loaded = read_float_model(model)
    if isinstance(preprocessing, str):
        preprocessing = Preprocessing.of(loaded).with_preset(preprocessing)
    if preprocessing:
        loaded = replace(loaded, metadata={**loaded.metadata, **preprocessing.as_metadata()})
    shaped = with_shapes(loaded, shapes or {}, None)
    patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    check_patterns("keep_float", patterns, loaded.op_types)
    with TemporaryFile() as file, Session(shaped, "cpu") as exact, warnings.catch_warnings():
        warnings.simplefilter("ignore", HostFallbackWarning)
        runs = list(store_runs(shaped, inputs, preprocessing, file))
        _check_count(runs)
        if output is not None:
            check_not_read(Path(output), [name for run in runs for name in run.names])
        fitted, held = hold_out(runs)
        network = Network(shaped, runs[0].feeds(), all_kept_nodes(patterns, loaded.op_types))
        if not network.candidates:
            raise ModelError(
                "nothing to quantize: the model has no float conv or matrix product with constant"
                f" weights{' outside those that are kept in float' if patterns else ''}"
            )
        equalization = equalize(network, tensors_of(exact, network, fitted))
        ranges, patches = calibrate(
            network, equalization.twins, tensors_of(exact, network, fitted, progress)
        )
        drafter = Drafter(proto, loaded, shapes or {}, network, equalization, ranges, patches)
        judge = Judge(exact, network, held)
        whole = drafter.draft()
        layers, shares = judge.layer_errors(network, whole)
        draft, error, outputs = search(network, drafter, judge, whole, layers, shares, max_error)
        feeds = runs[0].feeds()
    progress(_count(runs) - _count(fitted))
    if output is not None:
        with write_whole(Path(output)) as written:
            written.write(draft.proto.SerializeToString())
    done = dict.fromkeys(layer.node.name for layer in draft.layers)
    return Quantized(
        model=draft.proto,
        inputs=_count(runs),
        measured_inputs=_count(held),
        quantized=tuple(done),
        kept_float=tuple(n.name for n in loaded.nodes if has_weights(n) and n.name not in done),
        int8_share=int8_share(draft.layers, network.layers),
        error=error,
        max_error=max_error,
        outputs=tuple(outputs),
        layers=tuple(sorted(layers.values(), key=lambda each: -each.output_error)),
        _time=partial(time_both, shaped, draft.model, feeds),
    )


def _count(runs: Iterable[StoredRun]) -> int:
    return sum(len(run.names) for run in runs)


def _check_count(runs: Sequence[StoredRun]) -> None:
    if not runs:
        raise InputError(
            "quantizing needs inputs like those that the model will be given, to find each"
            " tensor's range from; got none. A hundred photos are usually enough."
        )
    if len(runs) == 1:
        warnings.warn(
            "with one input or batch, none can be held out: the error is measured on what was"
            " calibrated on, and will be larger on other inputs. Give a hundred or so.",
            stacklevel=3,
        )
