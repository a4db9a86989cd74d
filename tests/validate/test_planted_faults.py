"""A sample of what `scripts.check.faults` counts in full."""

import numpy as np
import onnx
import pytest

from scripts.check.faults import floats
from scripts.check.faults.target import try_fault
from tests.models import Net


def by_name(model, feeds):
    return {target.conv: target for target in floats.targets(model, feeds)}


@pytest.fixture(scope="module")
def seeded():
    """A stem, an inverted residual, a block of stride 2 padded as TensorFlow pads, and a head."""
    net = Net()

    def block(x, name, outputs, **window):
        x = net.Clip(net.conv(x, 16, 48, name=f"{name}.expand"), 0.0, 6.0)
        x = net.Clip(net.conv(x, 48, 48, 3, 48, name=f"{name}.dw", **window), 0.0, 6.0)
        return net.conv(x, 48, outputs, name=f"{name}.project")

    x = net.conv(net.input((1, 3, 12, 12)), 3, 16, 3, pads=[1] * 4, name="stem")
    x = net.Add(x, block(x, "a", 16, pads=[1] * 4))
    net.conv(block(x, "b", 24, pads=[0, 0, 1, 1], strides=[2, 2]), 24, 32, name="head")
    return by_name(net.model(), net.feeds)


@pytest.fixture(scope="module")
def pretrained(shared):
    model = onnx.load(shared / "models/mobilenet-v2.onnx")
    name = model.graph.input[0].name
    return by_name(model, {name: np.load(shared / "models/mobilenet-v2.npz")[name].astype("f")})


def test_every_conv_is_a_target(seeded):
    blocks = [f"{name}.{conv}" for name in "ab" for conv in ("expand", "dw", "project")]
    assert list(seeded) == ["stem", *blocks, "head"]


@pytest.mark.parametrize("fault", floats.FAULTS)
@pytest.mark.parametrize(
    ("device", "conv"), [("cpu", "stem"), ("cpu", "a.dw"), ("cpu", "b.dw"), ("sim", "a.dw")]
)
def test_each_kind_is_named(seeded, device, conv, fault):
    assert try_fault(seeded[conv], fault, device=device)[0] == "named"


def test_a_fault_that_changes_nothing_is_not_counted(seeded):
    assert try_fault(seeded["head"], floats.transposed_taps) == ("no effect", 0)


@pytest.mark.parametrize(("device", "conv"), [("cpu", "dw7"), ("cpu", "dw48"), ("sim", "dw25")])
def test_each_kind_is_named_in_pretrained_weights(pretrained, device, conv):
    assert len(pretrained) == 53
    found = {f: try_fault(pretrained[conv], f, device=device)[0] for f in floats.FAULTS}
    assert found == dict.fromkeys(floats.FAULTS, "named")
