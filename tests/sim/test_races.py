"""Each kernel is right with p[0] = 0, and broken on purpose otherwise."""

import numpy as np
import pytest

from im2cube.common.arrays import BFLOAT16
from tests.sim.snippets import Snippets, values

snippet = Snippets()


def ping_pong(load="", compute="", store=""):
    return snippet(
        "vector",
        f"""SET(MTE3_MTE2, 0), SET(MTE3_MTE2, 1);
        for (int tile = 0; tile < 4; ++tile) {{
            const int side = tile % 2;
            auto buffer = Ub(256 * side), other = Ub(256 * (1 - side));
            if (p[0] != 1) WAIT(MTE3_MTE2, side);
            DataCopy(p[0] == 2 && tile > 1 ? other : buffer, Gm(x)[128 * tile], 128); {load}
            if (p[0] != 3) SYNC(MTE2_V);
            Adds(buffer, buffer, half(1), 128); {compute}
            SYNC(V_MTE3);
            DataCopy(Gm(y)[128 * tile], buffer, 128); {store}
            if (p[0] != 1) SET(MTE3_MTE2, side);
        }}
        WAIT(MTE3_MTE2, 0), WAIT(MTE3_MTE2, 1);""",
    )


HERE = "// here"
LOAD_AND_COMPUTE, LOAD = ping_pong(HERE, HERE), ping_pong(HERE)


def test_ping_pong_is_in_order():
    x, y = values(512), np.zeros(512, np.float16)
    LOAD(x, y, p=[0])
    np.testing.assert_array_equal(y, x + 1)


def test_a_dropped_wait_before_reuse():
    LOAD.fails("race: it writes byte 0 of UB", p=[1])


def test_swapped_ping_and_pong():
    LOAD.fails("race: it writes byte 256 of UB", p=[2])


def test_a_dropped_wait_before_use():
    LOAD_AND_COMPUTE.fails("with no MTE2_V flag", p=[3])


CUBE_INPUTS = """Fill(L0A(), InitConstValueParams<half>(8, 1, 0, 1));
    Fill(L0B(), InitConstValueParams<half>(8, 1, 0, 1)); SYNC(MTE1_M);
    auto c = L0C<float>();
    FixpipeParamsV220 out(16, 16, 16, 16, false);
    """
