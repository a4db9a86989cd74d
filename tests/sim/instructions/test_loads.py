"""Load2D and Load3D. No instruction reads L0A or L0B out, so these tests look into the machine."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from im2cube.a2.target.chips import CHIPS
from im2cube.sim import NotSimulated
from im2cube.sim.execution import Machine, TraceRunner
from im2cube.sim.instructions.base import Memory
from tests.sim.snippets import Snippets, fractals

snippet = Snippets()
TYPES = {"half": np.float16, "float": np.float32, "int8_t": np.int8}
L1_BYTES = 1 << 16
FILL_L1 = f"DataCopy(L1<uint8_t>(), Gm<uint8_t>(x), {L1_BYTES}); DRAIN;"


def loaded(kernel, data, memory, p):
    """What one of the first Cube core's memories holds after the kernel has run on `data`."""
    arguments = np.array([*p, *[0] * (128 - len(p))], np.int32), np.zeros(L1_BYTES, np.uint8)
    trace = snippet.file.record(kernel.name, 1, *arguments, None, None)
    start = trace.streams[0].gm[0]
    arena = np.zeros(start + L1_BYTES, np.uint8)
    arena[start : start + data.nbytes] = data.ravel().view(np.uint8)
    machine = Machine(CHIPS["Ascend910B2"], arena)
    machine.memories[memory][0] = 0
    TraceRunner(trace, machine).run()
    return machine.memories[memory][0].view(data.dtype)


def numbered(shape, dtype):
    return (
        (np.arange(np.prod(shape)) % (120 if dtype == np.int8 else 2000) + 1)
        .reshape(shape)
        .astype(dtype)
    )


LOAD_2D = snippet(
    "cube",
    FILL_L1 + "LoadData(L0A(), L1(), LoadData2DParams(p[0], p[1], p[2], 0, p[3], p[4], p[5]));",
)
LOAD_2D_FROM_GM = snippet(
    "cube", "LoadData(L0B(), Gm(x), LoadData2DParams(1, 2, 2, 0, 0, false, 0));"
)


@pytest.mark.parametrize("transpose", [0, 1])
@pytest.mark.parametrize(("descending", "sources"), [(0, [5, 7, 9]), (1, [5, 3, 1])])
def test_load_2d_steps_through_fractals(transpose, descending, sources):
    data = numbered((10, 16, 16), np.float16)
    result = loaded(LOAD_2D, data, Memory.L0A, [5, 3, 2, 1, transpose, descending])
    expected = data[sources].swapaxes(1, 2) if transpose else data[sources]
    np.testing.assert_array_equal(result.reshape(-1, 16, 16)[[0, 2, 4]], expected)


def test_load_2d_reads_global_memory():
    data = numbered((4, 256), np.float16)
    result = loaded(LOAD_2D_FROM_GM, data, Memory.L0B, [])
    np.testing.assert_array_equal(result[:512], data[[1, 3]].ravel())


SQUARES = {
    name: snippet(
        "cube", FILL_L1 + f"LoadDataWithTranspose(L0B<{name}>(), L1<{name}>(), {{1, 1, 1, 0, 0}});"
    )
    for name in TYPES
}


@pytest.mark.parametrize(("name", "side"), [("half", 16), ("float", 16), ("int8_t", 32)])
def test_load_with_transpose_turns_a_square(name, side):
    square = numbered((side, side), TYPES[name])
    data = np.stack([np.zeros_like(fractals(square)), fractals(square)])
    result = loaded(SQUARES[name], data, Memory.L0B, [])
    np.testing.assert_array_equal(result[: side * side], fractals(square.T).ravel())


FIELDS = dict(  # noqa: C408
    left=0, right=0, top=0, bottom=0, h=0, w=0, channels=16, k=0, m=0, k_start=0, m_start=0,
    stride_w=1, stride_h=1, filter_w=1, filter_h=1, dilation_w=1, dilation_h=1, transpose=0, pad=0,
)  # fmt: skip
LOAD_3D = {
    (name, target): snippet(
        "cube",
        f"""{FILL_L1}
        const uint8_t pads[] = {{uint8_t(p[0]), uint8_t(p[1]), uint8_t(p[2]), uint8_t(p[3])}};
        LoadData3DParamsV2<{name}> params(pads, p[4], p[5], p[6], p[7], p[8], p[9], p[10],
            p[11], p[12], p[13], p[14], p[15], p[16], p[17], false, p[18]);
        LoadData({target.name}<{name}>(), L1<{name}>(), params);""",
    )
    for name in TYPES
    for target in (Memory.L0A, Memory.L0B)
}


