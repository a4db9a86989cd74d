"""The reference's side of validation: which ONNX nodes each step stands for, and their results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from im2cube.common.arrays import PRECISIONS, Array, Values, is_float, is_numeric
from im2cube.errors import ModelError
from im2cube.execution.device import PlanStep
from im2cube.graph.rounding import SUMS, Bounded, Format, Rounding
from im2cube.model import Model, Node
from im2cube.reference import Reference
from im2cube.validate.quantized import InnerRounding, propagate_integers
from im2cube.validate.rounding import evaluate, propagate, widen

# Steps in a row whose results the reference may lack. Bounds grow too loose over more.
MAX_BRIDGED = 4
_SAME_NAMES = "the golden model must have the same tensor names"


@dataclass(frozen=True)
class Subgraph:
    """The reference's nodes between tensors that the device has written and a step's outputs."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # the step's outputs that the reference has too
    precision: str  # the coarsest on the way
    rounding: Rounding = field(default_factory=Rounding)
    on_cube: bool = False


class Oracle:
    """A model, computed in float64 a few nodes at a time."""

    def __init__(
        self, model: Model, constants: Values, inner: Mapping[str, InnerRounding] | None = None
    ) -> None:
        self._inner = inner or {}
        self._nodes = model.nodes
        self._constants = constants
        self._reference = Reference(model)
        self._writers = {name: at for at, node in enumerate(model.nodes) for name in node.writes}

    def subgraphs(self, steps: Sequence[PlanStep], feeds: Values) -> list[Subgraph]:
        """Each step's subgraph. A step whose output the reference lacks is covered by the next."""
        written = set(feeds)
        bridges: dict[str, list[PlanStep]] = {}
        subgraphs = []
        for step in steps:
            before = max((bridges.get(name, []) for name in step.inputs), key=len, default=[])
            path = [*before, step] if step.nodes else before or [step]
            shared = tuple(n for n in step.outputs if n in self._writers or n in written)
            for name in set(step.outputs) - set(shared):
                bridges[name] = _checked_bridge(path, name)
            precision = max((each.precision for each in path), key=lambda p: format_of(p).unit)
            rounding = Rounding.worst([each.rounding for each in path])
            between = self._between(written, shared)
            on_cube = any(each.unit in ("cube", "mixed") for each in path)
            subgraphs.append(Subgraph(*between, shared, precision, rounding, on_cube))
            written.update(shared)
        read = {name for step in steps if step.nodes for name in step.inputs}
        if unread := bridges.keys() - read:
            raise ModelError(f"{_SAME_NAMES}, but it lacks the output {min(unread)!r}")
        return subgraphs

    def values(self, nodes: Iterable[Node], known: Values) -> dict[str, Array]:
        """Every tensor that the nodes read or write."""
        values = {name: widen(value) for name, value in known.items()}
        for node in nodes:
            values |= {n: widen(self._constants[n]) for n in node.reads if n not in values}
            results = evaluate(node, [values[name] for name in node.reads])
            values.update(zip(node.outputs, results, strict=False))
        return values

    def complete(self, known: Values, outputs: Sequence[str]) -> Values:
        """The model's outputs, computed from the tensors that are live at some point of a run."""
        return self._reference.run({**self._constants, **known}, outputs, np.dtype(np.float64))

    def bounded(
        self, subgraph: Subgraph, known: Values, subnormals: bool = True
    ) -> Mapping[str, Bounded]:
        """The subgraph's tensors, each with what rounding may do to it.

        Without `subnormals`, the bounds are those of a type that loses no digits near 0.
        """
        precision = subgraph.precision
        if subgraph.rounding.bias_error:  # its integer sums become the device's floats
            precision = "fp16" if subgraph.on_cube else "fp32"
        working = replace(format_of(precision), method=subgraph.rounding)
        working = working if subnormals else replace(working, tiny=0.0)
        values = {name: _rounded(known[name], precision) for name in subgraph.inputs}
        dequantized = {
            n for node in subgraph.nodes if node.op_type == "DequantizeLinear" for n in node.reads
        }
        quantizes = any(
            node.op_type == "QuantizeLinear" and node.outputs[0] not in dequantized
            for node in subgraph.nodes
        )
        for node in subgraph.nodes:
            values |= {
                n: _constant(self._constants[n], working) for n in node.reads if n not in values
            }
            operands = [values[name] for name in node.reads]
            if quantizes:
                inner = self._inner.get(node.outputs[0]) if node.outputs[0] in dequantized else None
                inner = inner and replace(inner, is_short=subgraph.on_cube)
                results = propagate_integers(node, operands, inner)
            else:
                results = propagate(node, operands, working)
            values.update(zip(node.outputs, results, strict=False))
        return values

    def _between(
        self, written: set[str], outputs: Sequence[str]
    ) -> tuple[tuple[Node, ...], tuple[str, ...]]:
        found: set[int] = set()
        inputs: dict[str, None] = {}
        pending = list(outputs)
        while pending:
            name = pending.pop()
            if name in written:
                inputs[name] = None
            elif name in self._constants and name not in outputs:
                continue
            elif (at := self._writers[name]) not in found:
                found.add(at)
                pending += self._nodes[at].reads
        return tuple(self._nodes[at] for at in sorted(found)), tuple(inputs)


def format_of(precision: str) -> Format:
    return Format.of(PRECISIONS.get(precision))


def _constant(array: Array, working: Format) -> Bounded:
    """A constant of the model.

    A 16-bit file has rounded numbers such as √2, where a wider, fused step has the true ones.
    """
    value = widen(array)
    unit = Format.of(array.dtype).unit if is_numeric(array) and array.size == 1 else 0
    if unit <= max(working.unit, SUMS.unit) or (2 * value == np.rint(2 * value)).all():
        return Bounded(value)
    return Bounded(value, 2 * unit * np.abs(value))


def _rounded(array: Array, precision: str) -> Bounded:
    """A step's input, which the step may first round to its own type."""
    value, dtype = widen(array), PRECISIONS.get(precision)
    if dtype is None or not is_float(array.dtype) or np.can_cast(array.dtype, dtype):
        return Bounded(value)
    return Bounded(value, np.nan_to_num(np.abs(widen(array.astype(dtype)) - value), posinf=0))


def _checked_bridge(path: list[PlanStep], name: str) -> list[PlanStep]:
    # The steps of a decomposed node count once: no model has the tensors between them.
    if len({step.nodes for step in path}) > MAX_BRIDGED:
        raise ModelError(
            f"{_SAME_NAMES}, but it lacks those of {len(path)} steps in a row,"
            f" from {path[0].outputs[0]!r} to {name!r}"
        )
    return path
