"""For each ONNX operator that a device may run: its checks, its shapes and its `Operator`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from im2cube.common.arrays import DType, Shape
from im2cube.graph.context import NodeContext
from im2cube.graph.steps import Operator
from im2cube.graph.tensors import Tensor


@dataclass(frozen=True)
class Translation:
    op: Operator | None  # None where no operator expresses this form of the node
    shapes: Sequence[Shape]  # of the leading outputs
    operands: Sequence[int] = (0,)  # the node's inputs that the operator reads
    dtype: DType | None = None  # of the outputs, if not the first input's

    def tensors(self, context: NodeContext) -> dict[str, Tensor]:
        pairs = zip(context.node.outputs, self.shapes, strict=False)
        dtype = context.dtype if self.dtype is None else self.dtype
        return {name: Tensor(shape, dtype) for name, shape in pairs if name}


Rule: TypeAlias = Callable[[NodeContext], Translation]
