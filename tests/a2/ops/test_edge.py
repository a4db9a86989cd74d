from functools import partialmethod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from im2cube import ops
from im2cube.a2.ops.edge import EdgeStencil
from im2cube.validate import validate
from tests.a2.ops.moving import run_on_sim
from tests.models import Net

TYPES = [np.float32, np.float16]


def pixels(shape, dtype=np.float32, most=100):
    return np.random.default_rng(0).uniform(1, most, shape).astype(dtype)


def check(y, x):
    wide, expected = x.astype(np.float64), np.zeros(x.shape)
    sums = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    expected[..., 1:-1, 1:-1] = np.minimum(np.abs(sums[..., 2:] - sums[..., :-2]) / 3, 255)
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", ["sim", "cpu"])
@settings(max_examples=20)
@given(
    batch=st.lists(st.integers(1, 3), max_size=2),
    plane=st.tuples(st.integers(1, 50), st.integers(1, 200)),
    dtype=st.sampled_from(TYPES),
    buffers=st.sampled_from([1, 2]),
)
def test_any_size(device, batch, plane, dtype, buffers):
    x = pixels((*batch, *plane), dtype)
    check(ops.edge(x, device=device, buffers=buffers), x)


@pytest.mark.parametrize("device", ["sim", "cpu"])
@pytest.mark.parametrize("shape", [(2517, 1023), (3, 3), (5, 7), (1, 1), (2, 9), (0, 4)])
def test_the_samples_case_and_sizes_under_one_tile(device, shape):
    x = pixels(shape)
    check(ops.edge(x, device=device), x)


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_sums_too_large_for_fp16_still_cancel(device):
    x = np.full((5, 40), 60000, np.float16)
    x[:, 20:] = -60000
    check(ops.edge(x, device=device), x)


def test_a_strided_array_whose_gradients_pass_255():
    x = pixels((40, 60), most=2000)[::2, ::-1].T
    y = ops.edge(x, device="sim")
    check(y, x)
    assert y.max() == 255


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("tile", [(16, 16), (5, 48)])
def test_a_given_tile(monkeypatch, tile, dtype):
    monkeypatch.setattr(EdgeStencil, "launch", partialmethod(EdgeStencil.launch, tile=tile))
    net = Net(dtype=dtype)
    net.Edge(net.input(pixels((49, 97), dtype)))
    y, step = run_on_sim(net)
    check(y, net.feeds["x"])
    assert step.tiling.startswith(f"tile {tile[0]}×{tile[1]},")


@pytest.mark.parametrize("options", [{}, {"fuse": False, "buffers": 1}, {"depthwise": "vector"}])
def test_a_model_of_conv_depthwise_roll_and_edge_has_no_host_step(options):
    net = Net()
    x = net.Relu(net.conv(net.input((1, 3, 20, 22)), 3, 20, 3))
    x = net.DepthwiseConv(x, net.random(20, 1, 3, 3), pads=[1, 1, 1, 1])
    net.conv(net.Edge(net.Roll(x, shifts=[2, -3], dims=[1, 3])), 20, 8)
    result = validate(net.model(), net.feeds, device="sim", strict=True, **options)
    assert {check.status for check in result.steps} == {"pass"}
