"""Seeded random choices that the kernel tests share."""

import numpy as np

from tests.models import Net

ACTIVATIONS = {
    "none": lambda net, x: x,
    "relu": lambda net, x: net.Relu(x),
    "clip": lambda net, x: net.Clip(x, -0.5, 1.5),
    "leaky_relu": lambda net, x: net.LeakyRelu(x, alpha=0.2),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "hard_sigmoid": lambda net, x: net.HardSigmoid(x, alpha=0.3, beta=0.4),
    "hard_swish": lambda net, x: net.HardSwish(x),
    "silu": lambda net, x: net.Mul(x, net.Sigmoid(x)),
    "gelu": lambda net, x: net.Gelu(x),
    "gelu_tanh": lambda net, x: net.Gelu(x, approximate="tanh"),
}


class Case(Net):
    def __init__(self, seed, dtype=np.float32):
        super().__init__(opset=21, dtype=dtype, seed=seed)

    def between(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def activate(self, x):
        return self.choose(*ACTIVATIONS.values())(self, x)

    def in_pixels(self, x):
        """The same values, held as an image with its channels last."""
        return self.MaxPool(x, kernel_shape=[1, 1])

    def in_either_layout(self, x):
        return self.in_pixels(x) if self.choose(True, False) else x

    def window(self, kernel, max_stride=3, max_dilation=2, room=16):
        """Attributes, the size of a plane that the window fits, and the size of the output."""
        strides, dilations = self.between(1, max_stride, 2), self.between(1, max_dilation, 2)
        pads = [self.between(0, size - 1) for size in (*kernel, *kernel)]
        spans = (np.array(kernel) - 1) * dilations + 1 - pads[:2] - pads[2:]
        plane = np.maximum(spans, 1) + self.between(0, room, 2)
        attributes = {"strides": strides, "dilations": dilations, "pads": pads}
        return attributes, plane.tolist(), ((plane - spans) // strides + 1).tolist()

    def any_bits(self, shape, dtype):
        """Random bit patterns, which include NaN payloads and subnormal numbers."""
        dtype = np.dtype(dtype)
        limit = 2 if dtype.kind == "b" else 256
        data = self.rng.integers(0, limit, int(np.prod(shape)) * dtype.itemsize, np.uint8)
        return data.view(dtype).reshape(shape)


def cases(count):
    return map(Case, range(count))


def block(seed=0, size=12):
    """An inverted residual and a classifier. Returns the net and the output of each step."""
    net = Case(seed)
    x = net.input((1, 16, size, size))
    expanded = net.Relu(net.conv(x, 16, 96))
    filtered = net.Relu(net.conv(expanded, 96, 96, 3, 96, pads=[1] * 4))
    projected = net.Add(net.conv(filtered, 96, 16), x)
    pooled = net.Flatten(net.GlobalAveragePool(projected))
    return net, (expanded, filtered, projected, net.MatMul(pooled, net.random(16, 10)))
