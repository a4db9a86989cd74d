"""Where a user's buffers lie: in pools, and in the last bytes of UB and L1."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from im2cube.a2.program import Region
from im2cube.sim import KernelFault, rules
from tests.sim.snippets import Snippets

snippet = Snippets(
    prelude="""
using Pool = TBufPool<TPosition::VECCALC>;
#define BUFFERS TPipe pipe; Pool one, two, three; TBuf<> a, b, c; TQue<TPosition::VECIN, 1> in;

// It hands out buffers from its end.
struct Backward {
    template <typename T>
    void InitBuffer(T& buffer, uint32_t len) {
        SetCurAddr(GetCurAddr() - len);
        buffer.InitStartBufHandle(GetBufHandle(GetCurBufSize()), 1, len);
        buffer.InitBufHandle(this, 0, GetBufHandle(GetCurBufSize()), GetCurAddr(), len);
        SetCurBufSize(GetCurBufSize() + 1);
    }
    EXTERN_IMPL_BUFPOOL(Backward, TPosition::VECCALC, 2);
};

void AddOne(Pool& pool, GM_ADDR from, GM_ADDR to) {
    TQue<TPosition::VECIN, 1> in; TQue<TPosition::VECOUT, 1> out;
    pool.InitBuffer(in, 1, 32); pool.InitBuffer(out, 1, 32);
    auto a = in.AllocTensor<half>(), b = out.AllocTensor<half>();
    DataCopy(a, Gm(from), 16); in.EnQue(a); in.DeQue<half>();
    Adds(b, a, half(1), 16); in.FreeTensor(a); out.EnQue(b); out.DeQue<half>();
    DataCopy(Gm(to), b, 16); out.FreeTensor(b);
}
"""
)

ADDRESSES = snippet(
    "vector",
    """BUFFERS TBuf<> d, e; Backward own;
    pipe.InitBuffer(a, 32); pipe.InitBufPool(one, 250); pipe.InitBuffer(e, 32);
    one.InitBuffer(in, 2, 20); one.InitBufPool(two, 64); one.InitBuffer(b, 32);
    one.InitBufPool(three, 32, two); three.InitBuffer(c, 64);
    pipe.InitBufPool(own, 128); own.SetCurAddr(own.GetCurAddr() + 128); own.InitBuffer(d, 32);
    int i = 0;
    for (auto t : {in.AllocTensor<half>(), in.AllocTensor<half>(), c.Get<half>(), b.Get<half>(),
                   e.Get<half>(), d.Get<half>()}) Gm<int32_t>(x).SetValue(i++, t.GetPhyAddr());""",
)
STAGES = snippet(
    "vector",
    """BUFFERS pipe.InitBufPool(one, 64); pipe.InitBufPool(two, 64, one);
    AddOne(one, x, y); if (p[0]) one.Reset(); AddOne(two, x + 32, y + 32);""",
)


def test_pools_are_divided_in_order_and_shared_from_their_start():
    addresses = np.zeros(6, np.int32)
    ADDRESSES(addresses)
    assert_array_equal(addresses, [32, 64, 96, 160, 288, 416])


def test_reset_orders_a_pool_before_the_next_that_shares_its_bytes():
    x, y = np.arange(32, dtype=np.float16), np.zeros(32, np.float16)
    STAGES(x, y, p=[1])
    assert_array_equal(y, x + 1)
    with pytest.raises(KernelFault, match="race"):
        STAGES(x, y, p=[0])


MISUSES = [
    (words, snippet("vector", f"BUFFERS pipe.InitBufPool(one, 256);\n{body}"))
    for words, body in [
        ("does not fit", "one.InitBuffer(in, 2, 129);"),
        ("does not fit", "one.InitBufPool(two, 257);"),
        ("does not fit", "pipe.InitBufPool(two, 257, one);"),
        ("bufIDSize", "one.InitBuffer(in, 4, 32); one.InitBuffer(a, 32);"),
        ("needs InitBufPool", "two.InitBuffer(a, 32);"),
        ("needs InitBufPool", "one.Reset(); one.InitBuffer(a, 32);"),
        ("another memory", "TBuf<TPosition::A1> l1; one.InitBuffer(l1, 32);"),
        ("UB holds", "pipe.InitBufPool(two, 192 * 1024);"),
        ("past the end", "one.InitBuffer(a, 32); Duplicate(a.Get<half>(), half(0), 17);"),
    ]
]


@pytest.mark.parametrize(("words", "kernel"), MISUSES, ids=[words for words, _ in MISUSES])
def test_a_misused_pool_names_its_line(words, kernel):
    kernel.fails(words)


LAST_BYTES = {
    size: snippet(
        kind,
        f"auto t = {memory}({size} - 32 + p[0]); DataCopy(t, Gm(x), 16); DRAIN;"
        "DataCopy(Gm(y), t, 16);",
    )
    for kind, memory, size in (("vector", "Ub", 192 * 1024), ("cube", "L1", 512 * 1024))
}
BESIDE_SELECT = snippet(
    "vector",
    """DataCopy(Ub(), Gm(x), 256); DRAIN; DataCopy(Ub(p[0] * 1024), Gm(x), 16);
    Select(Ub(512), Ub<uint8_t>(), Ub(), Ub(256), SELMODE::VSEL_TENSOR_TENSOR_MODE, 128);""",
)
WHOLE_UB = snippet("vector", "BUFFERS pipe.InitBuffer(a, 184 * 1024 + 1);")


@pytest.mark.parametrize("size", LAST_BYTES)
def test_a_tensor_may_reach_the_end_of_its_memory(size):
    x, y = np.arange(16, dtype=np.float16), np.zeros(16, np.float16)
    LAST_BYTES[size](x, y, p=[0])
    assert_array_equal(y, x)
    LAST_BYTES[size].fails(f"which holds {size}", x, y, p=[32])


def test_select_overwrites_the_last_8_kib_of_ub():
    BESIDE_SELECT(p=[176])
    BESIDE_SELECT.fails("race", p=[184])


def test_the_shipped_kernels_may_not_take_those_8_kib():
    trace = snippet.file.record(WHOLE_UB.name, 1, None, None, None, None)
    with pytest.raises(KernelFault, match="UB holds 188416 bytes"):
        rules.check(trace, rules.Permissions([Region(0, 1)], []))
