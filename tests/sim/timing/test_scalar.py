"""The scalar unit's cost comes from the operations that a kernel executes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.cycles import MODEL
from im2cube.a2.target.sizes import CACHE_LINE, DATA_CACHE_BYTES
from im2cube.common.files import bundled
from im2cube.sim import recorder
from im2cube.sim.timing import time_trace
from im2cube.sim.timing.pipes import DataCache
from scripts.calibrate.counted import compile_counted

CHIP = CHIPS["Ascend910B2"]
SOURCES = Path(__file__).parents[3] / "kernels"
STEPS, LARGE = 1000, 1 << 20


@pytest.fixture(scope="module")
def counted():
    library, arena = compile_counted(Path(__file__).with_name("counted.asc")), np.zeros(4096, "u1")
    return lambda name, *tiling: recorder.record_counted(
        library, name, np.array(tiling, np.uint32).tobytes(), "vector", 1, arena, CHIP
    )


def cycles(trace, **constants):
    model = replace(MODEL, **{"first_run_operation": 0} | constants)
    return time_trace(trace, replace(CHIP, model=model), 0).us * CHIP.mhz


@pytest.mark.parametrize("folder", [SOURCES / "ascend", SOURCES / "recorder/include"])
def test_the_counts_are_those_of_this_checkout(folder):
    """The build that counts the sources also installs a copy of them."""
    paths = [path for path in folder.rglob("*") if path.suffix in (".asc", ".h")]
    assert paths
    for path in paths:
        counted = bundled(folder.name) / path.relative_to(folder)
        assert counted.exists() and counted.read_bytes() == path.read_bytes(), "run scripts/setup"


def test_a_loop_counts_the_same_on_every_machine(counted):
    """The instruction, three to count and branch, and four to compute and pack its field."""
    work = counted("masks", STEPS, LARGE).streams[0].scalar
    assert work[2:].tolist() == [(8, 0, 0, 0)] * (STEPS - 2)
    assert work["first_run"][0] == work["operations"][0]


def test_a_division_in_the_inner_loop_takes_time(counted):
    masks, divides = (cycles(counted(name, STEPS, LARGE)) for name in ("masks", "divides"))
    assert masks == pytest.approx(STEPS * 8 * MODEL.scalar_operation, rel=0.01)
    assert divides - masks == pytest.approx(STEPS * (10 + MODEL.scalar_operation))  # and a mask


def test_values_that_outnumber_the_registers_are_spilled(counted):
    few, many = (counted(name, STEPS, 3).streams[0].scalar for name in ("few", "many"))
    assert few["stack"][100:].sum() == 0
    assert many["stack"][100:].sum() > 20 * STEPS


def test_cold_code_is_charged_once(counted):
    short, long = (counted("masks", steps, LARGE) for steps in (10, STEPS))
    added = [cycles(trace, first_run_operation=6) - cycles(trace) for trace in (short, long)]
    assert added[0] == pytest.approx(added[1]) and added[0] >= 6 * 5


@pytest.mark.parametrize(
    ("words", "preloads", "waits"),
    [(0, 0, 0), (8, 0, 1), (9, 0, 2), (32, 0, 4), (32, 4, 1), (64, 8, 2)],
)
def test_each_cold_line_is_a_wait_and_four_preloads_share_one(counted, words, preloads, waits):
    trace = counted("reads", words, preloads)
    assert cycles(trace, scalar_operation=0, stack_access=0) == pytest.approx(
        waits * MODEL.l2_latency
    )


def test_a_full_data_cache_drops_its_oldest_line():
    cache = DataCache(MODEL)
    for line in range(DATA_CACHE_BYTES // CACHE_LINE + 1):
        cache.load(64 * line, 0)
    assert cache.load(64, 1000) == 1000
    assert cache.load(0, 1000) == 1000 + MODEL.l2_latency
