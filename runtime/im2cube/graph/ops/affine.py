"""BatchNormalization, and the operators that it can be folded into."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array, DType, as_float32
from im2cube.errors import ModelError
from im2cube.graph import Graph, Imported, OnnxOp, Step
from im2cube.graph.axes import image_axes
from im2cube.graph.ops.activation import Activation, WithEpilogue, survives
from im2cube.graph.ops.formula import import_formula
from im2cube.graph.ranges import Range, applied
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, Format, NodeRun
from im2cube.graph.terms import Term, apply
from im2cube.model import Emit, NodeContext, Unhandled


class Linear(WithEpilogue):
    """An operator that a later scale and shift for each output channel can be folded into."""

    channel_axis: ClassVar[int] = 1
    is_batchwise = True

    @abstractmethod
    def scaled(self, scale: Array, shift: Array) -> Self: ...


@dataclass(frozen=True, eq=False)
class Affine(Linear):
    """x·scale + shift for each channel: a BatchNormalization that did not fold."""

    scale: Array  # [C]
    shift: Array  # [C]
    activation: Activation | None = None

    def rounded_constants(self) -> tuple[Array]:
        return (self.scale,)

    def scaled(self, scale: Array, shift: Array) -> Self:
        return replace(self, scale=self.scale * scale, shift=self.shift * scale + shift)

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        scaled = applied("mul", inputs[0], Range.of(self.scale))
        return self.activated(applied("add", scaled, Range.of(self.shift)))

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        return survives(self.activation)

    def with_channels(self, step: Step, graph: Graph, taken: Array) -> Self:
        return replace(self, scale=self.scale[taken], shift=self.shift[taken])

    def rounded(self, dtype: DType) -> Self:
        """The operator with its scale rounded, and a shift that still cancels at the same input."""
        with np.errstate(all="ignore"):
            scale = as_float32(self.scale.astype(dtype))
            ratio = scale.astype(np.float64) / self.scale
        ratio = np.where(np.abs(ratio - 1) <= Format.of(dtype).unit, ratio, 1)  # not if subnormal
        return replace(self, scale=scale, shift=as_float32(self.shift * ratio))


def _batch_normalization(context: NodeContext) -> Imported:
    shape = context.shape()
    if context.attribute("training_mode", 0) or context.has_extra_outputs:
        raise Unhandled("training")
    if not context.attribute("spatial", 1):
        return _elementwise(context)
    if len(shape) < 2:
        return Imported.on_host("statistics that are not by channel", [shape])
    for index in range(1, 5):
        if context.shape(index) != shape[1:2]:
            raise ModelError(
                f"the input has {shape[1]} channels, but {context.node.inputs[index]!r} "
                f"has shape {list(context.shape(index))}"
            )
    if not context.has_constant_weights:
        return Imported(None, [shape])
    gain, bias, mean, variance = (context.value(index).astype(np.float64) for index in range(1, 5))
    scale = gain / np.sqrt(variance + context.attribute("epsilon", 1e-5))
    return Imported(Affine(as_float32(scale), as_float32(bias - mean * scale)), [shape])


def _elementwise(context: NodeContext) -> Imported:
    """Imports a BatchNormalization whose statistics have all axes but the batch, as a formula."""
    shape, epsilon = context.shape(), context.attribute("epsilon", 1e-5)
    given = [context.shape(index) for index in range(1, 5)]
    if {len(each) + 1 for each in given} != {len(shape)} or np.broadcast_shapes(
        shape, *given
    ) != shape:
        return Imported.on_host("statistics that are not by channel", [shape])

    def build(x: Term, gain: Term, bias: Term, mean: Term, variance: Term) -> Term:
        return (x - mean) * (gain / apply("sqrt", variance + epsilon)) + bias

    return import_formula(context, build, shape)


def _with_computed_statistics(context: NodeContext, emit: Emit) -> None:
    """Emits the form of opset 7, whose statistics broadcast, for Keras's LayerNormalization."""
    x, *by_channel = context.node.inputs
    if context.attribute("training_mode", 0) or not context.attribute("spatial", 1):
        raise Unhandled
    shaped = [emit("Reshape", name, (-1, *[1] * (len(context.shape()) - 2))) for name in by_channel]
    epsilon = context.attribute("epsilon", 1e-5)
    emit("BatchNormalization", x, *shaped, opset=7, spatial=0, epsilon=epsilon)


def _error(run: NodeRun) -> Bound:
    """The error of x·scale + shift, whose terms may be far larger than their sum."""
    data, scale, bias, mean, variance = (operand.value for operand in run.operands)
    sizes = [2 * np.abs(data), np.abs(scale), np.abs(bias), -np.abs(mean), variance]
    share = run.working.unit + (run.data.terms + 4) * SUMS.unit
    return share * run.evaluate(run.node, sizes)[0] + run.working.tiny * np.abs(data)


ONNX_OPS = (
    OnnxOp(
        "BatchNormalization",
        image_axes,
        ErrorBound(_error, scales_weights=True),
        _batch_normalization,
        _with_computed_statistics,
        is_parametric=True,
    ),
)
