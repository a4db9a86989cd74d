"""Seeded small graphs with branches, shared weights, and intermediate tensors as outputs."""

from dataclasses import dataclass

import numpy as np

from tests.conformance.variants import SPELLINGS, shuffle, sliced_roll, to_nchw, to_nhwc
from tests.models import Net


@dataclass(frozen=True)
class Image:
    name: str
    shape: tuple


def random_graph(seed):
    """A Net and the names of its outputs."""
    return _Grower(seed).grow()


class _Grower:
    """Each method that starts with `add_` makes a new image from an old one."""

    def __init__(self, seed):
        self.net = Net(seed=seed)
        self.rng = self.net.rng
        shape = (self.int(1, 2), self.int(1, 20), self.int(4, 10), self.int(4, 10))
        self.images = [Image(self.net.input(shape), shape)]
        self.weights = {}

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def grow(self):
        layers = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        layers += [self.add_conv, self.add_activation, self.add_binary] * 3
        for _ in range(self.int(4, 10)):
            source = self.images[-1] if self.int(0, 3) else self.choose(*self.images)
            self.images.append(Image(*self.choose(*layers)(source.name, source.shape)))
        inner = [node.output[0] for node in self.net.nodes if node.op_type in ("Conv", "Transpose")]
        extras = [self.choose(*inner, *(image.name for image in self.images)) for _ in range(2)]
        return self.net, list(dict.fromkeys([self.images[-1].name, *extras[: self.int(0, 2)]]))

    def add_conv(self, x, shape):
        batch, channels, *plane = shape
        outputs = self.choose(channels, channels, self.int(1, 20))
        group = self.choose(1, channels) if outputs == channels else 1
        kernel, stride = self.choose(1, 3), self.choose(1, 1, 2)
        key = (outputs, channels // group, kernel, kernel)
        if key not in self.weights:
            weight = self.net.random(*key, scale=np.prod(key[1:]) ** -0.5)
            self.weights[key] = (
                self.net.constant(weight),
                self.net.constant(self.net.random(outputs)),
            )
        pads = [kernel // 2] * 4
        if self.int(0, 2) == 0:
            x, pads = self.net.Pad(x, [0, 0, *pads[:2]] * 2), [0] * 4
        y = self.net.Conv(x, *self.weights[key], group=group, strides=[stride] * 2, pads=pads)
        return y, (batch, outputs, *(-(-size // stride) for size in plane))

    def add_activation(self, x, shape):
        if self.int(0, 2) == 0:
            return self.choose(*SPELLINGS.values())(self.net, x), shape
        return self.net.node(self.choose("Relu", "HardSwish", "LeakyRelu", "Identity"), x), shape

    def add_binary(self, x, shape):
        other = self.choose(*(image.name for image in self.images if image.shape == shape))
        return self.net.node(
            self.choose("Add", "Add", "Sum"), *self.choose((x, other), (other, x))
        ), shape

    def add_constant(self, x, shape):
        constant = self.rng.uniform(0.5, 1.5, self.choose((1,), (shape[1], 1, 1), shape[2:]))
        op_type = self.choose("Add", "Sub", "Mul", "Div")
        operands = [x, constant.astype(np.float32)]
        return self.net.node(
            op_type, *operands[:: 1 if op_type == "Div" else self.choose(1, -1)]
        ), shape

    def add_batch_norm(self, x, shape):
        return self.net.batch_norm(x, shape[1]), shape

    def add_pool(self, x, shape):
        op_type = self.choose("MaxPool", "AveragePool")
        return self.net.node(op_type, x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def add_excitation(self, x, shape):
        squeezed = self.net.conv(self.net.GlobalAveragePool(x), shape[1], shape[1])
        return self.net.Mul(self.net.HardSigmoid(squeezed), x), shape

    def add_concat(self, x, shape):
        other = self.choose(*(image for image in self.images if image.shape[2:] == shape[2:]))
        y = self.net.Concat(x, other.name, axis=1)
        return y, (shape[0], shape[1] + other.shape[1], *shape[2:])

    def add_split(self, x, shape):
        x, channels = self.net.Concat(x, self.net.Relu(x), axis=1), 2 * shape[1]
        x = shuffle(self.net, x, (shape[0], channels, *shape[2:]), 2)
        return self.net.Sub(*self.net.Split(x, axis=1, outputs=2)), shape

    def add_resize(self, x, shape):
        shape = (*shape[:2], self.int(2, 10), self.int(2, 10))
        return self.net.Resize(x, None, None, list(shape), mode="linear"), shape

    def add_roll(self, x, shape):
        return sliced_roll(self.net, x, self.int(-2, 2), self.int(1, 3)), shape

    def add_nhwc(self, x, shape):
        y = to_nhwc(self.net, x)
        z, _ = self.add_activation(self.net.Add(y, self.net.random(shape[1])), shape)
        return to_nchw(self.net, self.choose(z, self.net.Add(y, z))), shape

    def add_host(self, x, shape):
        return self.net.Softsign(x), shape
