"""What convs and matrix products share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import Array
from im2cube.common.memo import once
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import survives
from im2cube.graph.ops.affine import Linear
from im2cube.graph.ranges import Range, applied, hull
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun
from im2cube.graph.winograd import rounded_magnitudes
from im2cube.model import Tensor


@dataclass(frozen=True, eq=False)
class Weighted(Linear):
    """Sums of products with constant weights, which have output channels on their first axis.

    In a quantized step the weights are int16 from −255 to 255, with no zero point. The bias is
    int32, in units of the input's scale times the weights', and `limits` stands for any activation.

    One that `dequantizes` turns its sums into floats instead, and goes on as a float step does,
    with its residual and its `activation`. An 8-bit result is multiplied by any `gains` first.
    """

    weight: Array
    bias: Array
    # [O], where the file's weights are quantized: each channel's are whole multiples of it.
    weight_scale: Array | None = field(default=None, kw_only=True)
    limits: tuple[float, float] = field(default=(-math.inf, math.inf), kw_only=True)
    dequantizes: bool = field(default=False, kw_only=True)
    gains: Array | None = field(default=None, kw_only=True)  # [O]

    @property
    def weight_count(self) -> int:
        return self.weight.size

    def macs(self, step: Step, graph: Graph) -> int:
        return graph.tensors[step.outputs[0]].size * math.prod(self.weight.shape[1:])

    def rounded_constants(self) -> tuple[Array]:
        return (self.weight,)

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        if step.is_quantized:
            sums = self.real_sums(graph.tensors[step.inputs[0]])
        elif inputs[0].is_finite:
            sums = self._sums(inputs[0])
        else:
            return inputs[0]
        return self.activated(applied("add", sums, inputs[1]) if inputs[1:] else sums)

    def units(self, source: Tensor) -> Array:
        """What 1 stands for in each channel's sums, in a quantized step with this input."""
        assert source.quantization and self.weight_scale is not None
        return np.asarray(np.float32(source.quantization.scale) * self.weight_scale)

    def real_sums(self, source: Tensor) -> Range:
        """The range of the numbers that a quantized step's sums stand for."""
        assert source.quantization
        ends, zero_point = np.iinfo(source.dtype), source.quantization.zero_point
        return self._sums(Range(ends.min - zero_point, ends.max - zero_point), self.units(source))

    def _sums(self, given: Range, units: Array | float = 1.0) -> Range:
        low, high = hull((given, Range(0.0, 0.0)))  # padding is 0
        rows = self.by_channel(self.weight)
        with np.errstate(all="ignore"):
            middle = rows.sum(axis=1, dtype=np.float64) * (high + low) / 2 + self.bias
            reach = np.abs(rows).sum(axis=1, dtype=np.float64) * (high - low) / 2
            return Range.of(np.stack((middle - reach, middle + reach)) * units)

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        if index:  # the residual
            return survives(self.activation, given)
        if not self.reads_all(step, graph):
            return False
        if mixes or not self.activation or survives(self.activation):
            return True
        # A ReLU drops -Inf, so each input needs a weight that makes +Inf of it, or else NaN.
        weights = self.by_reader()
        signs = (1,) if given.is_rectified else (1, -1)
        is_lifted = all((sign * weights >= 0).any(axis=1).all() for sign in signs)
        return is_lifted and self.activation.keeps_infinity(1)

    def reads_all(self, step: Step, graph: Graph) -> bool:
        """Whether each element of its input is in some sum."""
        return True

    def by_reader(self) -> Array:
        """The weights as [group][output channel in the group][all else]."""
        return self.weight[np.newaxis]

    def scaled(self, scale: Array, shift: Array) -> Self:
        weight = self.weight
        if (scale != 1).any():
            weight = once(np.multiply, weight, self.along_weight(scale))
        steps = None if self.weight_scale is None else self.weight_scale * np.abs(scale)
        return replace(self, weight=weight, bias=self.bias * scale + shift, weight_scale=steps)

    def taking(self, channels: Array) -> Self:
        """The operator with only these output channels, which must be its weights' first axis."""
        steps = None if self.weight_scale is None else self.weight_scale[channels]
        gains = None if self.gains is None else self.gains[channels]
        weight, bias = self.weight[channels], self.bias[channels]
        return replace(self, weight=weight, bias=bias, weight_scale=steps, gains=gains)

    def weight_parts(self) -> list[Array]:
        """The int8 arrays that sum to a quantized step's weights: one, if those fit."""
        parts: list[Array] = []
        rest = self.weight
        while not parts or rest.any():
            parts.append(np.clip(rest, -128, 127).astype(np.int8))
            rest = rest - parts[-1]
        return parts

    def along_weight(self, values: Array) -> Array:
        """A value for each output channel, in a shape that broadcasts to the weights'."""
        return values.reshape(-1, *[1] * (self.weight.ndim - 1))

    def by_channel(self, weight: Array) -> Array:
        """An array of the weights' shape, with a row for each output channel."""
        return weight.reshape(len(weight), -1)


