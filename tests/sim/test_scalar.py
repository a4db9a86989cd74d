"""What scalar code reads and writes: the right value, or a fault."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from im2cube.sim import KernelFault
from tests.sim.snippets import Snippets

strict, automatic = Snippets(), Snippets(auto_sync=True)
INTS = (
    "int32_t *a = (int32_t*)x, *b = (int32_t*)y; auto u = Ub<int32_t>(); auto g = Gm<int32_t>(x);"
)
FLUSH = "DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(g);"
STORE_5 = "Duplicate(u, 5, 8); DRAIN; DataCopy(g, u, 8);"


def kernel(body, kind="vector", snippets=strict):
    return snippets(kind, f"{INTS} {body}")


def run(snippet, blocks=1):
    a, b = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    snippet(a, b, blocks=blocks)
    return b


FIVES = {
    "pointer": kernel(f"{STORE_5} DRAIN; b[0] = a[0];"),
    "const pointer": kernel(f"{STORE_5} DRAIN; const int32_t* c = a; b[0] = c[1];"),
    "struct by value": kernel(
        f"struct S {{ int32_t v[8]; }}; {STORE_5} DRAIN; [&](S s) {{ b[0] = s.v[7]; }}(*(S*)a);"
    ),
    "memcpy": kernel(f"{STORE_5} DRAIN; __builtin_memcpy(b, a, 4 * GetBlockNum());"),
    "GetValue": kernel(f"{STORE_5} SYNC(MTE3_S); Gm<int32_t>(y).SetValue(0, g.GetValue(2));"),
    "UB pointer": kernel("Duplicate(u, 5, 8); SYNC(V_S); b[0] = ((int32_t*)u.GetPhyAddr())[3];"),
    "operator()": kernel("u(0) = 2; u(0) += 3; SYNC(S_MTE3); DataCopy(Gm<int32_t>(y), u, 8);"),
    "flushed line": kernel(f"int v = a[1]; DRAIN; {STORE_5} DRAIN; {FLUSH} b[0] = a[1] * v;"),
    "flushed write": kernel(
        f"a[0] = 5; {FLUSH} DRAIN; DataCopy(u, g, 8); DRAIN; b[0] = u.GetValue(0);"
    ),
    "address and branch": kernel(
        "DataCopy(u, g, 8); DRAIN; if (u.GetValue(3) == 3) DataCopy(u[8], g[u.GetValue(4)], 8);"
        "DRAIN; b[0] = u.GetValue(9);"
    ),
    "a later core's": kernel(
        f"if (GetBlockIdx()) {{ {STORE_5} }} SyncAll(); if (!GetBlockIdx()) b[0] = a[0];", "pairs"
    ),
    "its own UB after a wait": kernel(
        "u.SetValue(0, 5 + GetBlockIdx()); SyncAll(); if (!GetBlockIdx()) b[0] = u.GetValue(0);",
        "pairs",
    ),
    "automatic flags": kernel(
        "u.SetValue(0, 2); Adds(u, u, 1, 1); Adds(u, u, 1, 1); u.SetValue(0, u.GetValue(0) + 1);"
        "DataCopy(g, u, 8); b[0] = a[0];",
        snippets=automatic,
    ),
}


@pytest.mark.parametrize("way", FIVES)
def test_it_reads_what_was_stored(way):
    assert run(FIVES[way], 2 if "core" in way or "wait" in way else 1)[0] == 5


FAULTS = [
    ("race", kernel(f"{STORE_5}\nb[0] = a[0];")),
    ("no V_S flag", kernel("Duplicate(u, 5, 8);\nb[0] = u.GetValue(0);")),
    ("no S_V flag", kernel("u.SetValue(0, 1);\nAdds(u, u, 1, 1);")),
    ("has changed since", kernel(f"int v = a[9]; DRAIN; {STORE_5} DRAIN;\nb[0] = a[0] + v;")),
    ("still in the data cache", kernel("a[0] = 5; DRAIN;\nDataCopy(u, g, 8);")),
    ("still in the data cache", kernel("*a += 5; DRAIN;\nDataCopy(u, g, 8);")),
    ("byte 4 of UB is undefined", kernel("u.SetValue(0, 1);\nb[0] = u.GetValue(1);")),
    ("may not read", kernel("b[0] = a[1 << 28];")),
    ("may not write", kernel("int32_t* nowhere = nullptr; nowhere[a[1]] = 1;")),
    ("past the end of its buffer", kernel("Ub<int32_t>(0, 8).SetValue(8, 1);")),
    ("only GM and UB", kernel("L1<int32_t>().GetValue(0);", "cube")),
    ("divides by zero", kernel("b[0] = 1 / a[0];")),
    ("loop for ever", kernel("for (uint8_t i = a[1]; i < 256; ++i) {}")),
    ("loop for ever", kernel("if (a[1]) while (true) {}")),
    ("loop for ever", kernel("for (;;);")),
    ("never raised", kernel("if (a[1]) CrossCoreWaitFlag(1);", "pairs")),
    # The compiler orders no transfer with another or with the Vector unit, and no Cube core.
    ("MTE2_V", kernel("DataCopy(u, g, 8);\nAdds(u, u, 1, 8);", snippets=automatic)),
    ("PIPE_MTE2", kernel("DataCopy(u, g, 8);\nDataCopy(u, g, 8);", snippets=automatic)),
    (
        "race",
        kernel(
            "auto l = L1<int32_t>(); DataCopy(l, g[8], 8); DRAIN; DataCopy(g, l, 8);\nb[0] = a[0];",
            "cube",
            automatic,
        ),
    ),
]


@pytest.mark.parametrize(("words", "snippet"), FAULTS, ids=[words for words, _ in FAULTS])
def test_a_fault_names_its_line(words, snippet):
    snippet.fails(words, np.arange(64, dtype=np.int32), np.zeros(64, np.int32))


side_by_side = kernel("b[GetBlockIdx() * p[0]] = 1 + GetBlockIdx();")
polling = kernel(
    f"if (GetBlockIdx() == p[0]) {{ {STORE_5} if (p[2]) DRAIN; WriteGmByPassDCache(a + 32, 1); }}"
    "else { while (!ReadGmByPassDCache(a + 32) && p[1]) {} b[16 * GetBlockIdx()] = a[0]; }"
)
in_turn = kernel(
    "InitDetermineComputeWorkspace(g, u); for (int i = 0; i < 2; ++i) { WaitPreBlock(g, u);"
    "WriteGmByPassDCache<int32_t>(b, 10 * ReadGmByPassDCache(b) + 1 + GetBlockIdx());"
    "NotifyNextBlock(g, u); }"
)
# Twice, cores 0 and 1 each store a number, and cores 2 to 4 add up the two.
in_groups = kernel(
    """TPipe pipe; GroupBarrier<PipeMode::MTE3_MODE> bar(z, 2, 3); const int id = GetBlockIdx();
    for (int i = 0; i < 2; ++i) {
        if (id < 2) {
            DRAIN; Duplicate(u, 10 * i + id + 1, 8); DRAIN; DataCopy(g[32 * i + 16 * id], u, 8);
            if (id != p[0]) bar.Arrive(id);
        } else {
            if (id != p[0]) bar.Wait(id - 2);
            b[16 * (id - 2) + i] = a[32 * i] + a[32 * i + 16];
            b[16 * (id - 2) + 2] = bar.GetWorkspaceLen();
        }
    }"""
)
dumping = kernel("DataCopy(u, g, 8); DumpTensor(u[2], 7, 3);")


def test_two_cores_may_not_write_one_cache_line():
    result = np.zeros(32, np.int32)
    side_by_side(result, result, p=[16], blocks=2)
    assert_array_equal(result[::16], [1, 2])
    side_by_side.fails("64-byte cache line", result, result, p=[1], blocks=2)


@pytest.mark.parametrize("writer", [0, 3])
def test_polling_orders_two_cores_and_a_single_look_does_not(writer):
    a, b = np.zeros((2, 64), np.int32)
    polling(a, b, p=[writer, 1, 1], blocks=4)
    assert_array_equal(b[::16], [5 * (core != writer) for core in range(4)])
    for waits, finishes in ((0, 1), (1, 0)):
        with pytest.raises(KernelFault, match="race"):
            polling(a * 0, b, p=[writer, waits, finishes], blocks=4)
    with pytest.raises(KernelFault, match="deadlock: it polls"):
        polling(a * 0, b, p=[9, 1, 1], blocks=4)


def test_cores_take_turns():
    b = np.zeros(8, np.int32)
    in_turn(np.zeros(64, np.int32), b, blocks=3)
    assert b[0] == 123123


def test_one_group_waits_for_another_in_each_round():
    a, b = np.zeros((2, 64), np.int32)
    in_groups(a, b, p=[-1], blocks=5)
    assert_array_equal(b.reshape(4, 16)[:3, :3], [[3, 23, 3 * 512]] * 3)
    for absent in (1, 3):
        with pytest.raises(KernelFault, match="deadlock"):
            in_groups(a, b, p=[absent], blocks=5)


def test_a_dump_shows_the_values_at_that_point(capfd):
    run(dumping)
    assert capfd.readouterr().out.endswith("position=UB, dump_size=3\n[2, 3, 4]\n")
