"""Times worked out by hand, with round constants so that a refit leaves them alone."""

from dataclasses import replace

import pytest

from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.cycles import CycleModel
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.timing import time_trace
from im2cube.sim.timing.banks import L1Banks, L1Use
from im2cube.sim.timing.critical_path import Cause
from im2cube.sim.timing.memory import Cache

MHZ = 1800
ROUND = CycleModel(
    scalar_instruction=10,
    scalar_flag=1,
    flag_latency=5,
    pair_flag_latency=200,
    mmad_issue=10,
    mmad_latency=50,
    mte1_issue=5,
    load3d_issue=5,
    fixpipe_least=0,
    mte1_latency=20,
    vector_latency=25,
    transfer_issue=20,
    vector_read_rate=64,
    vector_write_rate=128,
    cube_write_rate=64,
    l2_latency=200,
    hbm_latency=400,
    requests_in_flight=100,
    shared_read_factor=1.5,
    l2_rate_each_core=100,
    hbm_bytes_per_us=512 * MHZ,
)
PIECE = 8192
HIT, MISS = 10 + 20 + PIECE / 64 + 200, 10 + 20 + PIECE / 64 + 400


def timing(trace, model=ROUND, barrier_us=2, **options):
    return time_trace(trace, replace(CHIPS["Ascend910B2"], model=model), barrier_us, **options)


def cycles(trace, model=ROUND, cache=None, **options):
    return round(timing(trace, model, cache=cache, **options).us * MHZ, 3)


def pipe_cycles(trace, name, model=ROUND):
    spans = timing(trace, model, timeline=True).spans
    return round(sum(span.us for _, span in spans if span.name == name) * MHZ, 3)


@pytest.fixture
def load(record):
    def trace(address=0, bursts=1, length=PIECE, gap=0, core_pitch=0, bypass=0, blocks=1):
        return record("load", address, bursts, length, gap, core_pitch, bypass, blocks=blocks)

    return trace