def load_3d(image, name="half", target=Memory.L0A, **fields):
    c1, h, w, c0 = image.shape
    p = FIELDS | {"h": h, "w": w, "channels": c1 * c0} | fields
    return loaded(LOAD_3D[name, target], image, target, list(p.values()))


def window_matrix(image, **fields):
    """The vendor's description, one element at a time."""
    f, (c1, height, width, _) = FIELDS | fields, image.shape
    tops = range(
        -f["top"], height + f["bottom"] - (f["filter_h"] - 1) * f["dilation_h"], f["stride_h"]
    )
    lefts = range(
        -f["left"], width + f["right"] - (f["filter_w"] - 1) * f["dilation_w"], f["stride_w"]
    )
    rows = []
    for top, left in itertools.product(tops, lefts):
        rows.append([])
        for plane, kh, kw in np.ndindex(c1, f["filter_h"], f["filter_w"]):
            h, w = top + kh * f["dilation_h"], left + kw * f["dilation_w"]
            inside = 0 <= h < height and 0 <= w < width
            rows[-1].extend(image[plane, h, w] if inside else [f["pad"]] * image.shape[3])
    return np.array(rows, image.dtype)


def matrix_in_l0a(result, rows, columns):
    c0 = 32 // result.itemsize
    m1, k1 = -(-rows // 16), -(-columns // c0)
    return result[: m1 * k1 * 16 * c0].reshape(m1, k1, 16, c0).swapaxes(1, 2).reshape(m1 * 16, -1)


def test_load_3d_by_hand():
    image = np.repeat(np.float16([[1, 2, 3], [4, 5, 6]]), 16).reshape(1, 2, 3, 16)
    result = load_3d(image, m=6, k=64, filter_h=2, filter_w=2, left=1, bottom=1, pad=-1)
    expected = [
        [-1, 1, -1, 4],
        [1, 2, 4, 5],
        [2, 3, 5, 6],
        [-1, 4, -1, -1],
        [4, 5, -1, -1],
        [5, 6, -1, -1],
    ]
    np.testing.assert_array_equal(matrix_in_l0a(result, 6, 64)[:6], np.repeat(expected, 16, axis=1))


def test_load_3d_leaves_the_rest_of_a_fractal_undefined():
    image = numbered((1, 4, 5, 4), np.float16)
    matrix = matrix_in_l0a(load_3d(image, m=16, k=48, filter_h=3, filter_w=3), 16, 48)
    np.testing.assert_array_equal(matrix[:6, :36], window_matrix(image, filter_h=3, filter_w=3))
    assert np.isnan(matrix[6:]).all()
    assert np.isnan(matrix[:, 36:]).all()


@settings(max_examples=120)
@given(st.data(), st.sampled_from(list(TYPES)), st.booleans())
def test_load_3d_takes_any_part_of_any_window(data, name, four_channels):
    def draw(low, high):
        return data.draw(st.integers(low, high))

    c0 = 32 // np.dtype(TYPES[name]).itemsize
    planes, depth = (1, 4) if four_channels else (draw(1, 3), c0)
    image = numbered((planes, draw(1, 9), draw(1, 9), depth), TYPES[name])
    fields = {side: draw(0, 3) for side in ("left", "right", "top", "bottom")} | {
        "pad": draw(-2, 0)
    }
    for axis in "hw":
        fields |= {f"{field}_{axis}": draw(1, 3) for field in ("filter", "stride", "dilation")}
    whole = window_matrix(image, **fields)
    assume(whole.size)
    m_start, k_start = draw(0, len(whole) - 1), draw(0, (whole.shape[1] - 1) // c0) * c0
    part = whole[m_start : m_start + 16 * draw(1, 4), k_start : k_start + c0 * draw(1, 12)]
    m, k = part.shape
    result = load_3d(image, name, m=m, k=k, m_start=m_start, k_start=k_start, **fields)
    np.testing.assert_array_equal(matrix_in_l0a(result, m, k)[:m, :k], part)


@pytest.mark.parametrize("name", ["half", "float"])
def test_load_3d_transposes(name):
    image = numbered((2, 5, 9, 32 // np.dtype(TYPES[name]).itemsize), TYPES[name])
    window = {"filter_h": 2, "filter_w": 2}
    turned = window_matrix(image, **window).T
    k, m = turned.shape
    in_a = load_3d(image, name, m=m, k=k, transpose=1, **window)
    in_b = load_3d(image, name, Memory.L0B, m=m, k=k, **window)
    np.testing.assert_array_equal(in_a[: turned.size], fractals(turned).ravel())
    np.testing.assert_array_equal(in_b[: turned.size], fractals(turned).swapaxes(0, 1).ravel())


def test_load_3d_pads_transposed_32_bit_data_to_whole_fractals():
    image = numbered((3, 1, 16, 8), np.float32)
    result = load_3d(image, "float", Memory.L0B, m=16, k=24)[: 16 * 32].reshape(2, 32, 8)
    np.testing.assert_array_equal(np.hstack(result[:, :24]), window_matrix(image).T)
    assert np.isnan(result[:, 24:]).all()


KEPT_REGISTERS = snippet(
    "cube",
    f"""{FILL_L1}
    static constexpr IsResetLoad3dConfig keep = {{false, false}};
    const uint8_t pads[] = {{0, 1, 0, 0}};
    SetFmatrix(1, 1, pads, FmatrixMode::FMATRIX_LEFT);
    SetLoadDataPaddingValue(half(7));
    LoadData3DParamsV2<half> params;
    params.l1H = params.l1W = 9;
    params.channelSize = params.kExtension = 16;
    params.mExtension = 2;
    LoadData<half, keep>(L0A(), L1(), params);""",
)


def test_load_3d_can_keep_its_registers():
    result = loaded(KEPT_REGISTERS, np.full(16, 3, np.float16), Memory.L0A, [])
    assert result[:32].tolist() == [3] * 16 + [7] * 16


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"stride_w": 64}, "stride_w must be from 1 to 63"),
        ({"k_start": 8}, "k_start must be a multiple of 16"),
        ({"m": 20}, "m_extension must be a multiple of 16"),
        ({"k": 8, "channels": 32}, "k_extension must be a multiple of 16"),
        ({"m_start": 60, "m": 32}, "m runs from 60 to 92"),
        ({"k": 32}, "k runs from 0 to 32"),
        ({"channels": 12}, "channels must be"),
        ({"filter_h": 9}, "larger than the padded image"),
        ({"h": 256, "w": 128, "m_start": 32000}, "of L1, which holds"),
    ],
)
def test_load_3d_limits(fields, words):
    p = FIELDS | {"h": 8, "w": 8, "m": 16, "k": 16} | fields
    LOAD_3D["half", Memory.L0A].fails(words, p=list(p.values()))


