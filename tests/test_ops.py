import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from im2cube import ops
from im2cube.errors import InputError
from im2cube.graph.ops.im2col import TYPES as IM2COL_TYPES
from im2cube.graph.ops.roll import TYPES as ROLL_TYPES
from tests.conformance.support import DEVICES, FP16_TOLERANCE, assert_close

pytestmark = pytest.mark.filterwarnings("error::im2cube.errors.HostFallbackWarning")
on_every_device = pytest.mark.parametrize("device", DEVICES)
X = np.zeros((1, 2, 5, 5), np.float32)
W = np.zeros((4, 2, 3, 3), np.float32)


def random_bits(shape, name):
    """Every bit pattern is as likely as any other, NaN payloads included."""
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(0).integers(
        2 if name == "bool" else 256, size=size, dtype=np.uint8
    )
    return data.view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def windows(x, kernel, dilation, pads, stride):
    """[N, C, OH, OW, kH, kW]"""
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    views = sliding_window_view(np.pad(x, [(0, 0), (0, 0), pads[:2], pads[2:]]), spans, (2, 3))
    return views[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def unfold(x, kernel, dilation=(1, 1), pads=(0, 0, 0, 0), stride=(1, 1)):
    views = windows(x, kernel, dilation, pads, stride).transpose(0, 1, 4, 5, 2, 3)
    return views.reshape(len(x), x.shape[1] * kernel[0] * kernel[1], np.prod(views.shape[4:]))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@on_every_device
@given(
    st.sampled_from(IM2COL_TYPES),
    pairs(1, 3),
    pairs(1, 2),
    pairs(0, 2),
    pairs(0, 2),
    pairs(1, 3),
)
def test_im2col_is_exact(device, dtype, kernel, dilation, rows, columns, stride):
    x = random_bits((2, 3, 6, 14), dtype)[..., ::2]
    columns_given = ops.im2col(x, kernel, dilation, rows + columns, stride, device)
    assert_same_bits(columns_given, unfold(x, kernel, dilation, rows + columns, stride))


@pytest.mark.parametrize(
    ("padding", "pads"),
    [(1, (1, 1, 1, 1)), ([2, 1], (2, 2, 1, 1)), ("same", (0, 1, 1, 1)), ("valid", (0, 0, 0, 0))],
)
def test_padding_has_several_spellings(padding, pads):
    x = random_bits((1, 2, 6, 5), "uint8")
    expected = unfold(x, (3, 3), pads=pads, stride=(2, 2))
    assert_same_bits(ops.im2col(x, np.int64(3), padding=padding, stride=2), expected)


@on_every_device
def test_a_3d_input_to_im2col_has_a_width_of_one(device):
    x = random_bits((2, 3, 9), "float16")
    expected = unfold(x[..., None], (3, 1), (2, 1), (1, 1, 0, 0), (2, 1))
    assert_same_bits(ops.im2col(x, 3, 2, 1, 2, device), expected)


@on_every_device
@given(st.sampled_from(ROLL_TYPES), st.lists(st.integers(1, 4), max_size=8), st.data())
def test_roll_is_exact(device, dtype, shape, data):
    x = random_bits(shape, dtype).T
    dims = data.draw(st.lists(st.integers(-x.ndim, x.ndim - 1), max_size=3)) if shape else []
    shifts = [data.draw(st.integers(-50, 50)) for _ in dims or [None]]
    assert_same_bits(ops.roll(x, shifts, dims or None, device), np.roll(x, shifts, dims or None))


def test_a_shift_may_be_any_size():
    assert ops.roll(np.arange(3), 10**30).tolist() == [2, 0, 1]


@on_every_device
def test_empty_tensors_give_empty_results(device):
    assert ops.roll(X[:, :0], 1, 1, device).shape == (1, 0, 5, 5)
    assert ops.im2col(X[:0], 3, device=device).shape == (0, 18, 9)
    assert ops.edge(X[0, 0, :0], device).shape == (0, 5)
    assert ops.conv2d(X[:0], W, device=device).shape == (0, 4, 3, 3)


@on_every_device
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (3, 3), (2, 3, 37, 45)])
def test_edge_follows_its_formula(device, dtype, shape):
    x = np.random.default_rng(0).uniform(1, 600, shape).astype(dtype)
    expected = np.zeros(shape)
    for i, j in np.ndindex(max(shape[-2] - 2, 0), max(shape[-1] - 2, 0)):
        sums = x[..., i : i + 3, j : j + 3].sum(-2, np.float64)
        expected[..., i + 1, j + 1] = np.minimum(abs(sums[..., 2] - sums[..., 0]) / 3, 255)
    y = ops.edge(x, device)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-3)


@on_every_device
def test_conv2d_follows_its_arguments_and_sees_changed_weights(device):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape) for shape in ((2, 4, 9, 8), (6, 2, 3, 2), (6,)))
    views = windows(x, (3, 2), (1, 2), (1, 0, 2, 1), (2, 1))
    views = views.reshape(2, 2, 2, *views.shape[2:])
    for _ in range(2):
        y = ops.conv2d(x, w, bias, (2, 1), (1, 0, 2, 1), (1, 2), 2, device)
        sums = np.einsum("ngchwij,gocij->ngohw", views, w.reshape(2, 3, 2, 3, 2))
        expected = sums.reshape(2, 6, 4, 9) + bias[:, None, None]
        assert y.dtype == np.float32
        assert_close([y], [expected], FP16_TOLERANCE if device == "sim" else 1e-5)
        w *= -2


