from dataclasses import replace

import pytest

from im2cube.bench.result import Layer, Times
from im2cube.execution.device import Peaks, PlanStep

STEP = PlanStep(("conv",), "Conv", "cube", ("x",), ("y",), "fp16", macs=4000, bytes=100)
LAYER = Layer(0, STEP, (1,), 0.0, Times(10, 10, 0), 0.0, 1, {}, Peaks(1000, 50))


def test_times():
    assert Times.of(range(10, 21)) == Times(15, 19, pytest.approx(8 / 15))


def test_the_floor_is_the_longer_of_compute_and_memory():
    assert (LAYER.floor_us, LAYER.floor_share, LAYER.bound) == (4, 0.4, "compute")
    heavy = replace(LAYER, step=replace(STEP, bytes=400))
    assert (heavy.floor_us, heavy.bound) == (8, "memory")


def test_a_step_that_runs_nothing_has_no_floor():
    assert replace(LAYER, times=Times(0, 0, 0)).floor_us == 0


@pytest.mark.parametrize(
    ("changes", "bound"),
    [
        ({"pipes": {"mte2": 0.9}, "critical_path": {"mte1": 0.6, "mte2": 0.4}}, "mte1"),
        ({"critical_path": {"mac": 1}, "launch_us": 11}, "launch"),
        ({"critical_path": {"mte2": 1}, "wait_us": 6}, "barrier"),
        ({"critical_path": {"mte2": 1}, "wait_us": 4}, "mte2"),
        ({"times": Times(50, 50, 0)}, "overhead"),
        ({"peaks": None}, None),
    ],
)
def test_what_bounds_a_layer(changes, bound):
    assert replace(LAYER, **changes).bound == bound
