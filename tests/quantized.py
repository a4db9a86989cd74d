"""Small QDQ models for tests.

net = QdqNet(np.uint8)
x = net.pair(net.input((1, 3, 8, 8)))
y = net.pair(net.Clip(net.qconv(x, 3, 16, 3, pads=[1] * 4), 0.0, 6.0))
(steps,) = net.expected(net.integers[y], float_type=None)  # the 8-bit tensor behind y
"""

import math

import numpy as np

from tests.models import Net


class QdqNet(Net):
    """`integer_type` is that of the activations, unless `pair` is given another."""

    def __init__(self, integer_type=np.int8, opset=21, **options):
        super().__init__(opset=opset, **options)
        self.integer_type = integer_type
        self.integers, self.scales = {}, {}  # by the name that `pair` returned

    def pair(self, x, scale=None, zero_point=None, dtype=None):
        """QuantizeLinear and DequantizeLinear. By default they span the values that `x` has."""
        dtype = dtype or self.integer_type
        if scale is None or zero_point is None:
            (value,) = self.expected(x, float_type=None)
            low, high = float(value.min(initial=0)), float(value.max(initial=0))
            scale = scale or (high - low) / 255 or 1.0
            fitting = np.iinfo(dtype).min + min(round(-low / scale), 255)
            zero_point = fitting if zero_point is None else zero_point
        parameters = np.array(scale, self.dtype), np.array(zero_point, dtype)
        integers = self.QuantizeLinear(x, *parameters)
        y = self.DequantizeLinear(integers, *parameters)
        self.integers[y], self.scales[y] = integers, parameters[0]
        return y

    def weights(self, x, shape, axis=0, per_channel=True, zero_point=None, bias=True):
        """The weight and the bias for an input that `pair` returned. `axis` is the outputs'.

        With a `zero_point` the weights are uint8, and may lie up to 255 from it.
        """
        count = shape[axis]
        size = (math.prod(shape) / count) ** -0.5 / 74
        scale = (size * self.rng.uniform(0.5, 1.5, count if per_channel else ())).astype(self.dtype)
        dtype = np.int8 if zero_point is None else np.uint8
        values = self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)
        zeros = np.full(scale.shape, zero_point or 0, dtype)
        operands = [self.DequantizeLinear(values, scale, zeros, axis=axis)]
        if bias:
            unit = np.asarray(self.scales[x] * scale)
            values = np.rint(self.random(count, scale=0.5) / unit).astype(np.int32)
            operands.append(self.DequantizeLinear(values, unit, axis=0))
        return operands

    def qconv(
        self,
        x,
        channels,
        outputs,
        kernel=1,
        group=1,
        bias=True,
        per_channel=True,
        zero_point=None,
        **attributes,
    ):
        """A Conv with quantized weights. Its result is float, until it is given to `pair`."""
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        shape = (outputs, channels // group, *kernel)
        weights = self.weights(x, shape, 0, per_channel, zero_point, bias)
        return self.Conv(x, *weights, group=group, **attributes)

    def qgemm(self, x, features, outputs, **options):
        return self.Gemm(x, *self.weights(x, (outputs, features), **options), transB=1)

    def block(self, x, channels, wide, outputs, stride=1):
        """MobileNetV2's, with a residual if its shapes allow one."""
        y = self.pair(self.Clip(self.qconv(x, channels, wide), 0.0, 6.0))
        y = self.qconv(y, wide, wide, 3, wide, pads=[1] * 4, strides=[stride] * 2)
        y = self.pair(self.qconv(self.pair(self.Clip(y, 0.0, 6.0)), wide, outputs))
        return self.pair(self.Add(x, y)) if (channels, stride) == (outputs, 1) else y
