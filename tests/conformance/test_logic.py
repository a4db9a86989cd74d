"""Comparisons, logic and functions that jump, on every odd value that a float can have."""

import numpy as np
import pytest
from onnx import TensorProto

from im2cube import Session
from im2cube.validate import validate
from tests.conformance.recipes import COMPARISONS
from tests.models import Net
from tests.validate.support import tamper

pytestmark = pytest.mark.parametrize("device", ["cpu", "sim"])
SIZES = [0, 1e-45, 1e-38, 0.5, 1, 1.0000001, 1.5, 2.5, 2**23 - 0.5, 2**24, 3.4e38, np.inf, np.nan]
ODD = np.float32([*SIZES, *np.negative(SIZES)])


def run(net, outputs, device, **options):
    model = net.model(*outputs)
    with Session(model, device, precision="fp32", strict=True, guard=False, **options) as session:
        return session.run(None, net.feeds)


def assert_exact(net, outputs, device, **options):
    expected = net.expected(*outputs, float_type=None)
    actual = run(net, outputs, device, **options)
    for name, given, wanted in zip(outputs, actual, expected, strict=True):
        np.testing.assert_array_equal(given, wanted, err_msg=name, strict=True)


@pytest.mark.parametrize("fuse", [True, False])
def test_every_pair_of_odd_values_compares_as_in_numpy(device, fuse):
    net = Net(20)
    x, z = net.input(ODD[:, np.newaxis].copy()), net.input(ODD)
    outputs = [net.node(name, x, z) for name in COMPARISONS]
    outputs += [net.Less(1.0, z), net.Equal(z, np.inf), net.Equal(z, z), net.IsNaN(z), net.IsInf(z)]
    outputs += [net.IsInf(z, detect_positive=0), net.Cast(z, to=TensorProto.BOOL)]
    outputs += [net.Where(net.Less(x, z), x, z), net.Where(net.IsNaN(z), 0.0, z)]
    assert_exact(net, outputs, device, fuse=fuse)


def test_functions_that_jump_are_exact(device):
    net = Net()
    x = net.input(ODD)
    names = "Floor", "Ceil", "Round", "Sign", "ThresholdedRelu", "Shrink"
    assert_exact(net, [net.node(name, x) for name in names], device)


def test_a_nan_is_both_the_largest_and_the_least(device):
    net = Net()
    x = net.input(net.rng.choice(ODD, (40, 5)))
    names, ties = ("ArgMax", "ArgMin"), (0, 1)
    outputs = [net.node(n, x, axis=1, select_last_index=last) for n in names for last in ties]
    assert_exact(net, outputs, device)


def test_bools_are_fed_moved_combined_and_cast(device):
    net = Net()
    a, b = (net.input(net.rng.random(shape) < 0.5) for shape in ((2, 3, 4, 5), (3, 1, 5)))
    fixed = net.rng.random((4, 1)) < 0.5
    outputs = [net.node(name, a, other) for name in ("And", "Or", "Xor") for other in (b, fixed)]
    outputs += [net.Equal(a, b), net.Where(a, b, fixed), net.Where(fixed, a, ~fixed)]
    outputs += [net.Cast(net.Not(a), to=to) for to in (TensorProto.FLOAT16, TensorProto.INT64)]
    found = net.Greater(net.MaxPool(net.input((2, 3, 4, 5)), kernel_shape=[1, 1]), 0.0)
    outputs += [net.Concat(found, a, axis=1), net.Pad(found, [0, 0, 1, 0, 0, 0, 0, 2])]
    outputs.append(net.Not(net.Transpose(found, perm=[0, 2, 3, 1])))
    assert_exact(net, outputs, device)


def test_sines_are_right_for_angles_of_any_size(device):
    net = Net()
    sizes = np.r_[np.geomspace(1e-30, 3e38, 1500), np.linspace(0, 9000, 1500), np.inf, np.nan]
    x = net.input(np.float32([sizes, -sizes]))
    outputs = [net.Sin(x), net.Cos(x)]
    actual, expected = run(net, outputs, device), net.expected(*outputs)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
    small = sizes < 1
    np.testing.assert_allclose(actual[0][:, small], expected[0][:, small], rtol=1e-6)


def test_validate_excuses_a_comparison_only_where_rounding_can_flip_it(device, monkeypatch):
    net = Net()
    x = net.input(np.linspace(1, 2, 999, dtype=np.float32))
    flags = net.Less(net.Mul(net.Div(x, 3.0), 3.0), x)
    y = net.Where(flags, 5.0, x, name="choose")
    assert not validate(net.model(y), net.feeds, device=device, precision="fp32").failures
    net.Where(net.Less(net.Mul(x, 0.9), x), 5.0, x)
    tamper(monkeypatch, lambda step: bool(step.nodes))
    assert validate(net.model(), net.feeds, device=device, precision="fp32").failures
