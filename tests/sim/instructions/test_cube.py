import numpy as np
import pytest

from im2cube.common.arrays import BFLOAT16
from im2cube.sim import KernelFault
from tests.sim.snippets import Snippets, fractals, values

snippet = Snippets()

TYPES = {
    "half": (np.float16, "float"),
    "bfloat16_t": (BFLOAT16, "float"),
    "float": (np.float32, "float"),
    "int8_t": (np.int8, "int32_t"),
}
# x holds A, B and the bias, 8 KiB each. p is m, n, k, and how many more times to add A·B.
PRODUCT = """
    LoadData(L0A<{T}>(), Gm<{T}>(x), LoadData2DParams(0, 16, 1, 0, 0, false, 0));
    LoadData(L0B<{T}>(), Gm<{T}>(x), LoadData2DParams(16, 16, 1, 0, 0, false, 0));
    DataCopy(L1<{C}>(), Gm<{C}>(x + 16384), 256); DRAIN;
    DataCopy(Bt<{C}>(64), L1<{C}>(), 64); DRAIN;
    MmadParams params(p[0], p[1], p[2], 0, false, false);
    Mmad(L0C<{C}>(), L0A<{T}>(), L0B<{T}>(), Bt<{C}>(64), params); DRAIN;
    for (int i = 0; i < p[3]; ++i) {{
        Mmad(L0C<{C}>(), L0A<{T}>(), L0B<{T}>(), params); DRAIN;
    }}
    FixpipeParamsV220 out(p[1], p[0], (p[0] + 15) / 16 * 16, p[1], false);
"""
MMAD = {
    name: snippet(
        "cube", PRODUCT.format(T=name, C=wide) + f"Fixpipe(Gm<{wide}>(y), L0C<{wide}>(), out);"
    )
    for name, (_, wide) in TYPES.items()
}


def operands(a, b, bias):
    left = a if len(a) == 1 else fractals(a)
    data = np.zeros((3, 8192), np.uint8)
    for row, part in zip(data, (left, fractals(b.T).swapaxes(0, 1), bias), strict=True):
        row[: part.nbytes] = part.ravel().view(np.uint8)
    return data


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    ("m", "n", "k", "more"), [(16, 16, 32, 0), (30, 40, 37, 2), (1, 32, 50, 1)]
)
def test_mmad(name, m, n, k, more):
    dtype, wide = TYPES[name][0], np.int32 if name == "int8_t" else np.float32
    a, b, bias = values((m, k), dtype, 1), values((k, n), dtype, 2), values(n, wide, 3)
    result = np.zeros((m, n), wide)
    MMAD[name](operands(a, b, bias), result, p=[m, n, k, more])
    np.testing.assert_array_equal(result, (1 + more) * a.astype(int) @ b.astype(int) + bias)


def test_integer_sums_are_exact_and_saturate():
    a, b = np.full((2, 32), -128, np.int8), np.int8([[-128, 127, 127]] * 32)
    result, bias = np.zeros((2, 3), np.int32), np.int32([2**31 - 9, 9 - 2**31, 2**30 + 1])
    MMAD["int8_t"](operands(a, b, bias), result, p=[2, 3, 32, 0])
    assert result[0].tolist() == [2**31 - 1, -(2**31), 2**30 + 1 - 32 * 128 * 127]


def test_mmad_sums_in_fp32():
    a, b = np.ones((2, 3), np.float16), np.float16([[2048], [1], [2**-10]])
    result = np.zeros((2, 1), np.float32)
    MMAD["half"](operands(a, b, np.zeros(1, np.float32)), result, p=[2, 1, 3, 0])
    assert result.tolist() == [[2049 + 2**-10]] * 2


def fixpipe(dst, setup, layout="CFG_NZ"):
    return snippet(
        "cube",
        PRODUCT.format(T="float", C="float")
        + f"{setup}; Fixpipe<{dst}, float, {layout}>(Gm<{dst}>(y), L0C<float>(), out);",
    )


def through(kernel, c, result):
    """Put a matrix of up to 32 columns in L0C, and run the kernel's Fixpipe on it."""
    m, n = c.shape
    kernel(
        operands(c, np.eye(n, dtype=np.float32), np.zeros(n, np.float32)), result, p=[m, n, n, 0]
    )
    return result


NZ = fixpipe("half", "out.quantPre = F322F16; out.dstStride = 25; out.reluEn = true")
NZ_WIDE = fixpipe("float", "out.dstStride = 40")
SPLIT = fixpipe("float", "out.isChannelSplit = true; out.nSize = 24; out.dstStride = 20")
BATCHED = fixpipe(
    "float",
    "out.nSize = out.dstStride = 16; out.ndNum = 2; out.srcNdStride = 2; out.dstNdStride = 400",
    "CFG_ROW_MAJOR",
)
ROUNDED = {
    np.dtype(np.float16): fixpipe("half", "out.quantPre = F322F16", "CFG_ROW_MAJOR"),
    BFLOAT16: fixpipe("bfloat16_t", "out.quantPre = F322BF16", "CFG_ROW_MAJOR"),
}
ADDING = fixpipe("float", "SetAtomicAdd<float>()", "CFG_ROW_MAJOR")
C = values((20, 32), np.float32)


def test_fixpipe_keeps_groups_of_16_columns_and_skips_the_stride():
    result = through(NZ, C, np.full((2, 25, 16), 99, np.float16))
    np.testing.assert_array_equal(np.hstack(result[:, :20]), np.maximum(C, 0))
    assert (result[:, 20:] == 99).all()


SATURATING = fixpipe(
    "half", "out.quantPre = F322F16; AscendCUtils::SetOverflow(0)", "CFG_ROW_MAJOR"
)