SIGNAL = (
    "if ASCEND_IS_AIC { "
    + CUBE_INPUTS
    + """
        Mmad(c, L0A(), L0B(), MmadParams(16, 16, 16, 0, false, true)); SYNC(M_FIX);
        Fixpipe(Gm<float>(x)[256 * GetBlockIdx()], c, out);
"""
)
CASES = {
    "a missing barrier between Vector calls": ("vector", 1, "no PipeBarrier<PIPE_V>", """
        Duplicate<half>(Ub(), 1, 128);  // here
        if (!p[0]) PipeBarrier<PIPE_V>();
        Abs(Ub(256), Ub(), 128);  // here"""),
    "a missing barrier between loads": ("vector", 1, "no PipeBarrier<PIPE_MTE2>", """
        DataCopy(Ub(), Gm(x), 32);
        if (!p[0]) PipeBarrier<PIPE_MTE2>();
        DataCopy(Ub(32), Gm(y), 32);"""),
    "a missing barrier between small Mmads": ("cube", 1, "no PipeBarrier<PIPE_M>", CUBE_INPUTS + """
        Mmad(c, L0A(), L0B(), MmadParams(48, p[0] ? 48 : 64, 16, 0, false, true));
        Mmad(c, L0A(), L0B(), MmadParams(48, p[0] ? 48 : 64, 16, 0, false, false));"""),
    "a flag set too early": ("vector", 1, "no V_MTE3 flag", """
        if (p[0]) SET(V_MTE3, 0);
        Duplicate<half>(Ub(), 1, 16);
        if (!p[0]) SET(V_MTE3, 0);
        WAIT(V_MTE3, 0);
        DataCopy(Gm(x), Ub(), 16);"""),
    "a flag to the wrong pipe": ("vector", 1, "no MTE2_MTE3 flag", """
        DataCopy(Ub(), Gm(x), 16);
        p[0] ? (SYNC(MTE2_V)) : (SYNC(MTE2_S));
        DataCopy(Gm(y), Ub(), 16);"""),
    "lanes of one block": ("vector", 1, "byte 2 of UB", """
        Duplicate<half>(Ub(256), 1, 128); DRAIN;
        WholeReduceSum(Ub()[1], Ub(256), 128, 1, 1, 1, 8);
        WholeReduceSum(Ub()[2 - p[0]], Ub(256), 128, 1, 1, 1, 8);"""),
    "a wait that nothing ends": ("vector", 1, "deadlock", """
        SET(MTE2_V, 0);
        WAIT(MTE2_V, p[0]);"""),
    "a flag left raised": ("vector", 1, "still raised", """
        SET(MTE2_V, 0);  // here
        if (!p[0]) WAIT(MTE2_V, 0);"""),
    "a flag that TPipe holds across Reset": ("cube", 1, "M_MTE1 0 is already raised", """
        TPipe pipe;  // here
        if (p[0]) pipe.Reset();
        const TEventID id = pipe.AllocEventID<HardEvent::M_MTE1>();
        SET(M_MTE1, id);  // here
        WAIT(M_MTE1, id);"""),
    "a unit flag that passes nothing on": ("cube", 1, "L0C to be filled", CUBE_INPUTS + """
        out.unitFlag = 3;
        for (int tile = 0; tile < 2; ++tile) {
            Mmad(c, L0A(), L0B(), MmadParams(16, 16, 16, 3 - p[0], false, true));
            PipeBarrier<PIPE_M>();
            Fixpipe(Gm<float>(x)[256 * tile], c, out);  // here
        }"""),
    "a unit flag on one side": ("cube", 1, "no M_FIX flag", CUBE_INPUTS + """
        out.unitFlag = p[0] ? 0 : 3;
        Mmad(c, L0A(), L0B(), MmadParams(16, 16, 16, 3, false, true));
        Fixpipe(Gm<float>(x), c, out);"""),
    "a read of unwritten memory": ("vector", 1, "reads UB that nothing has written", """
        DataCopy(Ub(), Gm(x), 16); DRAIN;
        Add(Ub(), Ub(), Ub(32 * p[0]), 16);"""),
    "two cores that write the same bytes": ("vector", 2, "which DataCopyPad at", """
        Duplicate<half>(Ub(), 1, 16); DRAIN;
        DataCopyPad(Gm(x)[GetBlockIdx() * (3 - p[0])], Ub(), DataCopyExtParams(1, 6, 0, 0, 0));"""),
    "two cores whose bursts interleave": ("vector", 2, "writes on AIV 0", """
        Duplicate<half>(Ub(), 1, 64); DRAIN;
        DataCopy(Gm(x)[GetBlockIdx() * 16 * (1 + p[0])], Ub(), DataCopyParams(4, 1, 0, 1));"""),
    "a read that follows only one of two atomic adds": ("mix", 1, "writes on AIV 0", """
        if ASCEND_IS_AIC return;
        Duplicate<half>(Ub(), 1, 16); DRAIN;
        SetAtomicAdd<half>();
        DataCopy(Gm(x), Ub(), 16); DRAIN;
        if (!p[0]) SyncAll();
        if (GetBlockIdx() == 1) DataCopy(Ub(), Gm(x), 16);"""),
    "a load of what the core has just stored": ("vector", 1, "reads byte", """
        Duplicate<half>(Ub(), 1, 16); DRAIN;
        DataCopy(Gm(x), Ub(), 16);  // here
        if (!p[0]) SYNC(MTE3_MTE2);
        DataCopy(Ub(32), Gm(x), 16);  // here"""),
    "a store over what another core reads": ("mix", 3, "of global memory", """
        TPipe pipe;
        if ASCEND_IS_AIC DataCopy(L1(), Gm(x), 16);  // here
        for (int phase = 0; phase < 3; ++phase) {
            if (phase == 1 && !p[0]) SyncAll<false>();
            pipe.Reset();
        }
        if (ASCEND_IS_AIV && GetBlockIdx() == 5) {
            Duplicate<half>(Ub(), 1, 16); DRAIN;
            DataCopy(Gm(x), Ub(), 16);  // here
        }"""),
    "a cross-core flag on the wrong pipe": ("mix", 2, "which Fixpipe at", SIGNAL + """
            p[0] ? CrossCoreSetFlag<2, PIPE_MTE2>(3) : CrossCoreSetFlag<2, PIPE_FIX>(3);
        } else {
            CrossCoreWaitFlag(3);
            DataCopy(Ub<float>(), Gm<float>(x)[128 * GetBlockIdx()], 128);  // here
        }"""),
    "a read from another group": ("mix", 2, "which Fixpipe at", SIGNAL + """
            CrossCoreSetFlag<2, PIPE_FIX>(3);
        } else {
            CrossCoreWaitFlag(3);
            DataCopy(Ub<float>(), Gm<float>(x)[128 * (GetBlockIdx() ^ (1 + p[0]))], 128);  // here
        }"""),
    "one of two Vector cores that does not signal": ("mix", 1, "deadlock", """
        if (ASCEND_IS_AIV && GetSubBlockIdx() >= p[0]) CrossCoreSetFlag<2, PIPE_MTE3>(0);
        if ASCEND_IS_AIC CrossCoreWaitFlag(0);"""),
    "a core that misses a barrier": ("mix", 2, "deadlock", """
        if (ASCEND_IS_AIV && GetBlockIdx() >= p[0]) SyncAll();"""),
    "a cross-core flag left raised": ("mix", 2, "no core waits", """
        if ASCEND_IS_AIV CrossCoreSetFlag<1, PIPE_MTE3>(0);  // here
        if (ASCEND_IS_AIV && !p[0]) CrossCoreWaitFlag(0);"""),
    "a counter that can overflow": ("mix", 1, "more than 15 sets", """
        for (int i = 0; i < 15 + p[0]; ++i)
            ASCEND_IS_AIC ? CrossCoreSetFlag<2, PIPE_FIX>(0) : CrossCoreWaitFlag(0);"""),
    "a buffer that only a cross-core flag guards": ("mix", 1, "no MTE3_MTE2 flag", """
        if ASCEND_IS_AIC return;
        DataCopy(Ub(), Gm(x), 16); DRAIN;
        DataCopy(Gm(y)[16 * GetBlockIdx()], Ub(), 16);
        p[0] ? CrossCoreSetFlag<1, PIPE_V>(0) : CrossCoreSetFlag<1, PIPE_MTE3>(0);
        CrossCoreWaitFlag(0);
        DataCopy(Ub(), Gm(x), 16);"""),
}  # fmt: skip
KERNELS = {name: snippet(kind, body) for name, (kind, _, _, body) in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_only_the_broken_form_is_refused(name):
    _, blocks, words, _ = CASES[name]
    KERNELS[name](p=[0], blocks=blocks)
    KERNELS[name].fails(words, p=[1], blocks=blocks)


QUEUES = snippet(
    "mix",
    """TPipe pipe;
    for (int phase = 0; phase < 2; ++phase) {
        TQue<TPosition::VECIN, 2> in;
        TQue<TPosition::VECOUT, 2> out;
        if ASCEND_IS_AIV {
            pipe.InitBuffer(in, 2, 32);
            pipe.InitBuffer(out, 2, 32);
            for (int tile = 0; tile < 4; ++tile) {
                const int mine = GetBlockIdx() * 4 + tile;
                auto source = in.AllocTensor<half>();
                DataCopy(source, Gm(phase ? y : x)[16 * (15 - mine)], 16);
                in.EnQue(source);
                source = in.DeQue<half>();
                auto target = out.AllocTensor<half>();
                Adds(target, source, half(GetBlockNum()), 16);
                in.FreeTensor(source);
                out.EnQue(target);
                target = out.DeQue<half>();
                DataCopy(Gm(phase ? z : y)[16 * mine], target, 16);
                out.FreeTensor(target);
            }
        }
        SyncAll<false>();
        pipe.Reset();
    }""",
)


def test_queues_and_phases_keep_cores_in_order():
    x, y, z = values(256), np.zeros(256, np.float16), np.zeros(256, np.float16)
    QUEUES(x, y, z, blocks=2)
    np.testing.assert_array_equal(z, x + 4)


FILLER = snippet(
    "vector",
    """DataCopy(Ub(), Gm(x), 16); DRAIN;
    Cast(Ub<float>(256), Ub(), RoundMode::CAST_NONE, 32); DRAIN;  // here
    Exp(Ub<float>(256), Ub<float>(256), 32); DRAIN;
    Mins(Ub<float>(256), Ub<float>(256), 1.0f, 32); DRAIN;
    Cast(Ub<bfloat16_t>(512), Ub<float>(256), RoundMode::CAST_RINT, 32); DRAIN;
    DataCopy(Gm<bfloat16_t>(y), Ub<bfloat16_t>(512), p[0]);""",
)


def test_unwritten_filler_is_a_fault_only_when_it_reaches_a_result():
    x, y = np.float16([np.nan, *[0] * 15]), np.zeros(32, BFLOAT16)
    FILLER(x, y, p=[16])
    assert np.isnan(y[0])
    assert y[1:].tolist() == [1] * 15 + [0] * 16
    FILLER.fails("depends on undefined memory", x, y, p=[32])
