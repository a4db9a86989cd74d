"""Kernels broken on purpose. Each fault must name the line."""

import numpy as np
import pytest

from im2cube.sim import KernelFault, NotSimulated
from tests.sim.snippets import Snippets

snippet = Snippets()

QUEUE = "TPipe pipe; TQue<TPosition::VECIN, 1> que;\n"
MMAD = "Mmad(L0C<float>({}), L0A(), L0B(), MmadParams({}, 16, 16, 0, false, true));"
BREACHES = [
    (snippet(kind, body), words)
    for kind, body, words in [
        ("vector", QUEUE + "pipe.InitBuffer(que, 2, 97 * 1024);", "UB holds 196608 bytes"),
        (
            "cube",
            "TPipe pipe; TBuf<TPosition::A2> a;\npipe.InitBuffer(a, 65537);",
            "L0A holds 65536",
        ),
        ("vector", "DataCopy(Ub(0, 32), Gm(x), 48);", "32 bytes past the end of its buffer"),
        ("cube", "DataCopy(Bt<float>(960), L1<float>(), 32);", "of BT, which holds 1024"),
        ("vector", "DataCopy(Ub()[8], Gm(x), 16);", "UB address must be a multiple of 32; got 16"),
        ("vector", "DataCopy(Ub(), Gm(x + 1), 16);", "GM address must be a multiple of 2"),
        ("cube", "LoadData(L0A(256), L1(), LoadData2DParams());", "multiple of 512"),
        ("cube", MMAD.format(512, 16), "multiple of 1024"),
        ("vector", "DataCopy(Ub(), Gm(x)[32760], 16);", "may not read bytes"),
        ("vector", "DataCopy(Gm(y - 32), Ub(), 16);", "may not write bytes"),
        ("vector", MMAD.format(0, 16), "AIV 0: only a Cube core"),
        ("mix", "DataCopy(L1(), Gm(x), 16);", "AIV 0: only a Cube core"),
        ("cube", "Duplicate<half>(Ub(), 0, 16);", "AIC 0: only a Vector core"),
        ("cube", "SYNC(MTE2_V);", "only a Vector core"),
        ("cube", "SYNC(S_MTE2);", "no flags with PIPE_S"),
        ("cube", "SYNC(M_S);", "no flag joins M and S"),
        ("vector", "SET(MTE2_V, 6);", "event must be from 0 to 5"),
        ("vector", "PipeBarrier<PIPE_S>();", "takes no barrier"),
        ("vector", "SyncAll();", "only in __mix__"),
        ("mix", "CrossCoreSetFlag<2, PIPE_S>(0);", "cannot be set on PIPE_S"),
        ("mix", "CrossCoreWaitFlag(16);", "flag must be from 0 to 15"),
        ("vector", "DataCopy(Ub(), L1(), 16);", "got L1→UB"),
        ("cube", "Fixpipe(Ub<float>(), L0C<float>(), {16, 16, 16, 16, false});", "got L0C→UB"),
        ("vector", "DataCopy(Ub(), Gm(x), DataCopyParams(4096, 1, 0, 0));", "from 0 to 4095"),
        ("vector", "DataCopyPad(Gm(x), Ub(), DataCopyExtParams(1, 3, 0, 0, 0));", "multiple of 2"),
        ("cube", "DataCopy(L1(), Gm(x), Nd2NzParams(1, 4, 32, 0, 32, 2, 1, 0));", "overwrite each"),
        ("cube", MMAD.format(0, 4096), "m must be from 0 to 4095"),
        ("cube", "Mmad(L0C(), L0A(), L0B(), MmadParams());", "got float16→float16"),
        ("cube", "Mmad(L0C<float>(), L0B(), L0A(), MmadParams());", "A's memory must be L0A"),
        ("cube", "Fixpipe(Gm(x), L0C<float>(), {16, 16, 16, 16, false});", "types of NoQuant"),
        (
            "cube",
            "Fixpipe<float, float, CFG_NZ>(Gm<float>(x), L0C<float>(), {8, 1, 16, 2, false});",
            "n must be a multiple of 16",
        ),
        ("vector", "auto t = Ub<bfloat16_t>(); Add(t, t, t, 16);", "got bfloat16"),
        ("vector", "Cast(Ub<bfloat16_t>(), Ub<float>(512), RoundMode::CAST_NONE, 8);", "rounding"),
        ("vector", "Cast(Ub<int8_t>(), Ub<float>(512), RoundMode::CAST_RINT, 8);", "no cast from"),
        ("vector", "Abs(Ub<float>(), Ub<float>(), 65, 1, {});", "longer than a repeat"),
        ("vector", "Abs(Ub(), Ub(512), 128, 1, {0, 1, 8, 8});", "block stride of 0"),
        ("vector", "Abs(Ub(), Ub(32), 128);", "overlap in part of a repeat"),
        ("vector", "Cast(Ub<float>(), Ub(), RoundMode::CAST_NONE, 64);", "overlap in part"),
        ("vector", "Abs(Ub(256), Ub(), 256);", "what an earlier repeat wrote"),
        ("vector", "Add(Ub(), Ub(), Ub(256), 128, 2, {1, 1, 1, 0, 0, 8});", "an earlier repeat"),
        ("vector", "Axpy(Ub(), Ub(256), half(1), 128, 2, {1, 1, 0, 8});", "an earlier repeat"),
        ("vector", "DataCopy(Ub(32), Ub(), 32);", "overlap in part"),
        ("vector", "Brcb(Ub(), Ub(224), 1, {});", "overlap"),
        ("vector", QUEUE + "pipe.InitBuffer(que, 1, 0);", "cannot be empty"),
        ("vector", QUEUE + "que.DeQue<half>();", "queue empty"),
        ("vector", QUEUE + "que.AllocTensor<half>();", "no free buffer"),
        (
            "vector",
            QUEUE + "pipe.InitBuffer(que, 2, 32);" + 2 * "\nque.EnQue(que.AllocTensor<half>());",
            "queue full",
        ),
        ("vector", QUEUE + "que.EnQue(Ub());", "not allocated from this queue"),
    ]
]


