"""Fixpipe's modes with a scale. The expected values follow the manual, one at a time."""

import numpy as np
import pytest

from im2cube.sim import KernelFault, NotSimulated
from tests.sim.snippets import Snippets, values

snippet = Snippets()

# Row r of L0C is the bias plus r. x holds the bias, then A, then B. z holds the parameters.
ROWS, COLUMNS = 16, 48
SUMS = """
    DataCopy(L1<{C}>(), Gm<{C}>(x), 64); DataCopy(L1<uint64_t>(256), Gm<uint64_t>(z), 48);
    LoadData(L0A<{T}>(), Gm<{T}>(x + 512), LoadData2DParams(0, 1, 1, 0, 0, false, 0));
    LoadData(L0B<{T}>(), Gm<{T}>(x + 1024), LoadData2DParams(0, 3, 1, 0, 0, false, 0)); DRAIN;
    DataCopy(Bt<{C}>(), L1<{C}>(), 48); DRAIN;
    Mmad(L0C<{C}>(), L0A<{T}>(), L0B<{T}>(), MmadParams(16, 48, 1, 0, true, false)); DRAIN;
    const uint64_t word = *reinterpret_cast<uint64_t*>(z);
    const QuantMode_t mode = p[0] ? V{mode} : {mode};
    const uint32_t stride = {row_major} ? 48 : 16;
"""
FIXPIPE = """
    FixpipeParamsV220 out(48, 16, 16, stride, p[1], mode, word);
    if (p[0]) Fixpipe<{To}, {C}, {layout}>({target}, L0C<{C}>(), L1<uint64_t>(256), out);
    else Fixpipe<{To}, {C}, {layout}>({target}, L0C<{C}>(), out);
"""
DATA_COPY = """
    DataCopy(Fb<uint64_t>(128), L1<uint64_t>(256), 48); SetFixPipeConfig(Fb<uint64_t>(128));
    SetFixpipePreQuantFlag(word); SetFixpipeNz2ndFlag(1, 0, 0); PipeBarrier<PIPE_FIX>();
    DataCopy({target}, L0C<{C}>(), {{48, 16, stride, 16, mode, p[1] != 0, false, {row_major}}});
"""
MODES = {
    "REQ8": ("int8_t", "int32_t", "int8_t"),
    "QF322B8_PRE": ("half", "float", "int8_t"),
    "DEQF16": ("int8_t", "int32_t", "half"),
}
DTYPES = {"int8_t": np.int8, "int32_t": np.int32, "half": np.float16, "float": np.float32}


def kernel(mode, store, place):
    inputs, sums, output = MODES[mode]
    text = SUMS + store
    if place == "L1":
        text += "DRAIN; DataCopy(Gm<{To}>(y), L1<{To}>(1024), 16 * 48);"
    fields = {
        "target": f"L1<{output}>(1024)" if place == "L1" else f"Gm<{output}>(y)",
        "layout": "CFG_ROW_MAJOR" if place == "ND" else "CFG_NZ",
        "row_major": str(place == "ND").lower(),
    }
    return snippet("cube", text.format(T=inputs, C=sums, To=output, mode=mode, **fields))


KERNELS = {
    (mode, form, place): kernel(mode, store, place)
    for mode in MODES
    for form, store in (("Fixpipe", FIXPIPE), ("DataCopy", DATA_COPY))
    for place in ("ND", "NZ", "L1")
}


def word(scale, offset=0, signed=True):
    return int(np.float32(scale).view(np.uint32)) | offset % 512 << 37 | signed << 46


