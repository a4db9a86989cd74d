import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from im2cube import ops
from tests.a2.ops.moving import FLOATS, NARROW, assert_same_bits, random_bits, run_on_sim
from tests.models import Net

TYPES = (*NARROW, *FLOATS, *map(np.dtype, (np.int32, np.uint32, np.int64)))


@st.composite
def rolls(draw):
    rank = draw(st.integers(1, 8))
    shape = draw(st.lists(st.integers(1, int(2e5 ** (1 / rank))), min_size=rank, max_size=rank))
    dims = draw(st.lists(st.integers(-rank, rank - 1), min_size=1, max_size=8))
    return shape, [draw(st.integers(-500, 500)) for _ in dims], dims


@pytest.mark.parametrize("device", ["sim", "cpu"])
@given(rolls(), st.sampled_from(TYPES), st.sampled_from([1, 2]))
def test_equals_numpy_to_the_bit(device, roll, dtype, buffers):
    shape, shifts, dims = roll
    x = random_bits(shape, dtype)
    y = ops.roll(x, shifts, dims, device=device, buffers=buffers)
    assert_same_bits(y, np.roll(x, shifts, dims))


@pytest.mark.parametrize(
    ("case", "in_lanes", "shape", "shifts", "dims"),
    [
        ("identity", False, (50, 300), [50], [0]),
        ("flattened", False, (700, 301), [12345], []),
        ("leading dim", False, (9, 40, 111), [-2], [0]),
        ("last dim by rows", False, (31, 2999), [7], [1]),
        ("last dim by rows", False, (3, 150001), [-64], [1]),
        ("last dim by rows", True, (1009, 56), [3], [1]),
        ("last dim by rows", True, (30011, 3), [1], [1]),
        ("inner dim by blocks", False, (5, 40, 96), [3], [1]),
        ("inner dim by blocks", True, (500, 7, 3), [-1], [1]),
        ("several dims with the last", True, (300, 7, 7), [3, 2], [1, 2]),
        ("several dims with the last", True, (3, 9, 56, 56), [1, -3, -3], [0, 2, 3]),
        ("several dims with the last", False, (4, 5, 2501), [1, 2, 3], [0, 1, 2]),
        ("several dims with the last", False, (5, 2999, 3), [7, 1], [1, 2]),
        ("several dims without the last", False, (2, 14, 28, 96), [-3, -3], [1, 2]),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_every_case_is_reached(case, in_lanes, shape, shifts, dims, dtype):
    net = Net(dtype=dtype)
    x = random_bits(shape, dtype)
    net.Roll(net.input(x), shifts=shifts, **({"dims": dims} if dims else {}))
    y, step = run_on_sim(net)
    assert_same_bits(y, np.roll(x, shifts, dims or None))
    assert step.tiling.startswith(case)
    assert ("in lanes" in step.tiling) == in_lanes


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_a_small_tensor_of_each_type_takes_one_core(dtype):
    net = Net(dtype=dtype)
    x = random_bits((9, 7, 11), dtype)
    net.Roll(net.input(x), shifts=[4], dims=[2])
    y, step = run_on_sim(net)
    assert_same_bits(y, np.roll(x, 4, 2))
    assert step.tiling.endswith(", 1 core")


@pytest.mark.parametrize("device", ["sim", "cpu"])
def test_empty_scalar_and_strided_arrays(device):
    strided = random_bits((20, 30), np.float32)[::-2, 1::3].T
    for x in (np.zeros((3, 0), np.int8), np.array(2.5, np.float32), strided):
        assert_same_bits(ops.roll(x, 3, device=device), np.roll(x, 3))
