from itertools import pairwise

import pytest

from im2cube.a2.program import Program, ProgramLaunch
from im2cube.a2.target.chips import CHIPS, calibrated_chip
from im2cube.a2.target.cycles import MODEL
from im2cube.common.options import Options
from im2cube.sim.timing import profile, time_trace


def run(steps_and_traces, *, timeline=False, **options):
    launches = tuple(ProgramLaunch("probe", 1, b"", steps) for steps, _ in steps_and_traces)
    count = 1 + max(step for launch in launches for step in launch.steps)
    program = Program(0, b"", launches, (None,) * count, {}, {})
    traces = [trace for _, trace in steps_and_traces]
    options = Options(**options)
    return profile(program, traces, calibrated_chip(options), options, timeline=timeline)


def test_steps_and_launch_costs_add_up_to_the_latency(record):
    trace = record("phases")
    result = run([((0, 1), trace), ((3, 1), trace)], launch_us=3)
    assert result.timing == "modelled"
    assert [(step.launches, step.launch_us) for step in result.steps] == [
        (1, 3),
        (0, 0),
        (0, 0),
        (1, 3),
    ]
    assert result.samples_us[0] == pytest.approx(6 + sum(s.samples_us[0] for s in result.steps))
    spin = (MODEL.scalar_instruction + 100 + MODEL.vector_latency) / 1800
    assert [result.steps[step].samples_us[0] for step in (0, 2, 3)] == pytest.approx(
        [spin, 0, spin]
    )


def test_each_step_has_the_ratios_of_its_own_phases(record):
    spin, load = run([((0, 1), record("phases"))]).steps
    assert set(spin.pipes) == {"mac", "mte1", "mte2", "mte3", "fixpipe", "vec", "scalar"}
    assert spin.pipes["vec"] > 0.8 > spin.pipes["mte2"] == 0
    assert load.pipes["mte2"] > 0.8 > load.pipes["vec"] == 0


def test_a_critical_path_has_each_delay_that_led_to_the_end(record):
    spin, _ = run([((0, 1), record("phases"))]).steps
    cycles = {"scalar": MODEL.scalar_instruction, "vec": 100, "latency": MODEL.vector_latency}
    assert spin.critical_path == pytest.approx(
        {cause: each / sum(cycles.values()) for cause, each in cycles.items()}
    )


def test_l2_starts_empty_and_lasts_from_launch_to_launch(record):
    trace = record("load", 0, 1, 8192, 0, 0, 0)
    first, second = (step.samples_us[0] for step in run([((0,), trace), ((1,), trace)]).steps)
    assert first == time_trace(trace, CHIPS["Ascend910B2"], 2).us
    assert first - second == pytest.approx((MODEL.hbm_latency - MODEL.l2_latency) / 1800)


def test_a_timeline_runs_from_the_start_of_its_step(record):
    launches = [((0,), record("stream", 2)), ((1,), record("stream", 2))]
    assert not run(launches).steps[0].timeline
    result = run(launches, timeline=True)
    first, second = result.steps
    issuing = [span.us for span in first.timeline if span.pipe == "scalar"]
    assert len(first.timeline) - len(issuing) == 8 * 3
    assert sum(issuing) == pytest.approx(first.pipes["scalar"] * first.samples_us[0])
    assert all(0 < step.timeline[0].start_us < 0.1 for step in (first, second))
    loads = [span for span in first.timeline if (span.core, span.pipe) == ("AIV 0", "mte2")]
    assert len(loads) == 8
    assert all(one.start_us + one.us <= two.start_us + 1e-9 for one, two in pairwise(loads))


def test_peaks_follow_the_chip_and_the_precision(record):
    launches = [((0,), record("phases"))]
    assert 2 * run(launches).peaks.macs_per_us == pytest.approx(353.9e6, rel=1e-3)
    small = run(launches, soc="Ascend910B4", precision="fp32")
    assert 2 * small.peaks.macs_per_us == pytest.approx(245.8e6 / 4, rel=1e-3)
