"""What quantization costs: at the model's outputs, and layer by layer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, is_numeric
from im2cube.inputs.shapes import class_count
from im2cube.model import Emitter, Model, Names, ValueInfo
from im2cube.quantize.drafts import Draft
from im2cube.quantize.inputs import StoredRun
from im2cube.quantize.layers import Network
from im2cube.quantize.writer import OLDEST_OPSET
from im2cube.session import Session
from im2cube.validate.metrics import RelativeL2, decibels


@dataclass(frozen=True)
class OutputError:
    """One output of the quantized model, against the float model's."""

    name: str
    relative_l2: float
    snr_db: float
    same_top_class: float | None  # the share of items, if the output is a classifier's


@dataclass(frozen=True)
class LayerError:
    """What one layer's weights and quantizer cost, with all the other layers in float."""

    node: str
    operator: str
    snr_db: float  # of its own result
    saturated: float  # the share of its values that lie outside its range
    output_error: float  # the largest relative L2 error that it gives an output of the model


_LAYER_SAMPLES = 4
# Each probe is a run of the whole model. With more layers than this, neighbours share a probe.
_MOST_PROBES = 128


class Judge:
    """Compares quantized models with the float one, on the runs that were held out."""

    def __init__(self, exact: Session, network: Network, runs: Sequence[StoredRun]) -> None:
        self._exact, self._runs, self._watched = exact, runs, network.watched
        self._outputs = [output.name for output in exact.model.outputs]

    def errors(self, quantized: Model) -> tuple[float, list[OutputError]]:
        """The largest relative L2 error of a watched tensor, and the error of each output."""
        names = list(dict.fromkeys([*self._outputs, *self._watched]))
        ratios, same = {name: RelativeL2() for name in names}, list[bool]()
        with Session(quantized, "cpu") as session:
            for feeds in map(StoredRun.feeds, self._runs):
                actual, expected = session.run(names, feeds), self._exact.run(names, feeds)
                for name, *pair in zip(names, actual, expected, strict=True):
                    _add(ratios[name], *pair)
                if classes := class_count(quantized):
                    ours, theirs = (x[0].reshape(-1, classes).argmax(1) for x in (actual, expected))
                    same += (ours == theirs).tolist()
        shares = {names[0]: sum(same) / len(same)} if same else {}
        outputs = [
            OutputError(name, ratios[name].value, decibels(ratios[name].value), shares.get(name))
            for name in self._outputs
        ]
        return _worst(ratios[name] for name in self._watched), outputs

    def layer_errors(
        self, network: Network, draft: Draft
    ) -> tuple[dict[str, LayerError], dict[str, float]]:
        """What each layer of a draft costs, and its quantizer's share of the squared error.

        Both go by the tensor that the layer writes. Each error is found from float inputs, and
        then added to the float model's tensor, so one plan serves all layers.
        """
        nodes = network.noisy()
        tensors = list(dict.fromkeys([*network.tensors, *nodes]))
        alone, stored = draft.layers_alone(tensors)
        probes = np.array_split(np.array([*nodes], object), min(len(nodes), _MOST_PROBES))
        own, rounding = ({name: RelativeL2() for name in nodes} for _ in range(2))
        effects = [[RelativeL2() for _ in self._watched] for _ in probes]
        saturated = dict.fromkeys(nodes, 0.0)
        noisy, noise_of = _with_noise(self._exact.model, list(nodes))
        runs = self._runs[:: math.ceil(len(self._runs) / _LAYER_SAMPLES)]
        with Session(noisy, "cpu") as session:
            for feeds in map(StoredRun.feeds, runs):
                floats = dict(zip(tensors, self._exact.run(tensors, feeds), strict=True))
                values = alone.run(feeds, floats)
                noises = {name: values[stored[name]] - floats[name] for name in nodes}
                quiet = {**feeds, **{noise_of[name]: np.zeros_like(floats[name]) for name in nodes}}
                expected = session.run(self._watched, quiet)
                for probe, ratios in zip(probes, effects, strict=True):
                    added = {noise_of[name]: noises[name] for name in probe}
                    actual = session.run(self._watched, quiet | added)
                    for each in zip(ratios, actual, expected, strict=True):
                        _add(*each)
                for name in nodes:
                    own[name].add(values[stored[name]], floats[name])
                    rounding[name].add(alone.rounded(stored[name], floats[name]), floats[name])
                    saturated[name] += alone.saturated(stored[name], floats[name]) / len(runs)
        errors = {}
        for probe, ratios in zip(probes, effects, strict=True):
            # Independent errors add up in squares.
            sizes = np.nan_to_num([own[name].value for name in probe], posinf=1) + 1e-30
            for name, share in zip(probe, sizes / np.linalg.norm(sizes), strict=True):
                snr_db, effect = decibels(own[name].value), _worst(ratios) * float(share)
                errors[name] = LayerError(*nodes[name], snr_db, saturated[name], effect)
        ratios_of = {
            n: rounding[n].value / own[n].value for n in nodes if 0 < own[n].value < math.inf
        }
        return errors, {name: min(ratios_of.get(name, 0), 1) ** 2 for name in nodes}


def _add(ratio: RelativeL2, actual: Array, expected: Array) -> None:
    """Counts a run's error, other than where the float model itself has no finite number."""
    if is_numeric(expected):
        counts = np.isfinite(expected) if actual.shape == expected.shape else ...
        ratio.add(actual[counts].astype(np.float64), expected[counts])


def _worst(ratios: Iterable[RelativeL2]) -> float:
    return max(math.inf if math.isnan(each.value) else each.value for each in ratios)


def _with_noise(model: Model, tensors: Sequence[str]) -> tuple[Model, dict[str, str]]:
    """The model with a further input that is added to each tensor, and those inputs' names."""
    names = Names({n for node in model.nodes for n in (node.name, *node.reads, *node.writes)})
    emitter = Emitter(model.registry, names, OLDEST_OPSET)
    noise_of = {name: names.new(f"{name}_noise") for name in tensors}
    noisy = {value.name: names.new(value.name) for value in model.inputs if value.name in noise_of}
    for name, result in noisy.items():
        emitter.add("Add", [name, noise_of[name]], result, names.new(f"{name}_Add"))
    for node in model.nodes:
        inputs = tuple(noisy.get(name, name) for name in node.inputs)
        outputs = tuple(names.new(name) if name in noise_of else name for name in node.outputs)
        emitter.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for name, clean in zip(node.outputs, outputs, strict=True):
            if name in noise_of:
                emitter.add("Add", [clean, noise_of[name]], name, names.new(f"{name}_Add"))
    noises = (ValueInfo(name, [], "", FLOAT32, ranked=False) for name in noise_of.values())
    return replace(model, inputs=(*model.inputs, *noises), nodes=tuple(emitter.nodes)), noise_of