def stored(key, bias, words, relu=False, run=None):
    """The matrix that a kernel stores. One word is for all columns."""
    inputs, sums, output = (DTYPES[name] for name in MODES[key[0]])
    data = np.zeros(2560, np.uint8)
    data[:192] = np.resize(bias, COLUMNS).astype(sums).view(np.uint8)
    data[512:].view(inputs).reshape(64, -1)[:, 0] = [*range(ROWS), *[1] * COLUMNS]
    result = np.zeros(ROWS * COLUMNS, output)
    table = np.resize(np.uint64(words), COLUMNS)
    (run or KERNELS[key])(data, result, table, p=[len(words) > 1, relu])
    if key[2] == "ND":
        return result.reshape(ROWS, COLUMNS)
    # 8-bit groups merge in pairs, and an odd one stays 16 wide.
    cuts = [512] if result.itemsize == 1 else [256, 512]
    return np.hstack([group.reshape(ROWS, -1) for group in np.split(result, cuts)])


@pytest.mark.parametrize("each_column", [False, True])
@pytest.mark.parametrize("key", KERNELS, ids="-".join)
def test_every_mode_in_every_form(key, each_column):
    bias = 20 * values(COLUMNS, int)
    columns = np.arange(COLUMNS if each_column else 1)
    scales, offsets = 0.75 + columns / 16, 5 * columns - 121
    words = [word(scale, int(offset)) for scale, offset in zip(scales, offsets, strict=True)]
    for relu in (False, True):
        sums = bias + np.arange(ROWS)[:, None]
        scaled = (np.maximum(sums, 0) if relu else sums) * scales
        if key[0] == "DEQF16":
            expected = scaled.astype(np.float16)
        else:
            expected = (np.rint(scaled.clip(-256, 255)) + offsets).clip(-128, 127)
        np.testing.assert_array_equal(stored(key, bias, words, relu), expected)


REQ8 = ("REQ8", "DataCopy", "ND")


@pytest.mark.parametrize(
    ("sums", "parameter", "expected"),
    [
        pytest.param([1, 3, 5, -1], word(0.5, 1), [1, 3, 3, 1], id="ties go before the offset"),
        pytest.param([102_910], word(2**-10 * (1 + 2**-10 - 2**-23)), [100], id="scale is cut"),
        pytest.param([300, -300], word(1, -200), [55, -128], id="9 bits before the offset"),
        pytest.param([200, 300, -5], word(1, 0, False), [-56, -1, 0], id="bit 46 beats the type"),
    ],
)
def test_the_arithmetic(sums, parameter, expected):
    assert stored(REQ8, sums, [parameter])[0, : len(sums)].tolist() == expected


@pytest.mark.parametrize("good", [[], [word(1)]], ids=["for all", "for each column"])
def test_parameters_that_are_refused(good):
    for scale in (np.inf, np.nan, 1e-39):
        with pytest.raises(KernelFault, match="a scale is infinite, NaN or subnormal"):
            stored(REQ8, [0], [*good, word(scale)])
    with pytest.raises(NotSimulated, match="bit 36"):
        stored(REQ8, [0], [*good, word(1) | 1 << 36])


BROKEN = {
    words: kernel("REQ8", DATA_COPY.replace(old, new), "ND")
    for words, old, new in [
        ("no PipeBarrier<PIPE_FIX>", "PipeBarrier<PIPE_FIX>();", ""),
        ("needs SetFixPipeConfig first", "SetFixPipeConfig(Fb<uint64_t>(128));", ""),
        ("multiple of 128", "Config(Fb<uint64_t>(128", "Config(Fb<uint64_t>(64"),
        ("which holds 2048", "Fb<uint64_t>(128)", "Fb<uint64_t>(1792)"),
    ]
}


@pytest.mark.parametrize("words", BROKEN)
def test_the_fixpipe_buffer_has_rules(words):
    with pytest.raises(KernelFault, match=words):
        stored(REQ8, [0], [word(1)] * 2, run=BROKEN[words])


TWICE = kernel("REQ8", FIXPIPE + "{{" + FIXPIPE.replace("{target}", "L1<{To}>(1024)") + "}}", "NZ")


def test_new_parameters_may_follow_a_store_with_no_barrier():
    assert stored(("REQ8", "Fixpipe", "NZ"), [7], [word(2)] * 2, run=TWICE)[0, 0] == 14
