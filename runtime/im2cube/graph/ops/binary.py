"""Arithmetic on two tensors, with broadcasting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from im2cube.graph import Graph, Imported, OnnxOp, Role, Step, host_only
from im2cube.graph.axes import no_axes
from im2cube.graph.ops.activation import Activation, WithEpilogue, survives
from im2cube.graph.ops.functions import fold_inputs
from im2cube.graph.ranges import Range, applied
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun, product_error
from im2cube.model import NodeContext
from im2cube.model.indexing import broadcast_shape

Kind = Literal["add", "sub", "mul", "div"]


@dataclass(frozen=True)
class Binary(WithEpilogue):
    """Arithmetic on two inputs, broadcast as NumPy does. One may be in `Graph.constants`."""

    kind: Kind
    activation: Activation | None = None

    reads_constants = True
    is_channelwise = True

    @property
    def title(self) -> str:
        return self.kind.title()

    def magnifies(self, step: Step, graph: Graph) -> bool:
        factors = (graph.constants[name] for name in step.inputs if name in graph.constants)
        return self == Binary("mul") and any((np.abs(each) >= 1).all() for each in factors)

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return self.activated(applied(self.kind, *inputs))

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        if self.kind == "add":
            return survives(self.activation, given)
        return (self.kind, index) != ("div", 1) and survives(self.activation)

    def keeps_items_apart(self, step: Step, graph: Graph) -> bool:
        """Whether each activation has the batch as its first axis, and no constant does."""
        result = graph.tensors[step.outputs[0]].shape
        for name in step.inputs:
            shape = graph.tensors[name].shape
            spans_batch = len(shape) == len(result) and shape[0] == result[0]
            if spans_batch == (name in graph.constants):
                return False
        return True


def _importer(kind: Kind) -> Callable[[NodeContext], Imported]:
    op = Binary(kind)

    def read(context: NodeContext) -> Imported:
        if len(context.node.inputs) != 2 and context.node.op_type == "Sum":
            return fold_inputs(context, kind)
        return Imported(op, [broadcast_shape(context)], (0, 1))

    return read


def _sum_error(run: NodeRun) -> Bound:
    """The error of a sum, each of whose operands may be rounded first.

    An operand that is folded into a bias is rounded with every product.
    """
    roundings = max(operand.terms for operand in run.operands) + len(run.operands[2:])
    share = run.working.unit + roundings * SUMS.unit
    return sum(share * np.abs(operand.value) + run.working.tiny for operand in run.operands)


_SUM, _SCALING = ErrorBound(_sum_error), ErrorBound(product_error, scales_weights=True)

ONNX_OPS = (
    OnnxOp("Add", no_axes, _SUM, _importer("add"), role=Role.ARITHMETIC),
    OnnxOp("Div", no_axes, _SCALING, _importer("div"), role=Role.ARITHMETIC),
    OnnxOp("Mul", no_axes, _SCALING, _importer("mul"), role=Role.ARITHMETIC),
    OnnxOp("Sub", no_axes, _SUM, _importer("sub"), role=Role.ARITHMETIC),
    OnnxOp("Sum", no_axes, _SUM, _importer("add"), role=Role.ARITHMETIC),
    *host_only("Mod", no_axes, Role.JUMPS),
)
