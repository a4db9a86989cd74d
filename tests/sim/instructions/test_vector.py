"""Each kernel loads an image of UB from x, makes its calls, and stores the image back."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from im2cube.common.arrays import BFLOAT16
from im2cube.sim import KernelFault
from tests.sim.snippets import Snippets, values

snippet = Snippets()
PART = 8192  # bytes of each of the image's parts: the target d, and the sources a and b
TYPES = {
    "half": np.float16,
    "bfloat16_t": BFLOAT16,
    "float": np.float32,
    "int8_t": np.int8,
    "uint8_t": np.uint8,
    "int16_t": np.int16,
    "uint16_t": np.uint16,
    "int32_t": np.int32,
    "int64_t": np.int64,
}


def vector(calls, source="half", target=None):
    """A function from the first values of a, b and d to all of d."""
    target = target or source
    kernel = snippet(
        "vector",
        f"""using T = {source};
        auto d = Ub<{target}>(0); auto a = Ub<T>({PART}, {PART} / sizeof(T)), b = Ub<T>({2 * PART});
        DataCopy(Ub<uint8_t>(), Gm<uint8_t>(x), {3 * PART}); DRAIN;
        {calls}; DRAIN;
        DataCopy(Gm<uint8_t>(x), Ub<uint8_t>(), {PART});""",
    )

    def run(a=(), b=(), d=(), p=()):
        image = np.zeros((3, PART), np.uint8)
        for part, data, name in zip(image, (d, a, b), (target, source, source), strict=True):
            data = np.ravel(data if isinstance(data, np.ndarray) else np.array(data, TYPES[name]))
            part[: data.nbytes] = data.view(np.uint8)
        kernel(image, p=p)
        return image[0].view(TYPES[target])

    return run


A, B = [4, -1, 0.25], [2, 8, -0.5]
INTEGERS = [12, -7, 1]
ARITHMETIC = [
    (call, vector(call, name), a, expected)
    for name, a, cases in [
        *(
            (name, A, [
                ("Add(d, a, b, 3)", [6, 7, -0.25]),
                ("Sub(d, a, b, 3)", [2, -9, 0.75]),
                ("Mul(d, a, b, 3)", [8, -8, -0.125]),
                ("Div(d, a, b, 3)", [2, -0.125, -0.5]),
                ("Max(d, a, b, 3)", [4, 8, 0.25]),
                ("Min(d, a, b, 3)", [2, -1, -0.5]),
                ("Adds(d, a, T(1.5), 3)", [5.5, 0.5, 1.75]),
                ("Muls(d, a, T(-2), 3)", [-8, 2, -0.5]),
                ("Maxs(d, a, T(0.5), 3)", [4, 0.5, 0.5]),
                ("Mins(d, a, T(0.5), 3)", [0.5, -1, 0.25]),
                ("Relu(d, a, 3)", [4, 0, 0.25]),
                ("LeakyRelu(d, a, T(0.125), 3)", [4, -0.125, 0.25]),
                ("Abs(d, a, 3)", [4, 1, 0.25]),
                ("Exp(d, a, 3)", [math.exp(value) for value in A]),
                ("Ln(d, a, 3)", [math.log(4), math.nan, math.log(0.25)]),
                ("Sqrt(d, a, 3)", [2, math.nan, 0.5]),
                ("Reciprocal(d, a, 3)", [0.25, -1, 4]),
                ("MulAddDst(d, a, b, 3)", [18, 2, 9.875]),
                ("Axpy(d, a, T(3), 3)", [22, 7, 10.75]),
                ("Duplicate(d, T(-0.1), 3)", [-0.1] * 3),
            ])
            for name in ("half", "float")
        ),
        ("int16_t", INTEGERS, [
            ("And(d, a, b, 3)", [0, 8, 0]),
            ("Or(d, a, b, 3)", [14, -7, 1]),
            ("Not(d, a, 3)", [-13, 6, -2]),
            ("ShiftLeft(d, a, T(2), 3)", [48, -28, 4]),
            ("ShiftRight(d, a, T(1), 3)", [6, -4, 0]),
        ]),
        ("uint16_t", [0x8000, 3, 1], [("ShiftRight(d, a, T(1), 3)", [0x4000, 1, 0])]),
        ("int32_t", INTEGERS, [("Adds(d, a, -5, 3)", [7, -12, -4])]),
    ]
    for call, expected in cases
]  # fmt: skip


@pytest.mark.parametrize(
    ("run", "a", "expected"), [pytest.param(*c[1:], id=c[0]) for c in ARITHMETIC]
)
def test_arithmetic(run, a, expected):
    result = run(a, [2, 8, 0] if len({type(value) for value in a}) == 1 else B, [10] * 4)
    expected = np.array([*expected, 10], result.dtype)
    np.testing.assert_allclose(result[:4], expected, rtol=2e-7)


ADD = vector("Add(d, a, b, p[0])")
WIDE_SUM = vector("MulAddDst(d, a, b, 100)", "half", "float")


def test_fp16_rounds_at_each_instruction():
    assert ADD([2048, 2050, 65504], [1, 1, 16], p=[3])[:3].tolist() == [2048, 2052, math.inf]


def test_fp16_products_can_add_into_fp32():
    assert WIDE_SUM([3] * 101, [1025] * 101, [0.5] * 101)[98:101].tolist() == [3075.5, 3075.5, 0.5]


STRIDED = vector(
    """uint64_t bits[2];
    __builtin_memcpy(bits, p + 8, sizeof bits);
    const BinaryRepeatParams strides(p[0], p[1], p[2], p[3], p[4], p[5]);
    if (p[7] == 0) {
        Sub(d, a, b, bits, p[6], strides);
    } else if (p[6]) {
        Sub(d, a, b, p[7], p[6], strides);
    } else {
        SetMaskCount();
        SetVectorMask<T, MaskMode::COUNTER>(p[7]);
        Sub<T, false>(d, a, b, MASK_PLACEHOLDER, 1, strides);
    }"""
)


@settings(max_examples=80)
@given(
    st.tuples(st.integers(1, 3), st.integers(0, 3), st.integers(0, 3)),
    st.tuples(st.integers(24, 30), st.integers(0, 30), st.integers(0, 30)),
    st.one_of(
        st.tuples(st.integers(1, 4), st.integers(1, 128), st.just(0)),
        st.tuples(st.just(0), st.integers(1, 500), st.just(0)),
        st.tuples(st.integers(1, 4), st.just(0), st.integers(0, 2**128 - 1)),
        st.tuples(st.just(2), st.just(0), st.sampled_from([int("5" * 32, 16), int("1c" * 16, 16)])),
    ),
)
def test_strides_and_masks(block_strides, repeat_strides, form):
    repeats, count, bits = form
    d, a, b = (values(PART // 2, seed=seed) for seed in range(3))
    expected = d.copy()
    for repeat, lane in np.ndindex(repeats or 4, 128):
        if bits >> lane & 1 or lane + (0 if repeats else 128 * repeat) < count:
            i, j, k = (
                16 * (repeat * between + lane // 16 * within) + lane % 16
                for within, between in zip(block_strides, repeat_strides, strict=True)
            )
            expected[i] = a[j] - b[k]
    words = np.frombuffer(bits.to_bytes(16, "little"), np.int32)
    p = [*block_strides, *repeat_strides, repeats, count, *words]
    np.testing.assert_array_equal(STRIDED(a, b, d, p), expected)


ACCUMULATE = vector("Add(d, a, d, 64, 5, {1, 1, 1, 0, 8, 0})", "float")
COPY = vector("Copy(d, a, 128, 2, {1, 0, 8, 1})", "bfloat16_t")
STRIDED_CAST = vector("Cast(d, a, RoundMode::CAST_NONE, 40, 2, {2, 1, 16, 4})", "half", "float")


def test_repeats_accumulate_into_the_second_source():
    a = values((5, 64), np.float32)
    np.testing.assert_array_equal(ACCUMULATE(a, d=[1] * 64)[:64], a.sum(axis=0) + 1)


def test_a_block_stride_of_0_broadcasts():
    a = values((2, 16), BFLOAT16)
    np.testing.assert_array_equal(COPY(a)[:256].reshape(16, 16), np.repeat(a, 8, axis=0))


def test_the_wider_type_sets_the_lanes_of_a_cast():
    a = values((2, 64))
    result = STRIDED_CAST(a)[:256].reshape(2, 8, 2, 8)
    np.testing.assert_array_equal(result[:, :5, 0].reshape(2, 40), a[:, :40])
    assert not result[:, 5:].any()
    assert not result[:, :, 1].any()


CASTS = {
    types: vector("Cast(d, a, RoundMode(p[0]), 4)", *types)
    for types in [("float", name) for name in ("half", "bfloat16_t", "float", "int32_t", "int64_t")]
    + [("half", "int8_t"), ("uint8_t", "half"), ("bfloat16_t", "float"), ("int64_t", "int32_t")]
}
RINT, FLOOR, CEIL, ROUND, TRUNC, ODD = range(1, 7)
HALVES = [0.5, 1.5, -2.5, -0.25]
ROUNDED = {
    RINT: [0, 2, -2, 0],
    FLOOR: [0, 1, -3, -1],
    CEIL: [1, 2, -2, 0],
    ROUND: [1, 2, -3, 0],
    TRUNC: [0, 1, -2, 0],
}


@pytest.mark.parametrize("mode", ROUNDED)
def test_cast_modes(mode):
    for target in ("float", "int32_t", "int64_t"):
        assert CASTS["float", target](HALVES, p=[mode])[:4].tolist() == ROUNDED[mode]
    for target, units_from in (("half", 1024), ("bfloat16_t", 128)):
        base = np.copysign(units_from, HALVES)
        result = CASTS["float", target]((base + HALVES).tolist(), p=[mode])[:4]
        assert (result.astype(float) - base).tolist() == ROUNDED[mode]


@pytest.mark.parametrize(
    ("types", "mode", "a", "expected"),
    [
        (("float", "half"), ODD, [1024.5, 1025.5, 1026, -1026.25], [1025, 1025, 1026, -1027]),
        (("float", "half"), 0, [1e5, -1e5, 2**-25, 1.5 * 2**-24], [math.inf, -math.inf, 0, 2**-23]),
        (("float", "int32_t"), RINT, [3e9, -3e9, math.nan, 7], [2**31 - 1, -(2**31), 0, 7]),
        (("half", "int8_t"), 0, [300, -300, 2.5, -1], [127, -128, 2, -1]),
        (("uint8_t", "half"), 0, [0, 1, 128, 255], [0, 1, 128, 255]),
        (("bfloat16_t", "float"), 0, [2.0**100, -1.5, 0, 3], [2.0**100, -1.5, 0, 3]),
        (("int64_t", "int32_t"), 0, [2**40, -(2**40), 5, -5], [2**31 - 1, -(2**31), 5, -5]),
    ],
)
def test_cast_edges(types, mode, a, expected):
    assert CASTS[types](a, p=[mode])[:4].tolist() == expected


SCALARS = {
    name: vector(
        "float value; __builtin_memcpy(&value, p, 4); Duplicate(d, T(float(T(value))), 1)", name
    )
    for name in ("half", "bfloat16_t")
}


@pytest.mark.parametrize("name", SCALARS)
@pytest.mark.parametrize(
    "value", [0, -0.0, 0.1, 2049, 2051, 257, 2047.9, 65519, 65520, 3e-8, 6.1e-5, -math.inf]
)
def test_scalars_round_as_tensors_do(name, value):
    with np.errstate(over="ignore"):
        expected = np.float32([value]).astype(TYPES[name])
    assert SCALARS[name](p=np.float32([value]).view(np.int32))[:1].tobytes() == expected.tobytes()


BRCB = vector("Brcb(d, a, 2, {2, 16})", "float")
GATHER = vector("Gather(d, a, b.ReinterpretCast<uint32_t>(), 4, 200)")
GATHER_REPEATS = vector("Gather(d, a, b.ReinterpretCast<uint32_t>(), 0, 3, 2, 1)", "float")
GATHER_MASK = vector(
    """uint64_t kept;
    GatherMask(d, a, p[0], p[1], p[1], {1, 2, 8, 0}, kept); DRAIN;
    Duplicate(d[512], T(kept), 1)""",
    "float",
)


def test_brcb_fills_a_block_with_each_element():
    result = BRCB(list(range(1, 17)))[:256].reshape(16, 2, 8)
    assert result[:, 0].tolist() == [[value] * 8 for value in range(1, 17)]
    assert not result[:, 1].any()


def test_gather_takes_byte_offsets():
    a, index = values(300), np.random.default_rng(0).integers(0, 298, 200, np.uint32)
    np.testing.assert_array_equal(GATHER(a, 2 * index)[:200], a[index + 2])
    result = GATHER_REPEATS(a.astype(np.float32), 4 * index)[:16].reshape(2, 8)
    np.testing.assert_array_equal(result[:, :3], a[index[:128].reshape(2, 64)[:, :3]])


def test_gather_refuses_an_offset_outside_its_source():
    with pytest.raises(KernelFault, match=r"Gather at kernel\d+:4: an offset"):
        GATHER([0], np.uint32([PART]))


@pytest.mark.parametrize("count", [0, 10])
@pytest.mark.parametrize(
    ("pattern", "first", "step"),
    [(1, 0, 2), (2, 1, 2), (3, 0, 4), (4, 1, 4), (5, 2, 4), (6, 3, 4), (7, 0, 1)],
)
def test_gather_mask_patterns(pattern, first, step, count):
    a = np.arange(128, dtype=np.float32).reshape(2, 64)
    expected, result = a[:, first : count or 64 : step].ravel(), GATHER_MASK(a, p=[pattern, count])
    assert result[512] == len(expected)
    np.testing.assert_array_equal(result[: len(expected)], expected)


WHOLE_SUM = vector("WholeReduceSum(d[1], a, p[0], 3, 2, 1, 8)")
WHOLE_MAX = vector("WholeReduceMax(d, a, 50, 2, 1, 1, 8, ReduceOrder(p[0]))", "float")
BLOCK_SUM = vector("BlockReduceSum(d, a, 2, 20, 1, 1, 8)", "float")
BLOCK_MAX = vector("BlockReduceMax(d, a, 1, 128, 1, 2, 8)")


def test_whole_sums_are_binary_trees():
    a = values((3, 128))
    np.testing.assert_array_equal(WHOLE_SUM(a, p=[100])[1:7:2], a[:, :100].sum(axis=1))
    assert WHOLE_SUM([2048, 0, 1, 1], p=[4])[1] == 2050
    assert WHOLE_SUM([2048, 1, 0, 1], p=[4])[1] == 2048


def test_whole_maxima_give_their_first_index():
    a = np.full((2, 64), -5, np.float32)
    a[0, [7, 9]], a[1, [3, 60]] = -1, [2, 9]
    value_index, index_value, value, index = (WHOLE_MAX(a, p=[order]) for order in range(4))
    for maxima in (value_index[0:4:2], index_value[1:4:2], value[:2]):
        assert maxima.tolist() == [-1, 2]
    for places in (value_index[1:4:2], index_value[0:4:2], index[:2]):
        assert places.view(np.uint32).tolist() == [7, 3]


def test_block_reductions_skip_blocks_that_are_masked_off():
    sums = BLOCK_SUM([1] * 128, d=[-1] * 16)[:16].reshape(2, 8)
    assert sums.tolist() == [[8, 8, 4, -1, -1, -1, -1, -1]] * 2
    a = values((16, 16))
    np.testing.assert_array_equal(BLOCK_MAX(a)[:8], a[::2].max(axis=1))


NEWER_NAMES = vector(
    """ReduceRepeat<ReduceType::SUM>(d, a, 20, 2, 1, 1, 8);
    ReduceRepeat<ReduceType::MAX>(d[8], a, 20, 2, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE);
    ReduceDataBlock<ReduceType::SUM>(d[16], a, 64, 2, 1, 1, 8);
    ReduceDataBlock<ReduceType::MAX>(d[32], a, 64, 2, 1, 1, 8)""",
    "float",
)


def test_reductions_under_their_newer_names():
    a = np.arange(128, dtype=np.float32)
    result, rows, blocks = NEWER_NAMES(a), a.reshape(2, 64)[:, :20], a.reshape(16, 8)
    np.testing.assert_array_equal([result[:2], result[8:10]], [rows.sum(1), rows.max(1)])
    np.testing.assert_array_equal([result[16:32], result[32:48]], [blocks.sum(1), blocks.max(1)])


TRANSPOSE = vector("Transpose(a, a); DRAIN; DataCopy(d, a, 256)")
TO_5HD = {
    name: vector(
        """uint64_t targets[16], sources[16];
        for (int i = 0; i < 16; ++i) {
            targets[i] = d.GetPhyAddr() + 32 * (i ^ p[0]);
            sources[i] = a.GetPhyAddr() + 64 * (i ^ p[0]);
        }
        TransDataTo5HD<T>(targets, sources, {true, false, uint8_t(p[1]), 16, 1})""",
        name,
    )
    for name in ("half", "float", "uint8_t")
}


def test_transpose_works_in_place():
    a = values((16, 16))
    np.testing.assert_array_equal(TRANSPOSE(a)[:256], a.T.ravel())


@pytest.mark.parametrize("name", ["half", "float"])
@pytest.mark.parametrize("shuffle", [0, 5])
def test_to_5hd_turns_channels_into_lanes(name, shuffle):
    planes, order = (
        values((16, 64 // np.dtype(TYPES[name]).itemsize), TYPES[name]),
        np.arange(16) ^ shuffle,
    )
    blocks = TO_5HD[name](planes, p=[shuffle, 2])[: planes.size].reshape(2, 16, -1)
    np.testing.assert_array_equal(blocks[:, order].ravel(), planes[order].T.ravel())


def test_to_5hd_adds_its_strides_to_a_single_repeat():
    planes = values((16, 32))
    result = TO_5HD["half"](planes, p=[0, 1])[:512].reshape(32, 16)
    np.testing.assert_array_equal(result[16:], planes[:, 16:].T)
    assert not result[:16].any()


def test_to_5hd_moves_halves_of_blocks_of_bytes():
    planes = values((16, 64), np.uint8)
    result = TO_5HD["uint8_t"](planes, p=[0, 2])[:512].reshape(16, 32)
    np.testing.assert_array_equal(result[:, 16:], planes[:, :16].T)
    assert not result[:, :16].any()


INT4 = "d.ReinterpretCast<int4b_t>()"
TO_INT4 = vector(f"Cast({INT4}[64], a, RoundMode(p[0]), p[1])", "half", "uint8_t")
TO_INT4_BY_BITS = vector(
    f"uint64_t mask[] = {{uint64_t(p[0]), 3}};"
    f"Cast({INT4}, a, RoundMode::CAST_NONE, mask, 2, {{1, 1, 2, 8}})",
    "half",
    "uint8_t",
)
FROM_INT4 = vector(
    "Cast(d, a.ReinterpretCast<int4b_t>(), RoundMode::CAST_NONE, 130)", "uint8_t", "half"
)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [(1, [0xE2, 0x87, 0x00]), (2, [0xE2, 0x87, 0xF0]), (3, [0xF3, 0x87, 0x01])],
)
def test_a_cast_to_int4_saturates_and_fills_the_low_half_of_a_byte_first(rounding, expected):
    result = TO_INT4([0] * 128 + [2.5, -1.5, 300, -8.5, 0.25, -0.25, 1, 1], p=[rounding, 134])
    np.testing.assert_array_equal(result[96:100], [*expected, 0])


def test_a_cast_from_int4_extends_the_sign():
    result = FROM_INT4([0x87, 0x1F, *[0] * 62, 0xE2, 0x11])
    np.testing.assert_array_equal(result[[0, 1, 2, 3, 128, 129, 130]], [7, -8, -1, 1, 2, -2, 0])


def test_a_mask_takes_whole_bytes_of_int4():
    result = TO_INT4_BY_BITS([1, 2] * 128, p=[0b1100])
    assert {i: result[i] for i in np.flatnonzero(result)} == dict.fromkeys([1, 32, 65, 96], 0x21)
    for cast, p in ((TO_INT4_BY_BITS, [0b0110]), (TO_INT4, [1, 7])):
        with pytest.raises(KernelFault, match="both int4s"):
            cast(p=p)
