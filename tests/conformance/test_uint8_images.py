"""A uint8 image becomes a network's input in one step, however that is spelled."""

import numpy as np
import pytest
from onnx import TensorProto

from im2cube import Session
from im2cube.validate import validate
from tests.conformance.support import assert_close
from tests.models import Net

MEAN, DEVIATION = np.float32([124, 116, 104]), np.float32([58, 57, 61])


def cast(net, x):
    return net.Cast(x, to=TensorProto.FLOAT)


def to_nchw(net, x):
    return net.Transpose(x, perm=[0, 3, 1, 2])


def normalised(net, x, shape=(3, 1, 1)):
    return net.Div(net.Sub(x, MEAN.reshape(shape)), DEVIATION.reshape(shape))


def resized(net, x, *scales, mode="linear"):
    return net.Resize(x, None, np.float32(scales), mode=mode)


def swapped(net, x, axis):
    return net.Gather(x, [2, 0, 1], axis=axis)


SPELLINGS = {
    "NHWC": ((2, 37, 35, 3), lambda n, x: normalised(n, swapped(n, to_nchw(n, cast(n, x)), 1))),
    "scaled first": (
        (1, 9, 8, 3),
        lambda n, x: to_nchw(n, swapped(n, normalised(n, cast(n, x), 3), 3)),
    ),
    "NCHW": ((2, 3, 21, 19), lambda n, x: n.Mul(cast(n, swapped(n, x, 1)), 1 / 255)),
    "split and joined": (
        (1, 6, 7, 3),
        lambda n, x: to_nchw(n, n.Concat(*n.Split(cast(n, x), axis=3, outputs=3)[::-1], axis=3)),
    ),
    "BGRA": ((1, 5, 9, 4), lambda n, x: to_nchw(n, cast(n, swapped(n, x, 3)))),
    "grey": ((1, 20, 21, 1), lambda n, x: n.Sub(1.0, n.Div(cast(n, to_nchw(n, x)), 255.0))),
    "RGBA, cropped": (
        (2, 12, 15, 4),
        lambda n, x: normalised(
            n, cast(n, to_nchw(n, n.Slice(x, [1, 2, 0], [9, 12, 3], [1, 2, 3])))
        ),
    ),
    "resized as NHWC": (
        (2, 19, 23, 3),
        lambda n, x: to_nchw(n, normalised(n, resized(n, cast(n, x), 1, 0.6, 1.5, 1), 3)),
    ),
    "nearest on bytes": (
        (1, 3, 7, 9),
        lambda n, x: normalised(n, cast(n, resized(n, x, 1, 1, 2, 0.7, mode="nearest"))),
    ),
    "wider than UB": (
        (1, 3, 4, 9000),
        lambda n, x: resized(n, normalised(n, cast(n, x)), 1, 1, 0.75, 0.1),
    ),
}


def build(name):
    net, (shape, spell) = Net(), SPELLINGS[name]
    return net, spell(net, net.input(net.rng.integers(0, 256, shape, np.uint8)))


@pytest.mark.parametrize(
    ("device", "precision", "tolerance"),
    [("cpu", "fp32", 1e-5), ("sim", "fp16", 2e-3), ("sim", "fp32", 1e-5)],
)
@pytest.mark.parametrize("name", SPELLINGS)
def test_one_step_writes_what_the_stem_reads(name, device, precision, tolerance):
    net, image = build(name)
    net.conv(image, 1 if name == "grey" else 3, 8, 3)
    with Session(net.model(), device, precision, strict=True) as session:
        assert_close(session.run(None, net.feeds), net.expected(), tolerance)
        first, stem, *_ = session.plan(net.feeds).steps
        assert (first.operator, stem.nodes) == ("ReadImage", (net.nodes[-1].name,))
        assert not validate(session, net.feeds).failures


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_image_may_have_other_readers_than_the_stem(device):
    net, image = build("NHWC")
    names = image, net.conv(image, 3, 8, 3), net.MaxPool(image, kernel_shape=[2, 2])
    with Session(net.model(*names), device, strict=True) as session:
        assert_close(session.run(None, net.feeds), net.expected(*names), 2e-3)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("shape", [(), (5,), (3, 9, 11, 200)])
def test_a_cast_of_any_shape_is_exact(shape, device):
    net = Net()
    cast(net, net.input(np.asarray(net.rng.integers(0, 256, shape, np.uint8))))
    with Session(net.model(), device, strict=True) as session:
        np.testing.assert_array_equal(session.run(None, net.feeds)[0], net.feeds["x"])