def test_a_load_misses_and_then_hits(load):
    cache = Cache(2**20)
    assert [cycles(load(), cache=cache) for _ in range(2)] == [MISS, HIT]
    assert cycles(load(PIECE // 2), cache=cache) == (MISS + HIT) / 2


def test_l2_forgets_the_oldest_data(load):
    cache = Cache(2 * PIECE)
    times = [cycles(load(piece * PIECE), cache=cache) for piece in (0, 1, 0, 2, 1, 0)]
    assert times == [MISS, MISS, HIT, MISS, HIT, MISS]


def test_a_load_past_l2_leaves_nothing_there(load):
    cache = Cache(2**20)
    assert [cycles(load(bypass=1), cache=cache) for _ in range(2)] == [MISS, MISS]


def test_a_store_stays_in_l2_until_it_is_pushed_out(record, load):
    slow, cache = replace(ROUND, hbm_bytes_per_us=8 * MHZ), Cache(PIECE)
    assert cycles(record("store", 0, PIECE), slow, cache) == 10 + 20 + PIECE / 128 + 200
    assert cycles(load(), slow, cache) == HIT
    assert cycles(load(PIECE), slow, cache) == 10 + 2 * PIECE / 8 + 400


def test_short_bursts_each_take_a_request(load):
    assert pipe_cycles(load(bursts=256, length=32, gap=480), "DataCopyPad") == 20 + 256 * 400 / 100


def test_unaligned_bursts_move_twice_their_size(load):
    aligned, shifted = (load(address, bursts=16, length=512, gap=512) for address in (0, 32))
    assert pipe_cycles(aligned, "DataCopyPad") == 20 + PIECE / 64
    assert pipe_cycles(shifted, "DataCopyPad") == 20 + 2 * PIECE / 64


def test_cores_share_hbm_and_l2(load):
    cache, trace = Cache(2**21), load(length=32768, core_pitch=32768, blocks=48)
    assert cycles(trace, cache=cache) == 10 + 48 * 32768 / 512 + 400
    assert cycles(trace, cache=cache) == 10 + 48 * 32768 / (24 * 100) + 200


def test_cores_queue_at_one_address(load):
    cache, together = Cache(2**20), load(blocks=2)
    assert cycles(together, cache=cache) == MISS  # the second core waits for the first one's miss
    assert cycles(together, cache=cache) == 10 + 1.5 * (20 + PIECE / 64) + 200


@pytest.mark.parametrize(
    ("first", "second", "total", "strides", "each_repeat"),
    [
        # The layouts of the vendor's bank_conflict_ub sample, which measures 1, 2, 2, 1, 1.8, 1,
        # 1.7 and 1 cycles a repeat.
        (0, 0x10100, 0x20000, (1, 8), 1),
        (0, 0x4000, 0x10000, (1, 8), 2),
        (0, 0x10000, 0x14100, (1, 8), 2),
        (0, 0x10100, 0x4000, (1, 8), 1),
        (0, 0x10100, 0x4020, (1, 8), 2),
        (0, 0x10100, 0x10100, (1, 8), 1),
        (0, 0x10100, 0x10100, (0, 1), pytest.approx(1.5, abs=0.05)),
        (0, 0x10100, 0x10100, (0, 8), 1),
        (0, 0x10100, 0x20000, (16, 8), 8),
    ],
)
def test_bank_conflicts(record, first, second, total, strides, each_repeat):
    assert pipe_cycles(record("add", first, second, total, *strides), "Add") / 64 == each_repeat


def test_a_transpose_of_rows_in_one_bank_group(record):
    times = [pipe_cycles(record("transpose", pitch), "TransDataTo5HD") for pitch in (544, 512)]
    assert times == [10 * 2, 10 * 16]


def test_latency_is_paid_only_at_a_barrier(record):
    assert cycles(record("fills", 4, 100, 0)) == 10 + 4 * 100 + 25
    assert cycles(record("fills", 4, 100, 1)) == 10 + 4 * (100 + 25)


def test_tiny_instructions_are_bound_by_issue(record):
    timed = timing(record("fills", 100, 1, 0))
    assert timed.us * MHZ == pytest.approx(100 * 10 + 1 + 25)
    assert timed.pipes["scalar"] == pytest.approx(1000 / 1026)


def test_two_buffers_against_one(record):
    load, exp, store = 20 + 256 + 400 + 5, 4 * 64 + 25 + 5, 20 + 128 + 200 + 5
    piece = load + exp + store
    assert cycles(record("stream", 1)) == 1 + 1 + 10 + 8 * piece
    # The second buffer's four pieces follow one load behind the first one's.
    assert cycles(record("stream", 2)) == 2 + 1 + 10 + 4 * piece + (20 + 256)


def test_the_road_through_the_cube(record):
    issue, loads = 1 + 1 + 10, (5 + 36 * 2) + (5 + 18 * 4) + 20
    multiply, store = 10 + 4 * 9 * 2 + 50, 20 + 64 * 32 * 2 / 64 + 200
    assert cycles(record("multiply", 64, 1, 0)) == issue + loads + 5 + multiply + 5 + store
    assert cycles(record("multiply", 64, 1, 3)) == issue + loads + 5 + multiply + store


@pytest.mark.parametrize(
    ("width", "stride", "each_fractal", "faster_reading"),
    [
        (64, 1, 2, 2),
        (32, 1, 4, 2),
        (8, 1, 10, 4),
        (64, 2, 4, 4),
        (16, 2, 8, 4),
        (4, 2, 16, 8),
        (64, 3, 16, 16),
    ],
)
def test_load3d_by_stride_and_width(record, width, stride, each_fractal, faster_reading):
    trace = record("multiply", width, stride, 0)
    assert pipe_cycles(trace, "Load3D") == 5 + 36 * each_fractal
    other = replace(ROUND, load3d_rows_each_fractal=1)
    assert pipe_cycles(trace, "Load3D", other) == 5 + 36 * faster_reading


@pytest.mark.parametrize(("count", "start"), [(33, 34 * 10), (40, 10 + 7 * 330 + 2 * 10)])
def test_a_full_queue_holds_up_other_pipes(record, count, start):
    spans = timing(record("backlog", count), timeline=True).spans
    *_, last = (span for _, span in spans if span.pipe != "scalar")
    assert (last.pipe, last.start_us * MHZ) == ("mte2", pytest.approx(start))


def test_a_critical_path_crosses_cores_and_has_no_gap(record):
    timed = timing(record("barrier", 0, blocks=3))
    assert timed.critical_us.sum(axis=1) == pytest.approx(timed.phase_us)
    # One core is late for the barrier, and then each does a little more.
    assert timed.critical_us[:, Pipe.V].sum() * MHZ == pytest.approx(100 + 50)
    assert timed.critical_us[:, Cause.BARRIER].sum() == pytest.approx(2)


def test_a_barrier_costs_the_same_however_it_is_written(record):
    sync_all, split, group = (record("barrier", how, blocks=3) for how in range(3))
    late, after = 10 + 100 + 25, 10 + 50 + 25
    assert cycles(group) == late + 2 * 200 + 1 + after
    assert cycles(split) == cycles(group) + 1 + 2 * MHZ
    assert cycles(sync_all) == cycles(split) + 1
    assert cycles(split, barrier_us=7) == cycles(split) + 5 * MHZ


def test_the_fixpipe_call_waits_for_the_store_before_it(record):
    assert cycles(record("stores", 1)) - cycles(record("stores", 0)) == pytest.approx(
        ROUND.l2_latency
    )


def test_a_small_fixpipe_takes_its_least_time(record):
    assert pipe_cycles(record("stores", 0), "Fixpipe", replace(ROUND, fixpipe_least=85)) == 2 * 85


@pytest.mark.parametrize(
    ("half", "start", "lost"), [(0, 0, 50), (0, 60, 20), (0, 100, 0), (1, 0, 0)]
)
def test_a_read_of_l1_loses_to_a_write_in_its_half_whichever_is_issued_first(half, start, lost):
    read, write = L1Use(0, 100 * 256, False), L1Use(half, 100 * 128, True)
    banks = L1Banks(ROUND)
    assert [banks.use(write, 6, start, 100), banks.use(read, 3, 0, 100)] == [0, lost]
    banks = L1Banks(ROUND)
    assert [banks.use(read, 3, 0, 100), banks.use(write, 6, start, 100)] == [0, 0]
    assert [banks.use(read, 3, later, 100) for later in (200, 300)] == [lost, 0]
