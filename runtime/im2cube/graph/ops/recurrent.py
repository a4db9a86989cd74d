"""RNN, GRU and LSTM."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import FLOAT32, Array, DType, as_float32
from im2cube.errors import ModelError
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import all_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.rounding import MEASURED, Bound, ErrorBound, NodeRun
from im2cube.model import NodeContext, Tensor, Unhandled

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# By ONNX's name in lower case, with the defaults of the parameters that each takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    **{kind: (kind, ()) for kind in ("relu", "sigmoid", "softplus", "tanh")},
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
LENGTHS, HIDDEN, CELL = 4, 5, 6  # ONNX's inputs, after the first, that may be data


@dataclass(frozen=True, eq=False)
class Recurrent(Operator):
    """A recurrent layer, which works in fp32. Its arrays begin with [direction, gate, hidden]."""

    kind: str  # RNN, GRU or LSTM
    weight: Array  # of the input
    recurrence: Array  # of the hidden state
    biases: tuple[Array, Array]  # of the input, and of the hidden state
    peepholes: Array | None
    activations: tuple[Activation, ...]  # those of each direction in turn
    backwards: tuple[bool, ...]
    clip: float
    is_variant: bool  # a GRU's `linear_before_reset`, or an LSTM's `input_forget`
    batch_first: bool
    given: tuple[int, ...]  # which of ONNX's inputs the step reads
    wanted: tuple[int, ...] = (0, 1, 2)  # and which of its outputs it writes

    reads_constants = True

    @property
    def title(self) -> str:
        return self.kind

    @property
    def weight_count(self) -> int:
        return self.weight.size + self.recurrence.size

    def macs(self, step: Step, graph: Graph) -> int:
        return math.prod(graph.tensors[step.inputs[0]].shape[:2]) * self.weight_count

    def with_outputs(self, wanted: Sequence[int]) -> Self:
        return replace(self, wanted=tuple(self.wanted[index] for index in wanted))

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return FLOAT32


def _activations(context: NodeContext, count: int) -> Iterator[Activation]:
    usual = _USUAL[context.node.op_type] * count
    names = [name.decode().lower() for name in context.attribute("activations", [])] or usual
    if len(names) < len(usual):
        raise ModelError(f"it needs {len(usual)} activations; got {len(names)}")
    given = [iter(context.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in names[: len(usual)]:
        if name not in _ACTIVATIONS:
            raise Unhandled(f"the activation {name}")
        kind, defaults = _ACTIVATIONS[name]
        yield Activation(kind, *map(next, given, defaults))


def _recurrent(context: NodeContext) -> Imported:
    kind, batch_first = context.node.op_type, bool(context.attribute("layout", 0))
    if (direction := context.attribute("direction", "forward")) not in _BACKWARDS:
        raise ModelError(f"direction must be one of {', '.join(_BACKWARDS)}; got {direction!r}")
    if len(context.shape()) != 3:
        raise ModelError(f"the input must have a rank of 3; got {list(context.shape())}")
    *outer, features = context.shape()
    steps, batch = outer[::-1] if batch_first else outer
    count, gates, size = len(_BACKWARDS[direction]), _GATES[kind], context.shape(2)[-1]
    state = (batch, count, size) if batch_first else (count, batch, size)
    rows = gates * size
    shapes = [(count, rows, features), (count, rows, size), (count, 2 * rows), (batch,)]
    for index, shape in enumerate([*shapes, state, state, (count, 3 * size)], 1):
        if context.has(index) and context.shape(index) != shape:
            name, found = context.node.inputs[index], list(context.shape(index))
            raise ModelError(f"{name!r} must have the shape {list(shape)}; got {found}")
    if not steps * batch * features * size:
        raise Unhandled("an empty input")
    weight, recurrence = (
        as_float32(context.value(i)).reshape(count, gates, size, -1) for i in (1, 2)
    )
    both = as_float32(context.value(3) if context.has(3) else np.zeros((count, 2 * rows)))
    first, second = both.reshape(count, 2, gates, size).swapaxes(0, 1)
    given = tuple(filter(context.has, (0, LENGTHS, HIDDEN, CELL)))
    op = Recurrent(
        kind,
        weight,
        recurrence,
        (first, second),
        as_float32(context.value(7)).reshape(count, 3, size) if context.has(7) else None,
        tuple(_activations(context, count)),
        _BACKWARDS[direction],
        context.attribute("clip", math.inf),
        bool(context.attribute("input_forget" if kind == "LSTM" else "linear_before_reset", 0)),
        batch_first,
        given,
    )
    every = (batch, steps, count, size) if batch_first else (steps, count, batch, size)
    return Imported(op, [every, state, state][: 3 if kind == "LSTM" else 2], given)


def _error(run: NodeRun) -> Bound:
    """The error of a recurrent layer: a multiple of the most that the reference loses in its type.

    A worst case would grow with every step, until it allowed anything.
    """
    return 8 * float(np.max(MEASURED.own(run), initial=0))


def _axes(context: NodeContext, index: int) -> Iterable[int]:
    """Every axis but the batch, which only the input and the initial states have."""
    if index not in (0, HIDDEN, CELL):
        return all_axes(context, index)
    return (1, 2) if context.attribute("layout", 0) else (0, 2)


ONNX_OPS = tuple(
    OnnxOp(
        kind,
        _axes,
        ErrorBound(_error),
        _recurrent,
        is_parametric=True,
        data_inputs=(0, LENGTHS, HIDDEN, CELL),
    )
    for kind in _GATES
)
