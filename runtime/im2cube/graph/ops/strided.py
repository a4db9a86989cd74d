"""Steps that have taken in the reshapes, transposes and slices around them. The A2 makes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from im2cube.common.arrays import Shape, StridedAxis, coalesce
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.matmul import matrix_shapes
from im2cube.graph.ranges import UNBOUNDED, Range, applied
from im2cube.graph.strides import Strided


@dataclass(frozen=True)
class ReshapedTranspose(Operator):
    """A Transpose of its input as seen with `shape`. The result may have any shape too."""

    shape: Shape
    perm: Shape

    moves_data = True
    permutes = True


@dataclass(frozen=True)
class StridedMatMul(Operator):
    """A `BatchedMatMul` whose matrices lie within its tensors. The three views have one rank."""

    left: Strided
    right: Strided
    result: Strided

    reads_constants = True

    @classmethod
    def dense(cls, left: Shape, right: Shape) -> "StridedMatMul":
        """The product of two whole tensors."""
        left, right = matrix_shapes(left, right)
        result = (*map(max, left[:-2], right[:-2]), left[-2], right[-1])
        return cls(*map(Strided.dense, (left, right, result)))

    @property
    def title(self) -> str:
        return "BatchedMatMul"

    @property
    def depth(self) -> int:
        return self.left.shape[-1]

    @cached_property
    def stack(self) -> list[StridedAxis]:
        """The axes that the matrices are stacked on, with the stride of each view."""
        sizes = self.result.shape[:-2]
        views = self.left, self.right, self.result
        return coalesce(sizes, *([*map(view.stride, range(len(sizes)))] for view in views))

    def macs(self, step: Step, graph: Graph) -> int:
        return math.prod(self.result.shape) * self.depth

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return applied("mul", applied("mul", *inputs), Range(self.depth, self.depth))

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        view = (self.left, self.right)[index]
        return math.prod(view.shape) == graph.tensors[step.inputs[index]].size


@dataclass(frozen=True)
class Scores(Operator):
    """A `StridedMatMul` and the formula after it, such as a Softmax, which are the step's parts.

    The formula applies the scales of the product's operands. So the sums between the two are no
    tensor of the model's, and they stay in fp32, where they cannot overflow for lack of a scale.
    The step's inputs are the product's, and then the formula's other ones.
    """

    name: str  # of the formula

    reads_constants = True

    @property
    def title(self) -> str:
        return f"BatchedMatMul, {self.name}"

    def macs(self, step: Step, graph: Graph) -> int:
        return graph.macs(step.parts[0])

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        product, formula = step.parts
        known = dict(zip(step.inputs, inputs, strict=True))
        known[product.outputs[0]] = product.op.bounds(product, graph, inputs[:2])
        return formula.op.bounds(formula, graph, [known[name] for name in formula.inputs])

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        (product, formula), name = step.parts, step.inputs[index]
        if index < 2:
            if not product.op.passes_on(product, graph, index, given, mixes):
                return False
            name, given = product.outputs[0], UNBOUNDED
        return formula.op.passes_on(formula, graph, formula.inputs.index(name), given, mixes)
