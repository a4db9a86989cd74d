"""Operators of onnxruntime's domain, and retired ones, are read as standard nodes."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.errors import ModelError
from im2cube.graph.load import load_model
from tests.models import Net

MS = {"domain": "com.microsoft"}
WEIGHT = np.arange(-8.0, 8.0).reshape(4, 4) / 8
PER_CHANNEL = np.arange(4.0).reshape(4, 1, 1)


def mix(x):
    return np.einsum("oc,nchw->nohw", WEIGHT, x)


def group_norm(x):
    groups = x.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return (normal * [[2], [3]] + [[1], [-1]]).reshape(x.shape)


def fused_conv(net, x, *more, **attributes):
    return net.FusedConv(x, WEIGHT.reshape(4, 4, 1, 1).tolist(), *more, **attributes, **MS)


CASES = {
    "residual and clip": (
        lambda net, x: fused_conv(net, x, None, x, activation="Clip", activation_params=[0.0, 1.0]),
        lambda x: np.clip(mix(x) + x, 0, 1),
    ),
    "no activation": (fused_conv, mix),
    "gemm": (
        lambda net, x: net.FusedGemm(
            net.Reshape(x, [-1, 4]),
            WEIGHT.tolist(),
            transB=1,
            activation="LeakyRelu",
            activation_alpha=0.5,
            **MS,
        ),
        lambda x: np.maximum(y := x.reshape(-1, 4) @ WEIGHT.T, y / 2),
    ),
    "quick gelu": (lambda net, x: net.QuickGelu(x, **MS), lambda x: x / (1 + np.exp(-1.702 * x))),
    "image scaler": (
        lambda net, x: net.ImageScaler(x, scale=0.5, bias=[0.0, 1.0, 2.0, 3.0]),
        lambda x: x / 2 + PER_CHANNEL,
    ),
    "affine": (lambda net, x: net.Affine(x, alpha=2.0, beta=1.0), lambda x: 2 * x + 1),
    "crop": (lambda net, x: net.Crop(x, border=[1, 2, 0, 1]), lambda x: x[..., 2:-1, 1:]),
    "crop to a size": (
        lambda net, x: net.Crop(x, border=[1, 2, 0, 0], scale=[2, 3]),
        lambda x: x[..., 2:4, 1:4],
    ),
    "group norm": (
        lambda net, x: net.GroupNormalization(x, [2.0, 3.0], [1.0, -1.0], num_groups=2),
        group_norm,
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", CASES)
def test_a_rewritten_node_keeps_its_meaning_and_type(name, dtype):
    build, compute = CASES[name]
    net = Net(opset=18, dtype=dtype)
    build(net, net.input((2, 4, 5, 6), declared=["N", "C", 5, 6]))
    with Session(net.model(), "cpu", strict=name != "group norm") as session:
        (y,) = session.run(None, net.feeds)
    assert y.dtype == dtype
    expected = compute(net.feeds["x"].astype(np.float64))
    np.testing.assert_allclose(y, expected, atol=20 * np.finfo(dtype).eps)


def test_the_main_node_keeps_the_name():
    net = Net()
    fused_conv(net, net.input((1, 4, 2, 2)), activation="Relu", name="stem")
    assert load_model(net.model()).op_types == {"stem": "Conv", "stem/Relu": "Relu"}


def test_a_bad_attribute_names_the_node():
    net = Net()
    fused_conv(net, net.input((1, 4, 2, 2)), activation="Sin", name="stem")
    with pytest.raises(ModelError, match=r"'stem' .* got 'Sin'"):
        load_model(net.model())
