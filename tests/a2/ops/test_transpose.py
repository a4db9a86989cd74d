import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.a2.ops.moving import assert_same_bits, random_bits, run_on_sim
from tests.models import Net

TYPES = (np.uint8, np.float16, np.float32, np.int64)
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def check(shape, perm, dtype, **options):
    net = Net(dtype=dtype)
    x = random_bits(shape, dtype)
    net.Transpose(net.input(x), perm=perm)
    y, step = run_on_sim(net, **options)
    assert_same_bits(y, x.transpose(perm))
    return step


@st.composite
def transposes(draw):
    rank = draw(st.integers(2, 6))
    sizes = st.integers(1, int(5e4 ** (1 / rank)))
    return [draw(sizes) for _ in range(rank)], draw(st.permutations(range(rank)[::-1]))


@given(transposes(), st.sampled_from(TYPES), st.sampled_from([1, 2]))
def test_any_permutation_is_exact_to_the_bit(transpose, dtype, buffers):
    check(*transpose, dtype, buffers=buffers)


@pytest.mark.parametrize(
    ("method", "shape", "perm"),
    [
        ("few columns", (2, 131, 97, 3), TO_NCHW),
        ("few rows", (2, 3, 131, 97), TO_NHWC),
        ("squares", (2, 31, 29, 70), TO_NCHW),
        ("squares", (2, 70, 31, 29), TO_NHWC),
        ("runs", (3, 50, 7, 65), (0, 2, 1, 3)),
        ("runs", (2, 2, 60000), (1, 0, 2)),
    ],
)
@pytest.mark.parametrize("dtype", TYPES[:3])
def test_every_method_is_reached(method, shape, perm, dtype):
    assert check(shape, perm, dtype).tiling.startswith(method)


@pytest.mark.parametrize(
    ("shape", "perm", "dtype"),
    [
        ((4, 40, 41, 67), TO_NCHW, np.int64),
        ((250, 4, 410, 3), (2, 1, 0, 3), np.uint8),
        ((1001, 3, 3), (0, 2, 1), np.float32),
        ((3, 4, 4, 60, 37), (0, 3, 1, 4, 2), np.float16),
    ],
)
def test_short_runs_and_tiny_matrices_take_two_passes(shape, perm, dtype):
    assert "; then " in check(shape, perm, dtype).tiling
