"""`quantize`: read the model and the inputs, calibrate, write, and measure the cost."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from numpy.typing import NDArray

from im2cube.common.arrays import Shape, Values
from im2cube.common.files import check_not_read, write_whole
from im2cube.errors import HostFallbackWarning, InputError, ModelError
from im2cube.graph.load import load_model
from im2cube.graph.node_flow import has_weights
from im2cube.graph.passes.assign_types import all_kept_nodes, check_patterns
from im2cube.inputs import Preprocessing, read_feeds, with_shapes
from im2cube.inputs.reading import files_under
from im2cube.model import Model
from im2cube.model.feeds import check_feeds
from im2cube.model.protos import domain_of
from im2cube.model.read import read_proto
from im2cube.opening import model_files, onnx_source
from im2cube.quantize.calibration import Calibrator
from im2cube.quantize.errors import LayerError, OutputError, layer_errors, output_errors
from im2cube.quantize.layers import Selection, choose
from im2cube.quantize.writer import OLDEST_OPSET, QdqWriter, quantize_weights
from im2cube.session import Session

Input: TypeAlias = str | os.PathLike[str] | NDArray[Any] | Mapping[str, Any]
_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


@dataclass(frozen=True)
class Quantized:
    """What `quantize` returns: the model, and what quantization costs it."""

    model: onnx.ModelProto = field(repr=False)
    inputs: int  # how many the ranges come from
    measured_inputs: int  # how many of those the errors come from
    quantized: tuple[str, ...]  # the nodes whose weights are now 8-bit
    kept_float: tuple[str, ...]  # the other nodes with weights
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerError, ...]  # the most sensitive first

    def as_dict(self) -> dict[str, Any]:
        """The document that `--json` writes."""
        return {
            "inputs": self.inputs,
            "measured_inputs": self.measured_inputs,
            "quantized": self.quantized,
            "kept_float": self.kept_float,
            "outputs": [asdict(each) for each in self.outputs],
            "layers": [asdict(each) for each in self.layers],
        }


def quantize(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    inputs: Input | Iterable[Input],
    output: str | os.PathLike[str] | None = None,
    *,
    keep_float: Iterable[str] = (),
    preprocessing: Preprocessing | str | None = None,
    shapes: Mapping[str, Shape] | None = None,
    progress: Callable[[int], None] = lambda inputs: None,
) -> Quantized:
    """Quantize a float32 model to int8, in ONNX's QDQ form with a weight scale for each channel.

    inputs: photos, tensor files or folders of them; or arrays, or dicts of them by input name.
        They are read once, one at a time.
    output: a file to write the model to. It is in the result either way.
    keep_float: nodes to leave in float: names, globs or operator types.
    preprocessing: of photos, where the model carries none or another: "imagenet", "tensorflow",
        "ultralytics", "raw" or a `Preprocessing`. The new model carries it.
    shapes: of inputs, where the model leaves them open.
    progress: called with the number of inputs that have just been run.
    """
    if output is not None and Path(output).exists():
        check_not_read(Path(output), model_files(model))
    proto, loaded = _read(model)
    shaped = with_shapes(loaded, shapes or {}, None)
    if isinstance(preprocessing, str):
        preprocessing = Preprocessing.of(loaded).with_preset(preprocessing)
    metadata = preprocessing.as_metadata() if preprocessing else {}
    patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    check_patterns("keep_float", patterns, loaded.op_types)
    kept = all_kept_nodes(patterns, loaded.op_types)
    runs = _runs(shaped, inputs, preprocessing)
    if (first := next(runs, None)) is None:
        raise InputError(
            "quantizing needs inputs like those that the model will be given, to find each"
            " tensor's range from; got none. A hundred photos are usually enough."
        )
    selection = _choose(shaped, first[1], kept)
    with Session(shaped, "cpu") as exact, warnings.catch_warnings():
        warnings.simplefilter("ignore", HostFallbackWarning)
        calibration, count = Calibrator(exact, selection), 0
        for names, feeds in chain([first], runs):
            if output is not None:
                check_not_read(Path(output), names)
            calibration.add(names[0], feeds)
            count += len(names)
            progress(len(names))
        ranges = calibration.quantizations()
        weights = {
            each: quantize_weights(
                each,
                ranges[each.source].scale,
                ranges[each.result].scale,
                calibration.input_means(each),
            )
            for each in selection.layers
        }
        writer = QdqWriter(loaded, ranges)
        writer.add_all(selection, weights)
        written = writer.proto(proto)
        if metadata:
            onnx.helper.set_model_props(written, {**loaded.metadata, **metadata})
        quantized = with_shapes(load_model(written), shapes or {}, None)
        with Session(quantized, "cpu") as session:
            outputs = tuple(output_errors(exact, session, calibration.samples))
        named = {name: (node, ranges[name]) for name, node in selection.named_by.items()}
        layers = layer_errors(
            exact, quantized, writer, named, selection.watched, calibration.samples
        )
    if output is not None:
        with write_whole(Path(output)) as file:
            file.write(written.SerializeToString())
    done = tuple(layer.node.name for layer in selection.layers)
    left = tuple(node.name for node in loaded.nodes if has_weights(node) and node.name not in done)
    measured = min(count, len(calibration.samples) * len(first[0]))
    return Quantized(written, count, measured, done, left, outputs, tuple(layers))


def input_files(given: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """The files that were given, with each folder replaced by the files in it."""
    for path in map(Path, given):
        files = files_under(path) if path.is_dir() else iter([path])
        if (first := next(files, None)) is None:
            raise InputError(f"found no photos or tensors in {path}")
        yield from map(str, chain([first], files))


def _read(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
) -> tuple[onnx.ModelProto, Model]:
    """The float model and its proto, converted to an opset that has all that will be written."""
    proto = read_proto(onnx_source(source))
    model = load_model(proto)
    if not _QUANTIZERS.isdisjoint(model.op_types.values()):
        raise ModelError("the model is quantized already; give the float model that it came from")
    if model.static_inputs:
        raise ModelError(
            f"input {model.static_inputs[0]!r} is a weight or a setting; make it an initializer to"
            " quantize the model"
        )
    opset = next((each.version for each in proto.opset_import if not domain_of(each)), 0)
    # onnxruntime's fused operators are read as standard ones, which may be newer than the file.
    standard = {node.op_type for node in model.nodes if not node.domain}
    needed = OLDEST_OPSET
    while not all(onnx.defs.has(op_type, needed) for op_type in standard):
        needed += 1
    if opset >= needed:
        return proto, model
    try:
        proto = onnx.version_converter.convert_version(proto, needed)
    except (
        RuntimeError,
        onnx.shape_inference.InferenceError,
        onnx.version_converter.ConvertError,
    ) as error:
        raise ModelError(
            f"a quantized model needs opset {needed}, and ONNX cannot convert this one from"
            f" {opset}; export it again: {str(error).strip().splitlines()[-1]}"
        ) from error
    return proto, load_model(proto)


def _choose(model: Model, feeds: Values, kept: set[str]) -> Selection:
    selection = choose(model, feeds, kept)
    if not selection.layers:
        beyond = " outside those that are kept in float" if kept else ""
        raise ModelError(
            "nothing to quantize: the model has no float32 conv or matrix product with constant"
            f" weights{beyond}"
        )
    return selection


def _runs(
    model: Model, inputs: Input | Iterable[Input], preprocessing: Preprocessing | None
) -> Iterator[tuple[tuple[str, ...], Values]]:
    """The checked feeds of each run, with the names of its inputs."""
    is_one = isinstance(inputs, str | os.PathLike | Mapping) or any(
        hasattr(inputs, name) for name in ("shape", "__dlpack__")
    )
    items: Iterable[Any] = [inputs] if is_one else inputs  # type: ignore[assignment]
    number = 0
    for are_paths, alike in groupby(items, lambda item: isinstance(item, str | os.PathLike)):
        if are_paths:
            for batch in read_feeds(model, list(input_files(alike)), preprocessing):
                yield batch.names, check_feeds(model, batch.feeds)
            continue
        for item in alike:
            feeds = (
                item
                if isinstance(item, Mapping)
                else {each.name: item for each in model.inputs[:1]}
            )
            yield (f"input {number}",), check_feeds(model, feeds)
            number += 1