def dequantizes(step: Step) -> bool:
    """Whether a step sums integers, and then goes on in floats."""
    return isinstance(step.op, Weighted) and step.op.dequantizes


def terms_of(run: NodeRun) -> int:
    """The products that each output sums."""
    if run.node.op_type == "MatMul":  # it alone has its outputs on the last axis
        return int(run.data.value.shape[-1])
    return run.operands[1].value.size // max(run.result.shape[1], 1)


def _error(run: NodeRun) -> Bound:
    """The error of sums of products: weights and bias are rounded, and the sums are in fp32."""
    data, *weights = run.operands
    # No partial sum is larger than all terms of one sign: half of |result| + Σ|terms|.
    summing = (terms_of(run) + 2) * SUMS.unit / 2
    # A grouped 3-D conv stores its sum after each tap of the depth.
    is_stepwise = data.value.ndim == 5 and run.node.attributes.get("group", 1) > 1
    share = run.working.unit * (1 + weights[0].value.shape[2] if is_stepwise else 1) + summing
    scales = {
        name: abs(run.node.attributes[name]) for name in {"alpha", "beta"} & {*run.node.attributes}
    }
    magnitudes = [
        share * np.abs(data.value) + (1 + share) * data.error,
        np.abs(weights[0].value),
        *(share * np.abs(bias.value) for bias in weights[1:]),
    ]
    spread = run.evaluate(
        replace(run.node, attributes={**run.node.attributes, **scales}), magnitudes
    )[0]
    own = summing * np.abs(run.result) + run.working.method.bias_error
    return spread + own + _winograd_error(run)


def _winograd_error(run: NodeRun) -> Bound:
    data, weight, attributes = run.data, run.operands[1].value, run.node.attributes
    if not run.working.method.winograd or weight.shape[2:][-2:] not in ((3,), (1, 3), (3, 3)):
        return 0.0
    groups = data.value.shape[1] // weight.shape[1]
    strides = tuple(attributes.get("strides", [1])[-2:])
    is_strided = strides == (2, 2) and weight.shape[-2] == 3
    if groups == data.value.shape[1] > 1 or (max(strides) > 1 and not is_strided):
        return 0.0
    sizes = np.split(np.abs(data.value) + data.error, groups, axis=1)
    errors = map(partial(_winograd_group_error, run), sizes, np.split(weight, groups))
    return np.concatenate([*errors], axis=1)


def _winograd_group_error(run: NodeRun, sizes: Array, weight: Array) -> Array:
    attributes, shape = run.node.attributes, (len(sizes), len(weight), *run.result.shape[2:])
    if weight.ndim == 5:  # the largest of the depth's slices stands for the one under each tap
        sizes = np.tile(sizes.max(2), (1, weight.shape[2], 1, 1))
        weight = np.concatenate([*np.moveaxis(weight, 2, 0)], axis=1)
        shape = (*shape[:2], 1, *shape[3:])
    sizes, weight = (x.reshape(*x.shape[:2], -1, x.shape[-1]) for x in (sizes, weight))
    plane = math.prod(shape[2:-1]), shape[-1]
    dilation, pads = attributes.get("dilations", [1])[-1], attributes.get("pads", ())
    before = (0, *pads[: len(pads) // 2])[-2:]
    stride = attributes.get("strides", [1])[-1]
    if not any(pads):  # but auto_pad may have added some
        spans = weight.shape[2], 2 * dilation + 1
        added = np.maximum(np.subtract(plane, 1) * stride + spans - sizes.shape[2:], 0)
        before = tuple((added + (attributes.get("auto_pad") == "SAME_LOWER")) // 2)
    tile = run.working.method.winograd if stride == 1 else 2
    worst = rounded_magnitudes(tile, sizes, weight, before, dilation, stride, plane)
    return SUMS.unit * worst.reshape(shape)


SUM_OF_PRODUCTS = ErrorBound(_error, covers_inputs=True, terms=terms_of)
