"""RNN, GRU and LSTM, as in the head of a text or speech recogniser."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from im2cube.common.arrays import Array
from im2cube.errors import ModelError
from im2cube.model import NodeContext
from im2cube.reference.ops import arithmetic, elementwise

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The attributes that each activation takes from `activation_alpha` and `activation_beta`.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """The cell of one direction. Each method takes the input's share of the gates, and states."""

    context: NodeContext
    weight: Array  # of the hidden state
    bias: Array
    peepholes: Array
    activations: list[Callable[[Array], Array]]

    def gate(self, index: int, x: Array) -> Array:
        limit = self.context.attribute("clip", np.inf)
        return self.activations[index](np.clip(x, -limit, limit))

    def rnn(self, x: Array, hidden: Array) -> list[Array]:
        return [self.gate(0, x + hidden @ self.weight.T + self.bias)]

    def gru(self, x: Array, hidden: Array) -> list[Array]:
        (xz, xr, xh), size = np.split(x, 3, 1), hidden.shape[1]
        hz, hr, hh = np.split(hidden @ self.weight.T + self.bias, 3, 1)
        update, reset = self.gate(0, xz + hz), self.gate(0, xr + hr)
        if self.context.attribute("linear_before_reset", 0):
            hh = reset * hh
        else:
            hh = (reset * hidden) @ self.weight[-size:].T + self.bias[-size:]
        return [(1 - update) * self.gate(1, xh + hh) + update * hidden]

    def lstm(self, x: Array, hidden: Array, cell: Array) -> list[Array]:
        i, o, f, c = np.split(x + hidden @ self.weight.T + self.bias, 4, 1)
        peep_i, peep_o, peep_f = np.split(self.peepholes, 3)
        admit = self.gate(0, i + peep_i * cell)
        coupled = self.context.attribute("input_forget", 0)
        keep = 1 - admit if coupled else self.gate(0, f + peep_f * cell)
        cell = keep * cell + admit * self.gate(1, c)
        return [self.gate(0, o + peep_o * cell) * self.activations[2](cell), cell]


def _activations(context: NodeContext, names: list[str]) -> Iterator[Callable[[Array], Array]]:
    given = {key: list(context.attribute(f"activation_{key}", [])) for key in ("alpha", "beta")}

    def bind(name: str) -> Callable[[Array], Array]:
        if name not in _PARAMETERS:
            raise ModelError(f"activations must be among {', '.join(_PARAMETERS)}; got {name!r}")
        attributes = {key: given[key].pop(0) for key in _PARAMETERS[name] if given[key]}
        node = replace(context.node, inputs=("x",), attributes=attributes)
        return lambda x: elementwise.ARITHMETIC[name](NodeContext(node, {}, {"x": x}))

    return map(bind, names)


def _recurrent(context: NodeContext) -> list[Array]:
    op_type, batch_first = context.node.op_type, context.attribute("layout", 0)
    x, weights, recurrence = (context.value(index) for index in range(3))
    x = x.swapaxes(0, 1) if batch_first else x
    (steps, batch, _), (directions, gates, size) = x.shape, recurrence.shape

    def optional(index: int, *shape: int) -> Array:
        return context.value(index) if context.has(index) else np.zeros(shape, x.dtype)

    biases, peepholes = optional(3, directions, 2 * gates), optional(7, directions, 3 * size)
    lengths = context.value(4) if context.has(4) else np.full(batch, steps)
    per_state = (batch, directions, size) if batch_first else (directions, batch, size)
    states = [
        np.broadcast_to(optional(at, *per_state), per_state).copy()
        for at in ((5, 6) if op_type == "LSTM" else (5,))
    ]
    names = [_spelled(name) for name in context.attribute("activations", [])]
    activations = _activations(context, names or _DEFAULTS[op_type] * directions)
    y = np.zeros((steps, directions, batch, size), x.dtype)
    for at, backwards in enumerate(_REVERSED[context.attribute("direction", "forward")]):
        own = list(islice(activations, len(_DEFAULTS[op_type])))
        cell = _Cell(context, recurrence[at], biases[at, gates:], peepholes[at], own)
        advance: Callable[..., Any] = getattr(cell, op_type.lower())
        current = [state[:, at] if batch_first else state[at] for state in states]
        shares = x @ weights[at].T + biases[at, :gates]
        for step in range(steps)[:: -1 if backwards else 1]:
            running = (step < lengths)[:, np.newaxis]
            for state, value in zip(current, advance(shares[step], *current), strict=True):
                np.copyto(state, value, where=running)
            np.copyto(y[step, at], current[0], where=running)
    dtype = context.dtype
    return [y.transpose(2, 0, 1, 3) if batch_first else y, *(each.astype(dtype) for each in states)]


def _spelled(given: bytes) -> str:
    """An activation's name in ONNX's spelling. Some converters write "tanh" for "Tanh"."""
    name = given.decode()
    return next((each for each in _PARAMETERS if each.lower() == name.lower()), name)


REFERENCE_OPS = arithmetic(dict.fromkeys(_DEFAULTS, _recurrent))
