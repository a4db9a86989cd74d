"""The float model's twin of each tensor of a quantized one, and each layer's own error.

`quantize` divides the channels of some tensors by factors, and gives those tensors new names. The
model's metadata says how to undo that.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array, Values, as_float32
from im2cube.common.documents import DocumentFormat
from im2cube.errors import ModelError
from im2cube.model import Model, Names, Tensor
from im2cube.reference import Reference

METADATA_KEY = "im2cube.equalization"
_FORMAT = DocumentFormat("usable", 1, ModelError)
_STEPS = 8  # of a factor, in each octave


@dataclass(frozen=True, eq=False)
class Twin:
    """A tensor of the float model, and what the quantized model has divided its channels by."""

    name: str
    exponents: Array | None = None  # whole numbers: each factor is 2^(−exponent / 8)

    @classmethod
    def rounding_up(cls, name: str, factors: Array) -> "Twin":
        """The twin with the smallest factors that can be stored and are no less than these."""
        return cls(name, np.floor(-np.log2(factors) * _STEPS).astype(int))

    def factors(self, rank: int = 2) -> Array:
        """The factors, in a shape that broadcasts along the channels of a tensor of this rank."""
        if self.exponents is None:
            return np.ones((), FLOAT32)
        return np.exp2(-self.exponents / _STEPS).astype(FLOAT32).reshape(-1, *[1] * (rank - 2))

    def fits(self, value: Array) -> bool:
        return self.exponents is None or self.exponents.shape == value.shape[1:2]

    def equalized(self, value: Array) -> Array:
        return value if self.exponents is None else value / self.factors(value.ndim)

    def restored(self, value: Array) -> Array:
        return value if self.exponents is None else value * self.factors(value.ndim)


def as_metadata(equalized: Mapping[str, Twin]) -> dict[str, str]:
    """The metadata entry for these tensors, by their new names."""
    tensors = {
        name: {"of": twin.name, "exponents": np.asarray(twin.exponents).tolist()}
        for name, twin in equalized.items()
    }
    document = {"format_version": _FORMAT.version, "tensors": tensors}
    return {METADATA_KEY: json.dumps(document, separators=(",", ":"))} if tensors else {}


def find_twins(model: Model, golden: Model) -> Iterator[tuple[str, Twin]]:
    """Each tensor of a quantized model that the float model has too.

    A tool gives that name to the dequantized tensor, to the integers with an ending, or to the
    quantizer's input. The last comes last: it may be from before a Relu that saturation stands for.
    """
    theirs = {name: Twin(name) for node in golden.nodes for name in node.writes}
    theirs |= {value.name: Twin(value.name) for value in golden.inputs}
    theirs |= {name: twin for name, twin in _equalized(model).items() if twin.name in theirs}
    dequantized = _dequantized(model)
    for node in model.nodes:
        for name in node.writes:
            names = [*dequantized[name], name.removesuffix("_quantized")]
            names += node.inputs[:1] if node.op_type == "QuantizeLinear" else ()
            if found := next(filter(theirs.__contains__, names), None):
                yield name, theirs[found]


class LayersAlone:
    """Computes some tensors of a quantized model, each from exact values of the ones before it.

    So each has only the error of its own layer: of its weights, and of the quantizer after it.
    `tensors` has the type and the quantization of each.
    """

    def __init__(self, model: Model, twins: Mapping[str, Twin], tensors: Mapping[str, Tensor]):
        self._twins, self._tensors, self._dequantized = twins, tensors, _dequantized(model)
        names = Names({name for node in model.nodes for name in node.reads + node.writes})
        self._own = {name: names.new(name) for name in twins}
        nodes = (
            replace(node, outputs=tuple(self._own.get(name, name) for name in node.outputs))
            for node in model.nodes
        )
        self._reference = Reference(replace(model, nodes=tuple(nodes)))

    def run(self, feeds: Values, floats: Values) -> dict[str, Array]:
        """The tensors as `real` gives them, from the float model's values of their twins."""
        known = dict(feeds)
        for name, twin in self._twins.items():
            # A node such as QLinearConv reads the integers themselves.
            known[name] = self._stored(name, exact := as_float32(floats[twin.name]))
            known |= dict.fromkeys(self._dequantized[name], twin.equalized(exact))
        results = self._reference.run(known, list(self._own.values()))
        return {name: self.real(name, results[own]) for name, own in self._own.items()}

    def real(self, name: str, value: Array) -> Array:
        """A tensor's value as the float model would have it."""
        kind = self._tensors[name].quantization
        return self._twins[name].restored(kind.dequantize(value) if kind else value)

    def rounded(self, name: str, exact: Array) -> Array:
        """The float model's value of a tensor, with only the error of the tensor's quantizer."""
        return self.real(name, self._stored(name, exact))

    def saturated(self, name: str, exact: Array) -> float:
        """The share of the float model's values that lie outside a tensor's range."""
        tensor, value = self._tensors[name], self._twins[name].equalized(exact)
        kind = tensor.quantization
        return float(kind.share_outside(value, tensor.dtype)) if kind else 0.0

    def _stored(self, name: str, exact: Array) -> Array:
        tensor, value = self._tensors[name], self._twins[name].equalized(exact)
        return tensor.quantization.quantize(value, tensor.dtype) if tensor.quantization else value


def _dequantized(model: Model) -> defaultdict[str, list[str]]:
    """The float tensors that are dequantized from each tensor of integers."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for node in model.nodes:
        if node.op_type == "DequantizeLinear":
            found[node.inputs[0]] += node.writes
    return found


def _equalized(model: Model) -> dict[str, Twin]:
    if METADATA_KEY not in model.metadata:
        return {}
    name = f"the model's {METADATA_KEY} metadata"
    with _FORMAT.parse(model.metadata[METADATA_KEY], name) as document:
        return {
            name: Twin(str(entry["of"]), np.array(entry["exponents"], int))
            for name, entry in document["tensors"].items()
        }