def test_fixpipe_saturates_only_when_told_to():
    c = np.zeros((16, 16), np.float32)
    c[0, :4], c[1, 0] = (1e5, -1e5, 65519, 3), np.nan
    result = through(SATURATING, c, np.ones((16, 16), np.float16))
    assert result[0, :4].tolist() == [65504, -65504, 65504, 3] and not result[1].any()
    result = through(ROUNDED[np.dtype(np.float16)], c, result)
    assert result[0, :4].tolist() == [np.inf, -np.inf, 65504, 3] and np.isnan(result[1]).all()


def test_fixpipe_groups_fp32_by_16_unless_split():
    wide = through(NZ_WIDE, C, np.zeros((2, 20, 16), np.float32))
    split = through(SPLIT, C, np.zeros((3, 20, 8), np.float32))
    np.testing.assert_array_equal(np.hstack(wide), C)
    np.testing.assert_array_equal(np.hstack(split), C[:, :24])


COPIED = snippet(
    "cube",
    PRODUCT.format(T="float", C="float")
    + """DataCopyCO12DstParams copy;
    copy.nSize = 24; copy.mSize = 20; copy.srcStride = 32; copy.dstStride = 25;
    copy.reluPre = 1; copy.channelSplit = true;
    DataCopy(Gm<float>(y), L0C<float>(), copy);""",
)


def test_a_copy_out_of_l0c_is_a_fixpipe():
    result = through(COPIED, C, np.full((3, 25, 8), 99, np.float32))
    np.testing.assert_array_equal(np.hstack(result[:, :20]), np.maximum(C[:, :24], 0))
    assert (result[:, 20:] == 99).all()


def test_fixpipe_stores_several_matrices():
    result = through(BATCHED, C, np.zeros((2, 25, 16), np.float32))
    np.testing.assert_array_equal(np.hstack(result[:, :20]), C)


@pytest.mark.parametrize(("dtype", "even"), [(np.dtype(np.float16), 2048), (BFLOAT16, 256)])
def test_fixpipe_rounds_ties_to_even(dtype, even):
    result = through(
        ROUNDED[dtype], even + np.float32([[1, 3], [1.5, 0.5]]), np.zeros((2, 2), dtype)
    )
    assert (result.astype(int) - even).tolist() == [[0, 4], [2, 0]]


def test_fixpipe_adds_atomically():
    np.testing.assert_array_equal(through(ADDING, C, np.ones_like(C)), C + 1)


EXCESS = fixpipe("float", "out.mSize = 4", "CFG_ROW_MAJOR")


def test_rows_past_m_are_undefined():
    with pytest.raises(KernelFault, match="depends on undefined memory"):
        through(EXCESS, C[:2], np.zeros((4, 32), np.float32))


HALF_BIAS = snippet(
    "cube",
    """DataCopy(L1(), Gm(x), 32);
    Fill(L0A(), InitConstValueParams<half>(1, 1, 0, 2));
    Fill(L0B(), InitConstValueParams<half>(2, 1, 0, 3)); DRAIN;
    DataCopy(Bt<float>(), L1(), DataCopyParams(1, 1, 0, 0)); DRAIN;
    Mmad(L0C<float>(), L0A(), L0B(), MmadParams(16, 32, 16, 0, true, false)); DRAIN;
    Fixpipe<half, float, CFG_NZ>(L1(1024), L0C<float>(), {32, 16, 16, 16, false, F322F16}); DRAIN;
    DataCopy(Gm(y), L1(1024), 512);""",
)


def test_fills_a_widened_bias_and_a_store_to_l1():
    bias, result = values(32), np.zeros((2, 16, 16), np.float16)
    HALF_BIAS(bias, result)
    np.testing.assert_array_equal(np.hstack(result), np.tile(2 * 3 * 16 + bias, (16, 1)))


# x is a 16 by 64 A, y two fractals of B, and then theirs of indices. Only the second is loaded.
SPARSE = snippet(
    "cube",
    """LoadData(L0A<int8_t>(), Gm<int8_t>(x), LoadData2DParams(0, 2, 1, 0, 0, false, 0));
    DataCopy(L1<int8_t>(), Gm<int8_t>(y), 1280); DRAIN;
    LoadData2DParams second; second.startIndex = second.repeatTimes = 1;
    LoadDataWithSparse(L0B<int8_t>(512), L1<int8_t>(), L1<uint8_t>(1024), second); DRAIN;
    MmadWithSparse(L0C<int32_t>(), L0A<int8_t>(), L0B<int8_t>(512), {16, 16, 64, 0, false, true});
    DRAIN; Fixpipe(Gm<int32_t>(z), L0C<int32_t>(), FixpipeParamsV220(16, 16, 16, 16, false));""",
)


def test_sparse_indices_choose_two_of_every_four_columns_of_a():
    a = fractals(np.tile(np.arange(64, dtype=np.int8), (16, 1)))
    b, indices = np.zeros((2, 16, 32), np.uint8), np.zeros((2, 16, 8), np.uint8)
    # The manual's table. A byte's high four bits are for columns 60 to 63, and B is 1 and 100.
    pairs = {(2, 2): 6362, (1, 2): 6361, (0, 2): 6360, (1, 1): 6261, (0, 1): 6260, (0, 0): 6160}
    b[1, :6, 30:] = 1, 100
    indices[1, :6, 7] = [first << 4 | second << 6 for first, second in pairs]
    result = np.zeros((16, 16), np.int32)
    SPARSE(a, np.append(b, indices), result)
    np.testing.assert_array_equal(result, [[*pairs.values(), *[0] * 10]] * 16)
    with pytest.raises(KernelFault, match="index must be 0, 1 or 2"):
        SPARSE(a, np.append(b, indices | 3), result)