@pytest.mark.parametrize(("kernel", "words"), BREACHES, ids=[words for _, words in BREACHES])
def test_a_breach_names_its_line(kernel, words):
    kernel.fails(words)


WINDOW = "LoadData3DParamsV2<half> w; w.{} = n; LoadData(L0A(), L1(), w);"
NARROW_FIELDS = [
    (snippet(kind, f"const uint32_t n = p[0]; {body}"), most)
    for kind, body, most in [
        ("vector", "Abs(Ub(), Ub(), 128, n, {});", 255),
        ("vector", "Abs(Ub(), Ub(), 128, 1, UnaryRepeatParams(1, 1, n, 8));", 255),
        ("vector", "Add(Ub(), Ub(), Ub(), 16, 1, BinaryRepeatParams(1, n, 1, 8, 8, 8));", 255),
        ("vector", "Duplicate<half>(Ub(), 0, 16, 1, 1, n);", 255),
        ("vector", "Copy(Ub(), Ub(512), 16, 1, CopyRepeatParams(1, 1, n, 8));", 4095),
        ("vector", "DataCopy(Ub(), Gm(x), DataCopyParams(1, n, 0, 0));", 65535),
        ("vector", "DataCopy(Ub(), Gm(x), DataCopyParams(1, 1, n, 0));", 65535),
        (
            "vector",
            "uint64_t list[16] = {}; "
            "TransDataTo5HD<half>(list, list, TransDataTo5HDParams(false, false, n, 0, 0));",
            255,
        ),
        ("cube", "DataCopy(L1(), Gm(x), Nd2NzParams(1, 1, n, 0, 16, 1, 1, 0));", 65535),
        ("cube", "LoadData(L0B(), L1(), LoadData2DParams(0, n, 1, 0, 0, false, 0));", 255),
        ("cube", WINDOW.format("padList[2]"), 255),
        ("cube", WINDOW.format("filterW"), 255),
        ("cube", WINDOW.format("kStartPt"), 65535),
    ]
]


@pytest.mark.parametrize(("kernel", "most"), NARROW_FIELDS)
def test_a_value_that_would_wrap_in_its_field_is_refused(kernel, most):
    kernel.fails(f"from 0 to {most}", p=[most + 1])


IDLE = snippet(
    "vector",
    """DataCopy(Ub(), Gm(x), 15);
    Add(Ub(), Ub(), Ub(), 0);
    Abs(Ub(), Ub(), uint64_t{0}, 1, {});
    DataCopy(Gm(x), Ub(), DataCopyParams(0, 1, 0, 0));""",
)


def test_a_zero_count_does_nothing():
    x = np.ones(16, np.float16)
    IDLE(x)
    assert (x == 1).all()


GAPS = [
    snippet("vector", "DataCopy(Ub(), Gm(x), Nd2NzParams(1, 16, 16, 0, 16, 16, 1, 0));"),
    snippet("mix", "if ASCEND_IS_AIV DataCopy(L1(), Ub(), 16);"),
    snippet("vector", "DataCopy(Ub<int4b_t>(), Gm<int4b_t>(x), 64);"),
    snippet("vector", "Cast(Ub(), Ub<int32_t>(512), RoundMode::CAST_NONE, 8);"),
]


@pytest.mark.parametrize("kernel", GAPS, ids=lambda kernel: kernel.body)
def test_what_the_chip_allows_and_the_simulator_lacks_is_no_fault(kernel):
    with pytest.raises(NotSimulated, match=f"{kernel.name}:1: .* is not simulated") as caught:
        kernel()
    assert not isinstance(caught.value, KernelFault)