def test_conv2d_sees_one_changed_value_in_large_weights():
    x, w = np.ones((1, 64, 1, 1), np.float32), np.ones((64, 64, 1, 1), np.float32)
    assert ops.conv2d(x, w, device="cpu")[0, 37] == 64
    w[37, 41] = 2
    assert ops.conv2d(x, w, device="cpu")[0, 37] == 65


def test_sessions_are_reused_and_few_are_kept(monkeypatch):
    opened, session = [], ops.Session
    monkeypatch.setattr(ops, "Session", lambda *a, **k: opened.append(1) or session(*a, **k))
    for size in (1001, 1002, 1001, 1002):
        ops.roll(np.zeros(size, bool), [1], device="numpy")
    assert len(opened) == 2
    for size in (*range(2000, 2020), 1001):
        ops.roll(np.zeros(size, bool), 1, device="numpy")
    assert len(opened) == 23


def test_a_new_shift_is_not_planned_again(monkeypatch):
    x = random_bits((3, 5, 7), "float16")
    ops.roll(x, (1, 1), (2, 0), "cpu")
    monkeypatch.setattr("im2cube.session.plan_model", None)
    for shifts in [(0, 0), (-8, 2), (3, 3)]:
        assert_same_bits(ops.roll(x, shifts, (2, 0), "cpu"), np.roll(x, shifts, (2, 0)))


def test_fed_shifts_may_be_any_int64():
    x, shifts = random_bits((3, 5, 7), "int8"), [-(2**63), 2**63 - 1]
    session = ops.Session(ops.models.fed_roll_model(x.shape, x.dtype, (0, 1)), "cpu")
    (rolled,) = session.run(None, {"x": x, "shifts": np.array(shifts)})
    assert_same_bits(rolled, np.roll(x, (shifts[0] % 3, shifts[1] % 5), (0, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.im2col(X, 256), "kernel_size must be from 1 to 255; got 256"),
        (lambda: ops.im2col(X, (1, 0)), r"kernel_size must be from 1 to 255; got \(1, 0\)"),
        (lambda: ops.im2col(X, (1, 1, 1)), "kernel_size must have 1 or 2 values"),
        (lambda: ops.im2col(X, 1.5), "kernel_size must be whole numbers; got 1.5"),
        (lambda: ops.im2col(X, 1, dilation=256), "dilation must be from 1 to 255; got 256"),
        (lambda: ops.im2col(X, 1, padding=-1), "padding must be from 0 to 255; got -1"),
        (lambda: ops.im2col(X, 1, padding="full"), "padding must be .*; got 'full'"),
        (lambda: ops.im2col(X, 1, stride=64), "stride must be from 1 to 63; got 64"),
        (lambda: ops.im2col(X, 6), "output size must be at least 1"),
        (lambda: ops.im2col(X, 255, padding=255), "too large"),
        (lambda: ops.im2col(X[0], (1, 3), padding=(0, 1)), r"3-D input is \[N, C, H\]"),
        (lambda: ops.im2col(X[0, 0], 1), r"got shape \[5, 5\]"),
        (lambda: ops.im2col(X.astype(np.int32), 1), "Im2col takes float16, .*; got int32"),
        (lambda: ops.roll(X, [1, 2]), "shifts must be 1 value when there are no dims"),
        (lambda: ops.roll(X, [1, 2], 0), "shifts and dims must have the same length"),
        (lambda: ops.roll(X, 1, -5), "dims must be from -4 to 3; got .*-5"),
        (lambda: ops.roll(np.float32(1), 1, 0), "dims must be empty for a 0-D input"),
        (lambda: ops.roll(np.zeros((1,) * 9, np.int8), 1), "rank from 0 to 8; got 9"),
        (lambda: ops.roll(np.zeros(2), 1), "got float64"),
        (lambda: ops.roll([[1], [1, 2]], 1), "regular shape"),
        (lambda: ops.edge(X.ravel()), "a rank of at least 2"),
        (lambda: ops.edge(X, device="gpu"), "device must be one of"),
        (lambda: ops.conv2d(X[0], W), r"x must be \[N, C, H, W\]"),
        (lambda: ops.conv2d(X, W[:, :1]), "w must have 2 input channels"),
        (lambda: ops.conv2d(X, W, groups=3), "groups must divide .*; got 3"),
        (lambda: ops.conv2d(X, W, np.zeros(3)), r"bias must have shape \[4\]; got \[3\]"),
        (lambda: ops.conv2d(X, W, stride=0), "stride must be from 1"),
        (lambda: ops.conv2d(X.astype(np.uint8), W), "got uint8"),
    ],
)
def test_a_bad_argument_is_refused_with_its_name_value_and_limit(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("kept", [["conv"], {"Conv"}, iter(["conv"]), "conv"])
def test_options_may_be_given_as_a_session_takes_them(kept):
    x, w = np.full((1, 1, 1, 1), 1e5, np.float32), np.ones((1, 1, 1, 1), np.float32)
    assert ops.conv2d(x, w, device="sim", keep_fp32=kept).item() == 1e5  # beyond fp16


def test_a_wrong_option_is_not_taken_for_a_cached_right_one():
    x = np.arange(4, dtype=np.float32)
    ops.roll(x, 1, device="cpu", buffers=2)
    with pytest.raises(InputError, match="buffers must be"):
        ops.roll(x, 1, device="cpu", buffers=2.0)
