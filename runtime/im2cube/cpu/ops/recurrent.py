"""RNN, GRU and LSTM: one matrix product for all the inputs, and then a kernel for the steps."""

from typing import Any

import numpy as np

from im2cube.common.arrays import FLOAT32, INT32, Array, dense_strides
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.conv.problem import TILE_ROWS, pack
from im2cube.cpu.ops.matmul import multiply_rows
from im2cube.cpu.plan.builder import chunks, cut
from im2cube.cpu.plan.program import NO_BUFFER, CpuBuffer, Image
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Graph, Step
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.recurrent import CELL, HIDDEN, LENGTHS, Recurrent
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict

_VARIANTS = {"GRU": "gru_linear_before_reset", "LSTM": "lstm_input_forget"}
_MOST_ITEMS = 4 * TILE_ROWS  # that go through the steps together, and so share each read of weights


def _accepts(op: Recurrent, step: Step, graph: Graph) -> Verdict:
    names = dict(zip(op.given, step.inputs, strict=True))
    is_int32 = LENGTHS not in names or graph.tensors[names[LENGTHS]].dtype == INT32
    return is_int32 or Refusal("lengths that are not int32")


def _lower(op: Recurrent, step: Step, tensors: Tensors) -> Lowered:
    builder, (count, gates, size, features) = tensors.builder, op.weight.shape
    names, width = dict(zip(op.given, step.inputs, strict=True)), builder.padded(size)
    outer = tensors[names[0]].shape[:2]
    steps, batch = outer[::-1] if op.batch_first else outer

    def padded(array: Array) -> Array:
        return np.pad(array, [(0, 0), (0, 0), (0, width - size), (0, 0)][: array.ndim])

    def rows(buffer: CpuBuffer, axes: str, pitch: int = size) -> dict[str, Any]:
        """A SequenceRows, whose outer axes are among direction, item and step, in this order."""
        sizes = {"direction": count, "item": batch, "step": steps}
        strides = dense_strides([*(sizes[axis] for axis in axes.split()), pitch])
        return {
            **dict.fromkeys(sizes, 0),
            **dict(zip(axes.split(), strides, strict=False)),
            "buffer": buffer,
        }

    bias, inner_bias = op.biases[0] + op.biases[1], None
    if op.kind == "GRU" and op.is_variant:  # the reset gate multiplies this part of the bias
        bias[:, 2], inner_bias = op.biases[0][:, 2], op.biases[1][:, ::-1]
    extras = inner_bias if op.peepholes is None else op.peepholes
    product = MatMul(padded(op.weight).reshape(-1, features), padded(bias).ravel())
    left = Image(tensors.plain(names[0]).buffer, features, steps * batch, features)
    shares = builder.image(steps * batch, len(product.bias))
    multiply_rows(product, step, tensors, left, shares)

    firsts = (
        tensors.plain(names[at]).buffer if at in names else NO_BUFFER for at in (HIDDEN, CELL)
    )
    written = dict(zip(op.wanted, step.outputs, strict=True))
    every, *lasts = (
        tensors.new_plain(written[at]).buffer if at in written else NO_BUFFER for at in range(3)
    )
    state = "item direction" if op.batch_first else "direction item"
    by_row = rows(shares.buffer, "item step" if op.batch_first else "step item", shares.pitch)
    recurrence = pack(padded(op.recurrence).reshape(count, -1, size), builder.lanes)
    each = len(op.activations) // count
    items = min(batch, _MOST_ITEMS)
    layer = builder.layer(
        "Recurrence",
        cell=_VARIANTS[op.kind] if op.is_variant else op.kind.lower(),
        steps=steps,
        size=size,
        gates=gates,
        shares={**by_row, "direction": gates * width},
        outputs=rows(every, "item step direction" if op.batch_first else "step direction item"),
        first_states=[rows(buffer, state) for buffer in firsts],
        last_states=[rows(buffer, state) for buffer in lasts],
        lengths=tensors.any_plain(names[LENGTHS]).buffer if LENGTHS in names else NO_BUFFER,
        weights=builder.weights((step.nodes, "recurrence"), recurrence),
        extras=NO_BUFFER if extras is None else builder.constant(padded(extras)),
        scratch=CpuBuffer(items * (gates + 3) * width * FLOAT32.itemsize, per_thread=True),
        backwards=list(map(int, op.backwards)),
        activations=[
            arguments.activation(op.activations[direction * each + at % each])
            for direction in range(count)
            for at in range(3)
        ],
        clip=op.clip,
    )
    builder.add_stage(
        [(layer, part, (direction, direction + 1)) for part in chunks(*share, items)]
        for direction in range(count)
        for share in cut(batch, max(builder.threads // count, 1))
    )
    return Lowered(op.title)


LOWERINGS = (Lowering(Recurrent, _lower, _accepts),)