def test_load_3d_of_a_block_and_a_half_is_not_simulated():
    p = FIELDS | {"h": 8, "w": 8, "m": 16, "k": 16, "channels": 24}
    with pytest.raises(NotSimulated, match="plus 8 channels"):
        LOAD_3D["half", Memory.L0A](p=list(p.values()))


# An image of 16 pixels and p[2] channels, from byte p[1] on.
RING = snippet(
    "cube",
    f"""{FILL_L1} const uint8_t pads[4] = {{}}; SetFmatrix(1, 16, pads, FmatrixMode::FMATRIX_LEFT);
    LoadData3DParamsV2Pro params; params.channelSize = p[2]; params.extConfig = 16 << 16 | p[2];
    SetLoadDataBoundary(p[0]); LoadData(L0A(), L1(p[1]), params);""",
)


def test_load_3d_goes_on_from_the_start_of_l1_at_the_boundary():
    pixels = np.repeat(np.arange(128, dtype=np.float16), 16)
    straight, wrapped = (loaded(RING, pixels, Memory.L0A, [b, 44 * 32, 32]) for b in (0, 48 * 32))
    np.testing.assert_array_equal(straight[:512:16], range(44, 76))
    np.testing.assert_array_equal(wrapped[:512:16], [44, 45, 46, 47, *range(28)])


def test_a_boundary_has_limits():
    RING.fails("boundary must be from 1024", p=[992, 0, 32])
    RING.fails("must start below the boundary", p=[1024, 1024, 32])
    RING.fails("passes the boundary twice", p=[1024, 32, 64])
