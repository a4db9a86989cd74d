import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from im2cube.a2.target.calibration import DEFAULT_PROFILE, CalibrationProfile, read_calibration
from im2cube.a2.target.cycles import MODEL, RANGES
from im2cube.doctor.cases import CASES
from im2cube.doctor.probes import PROBES
from im2cube.sim import KernelFile
from scripts.calibrate import __main__ as calibrate
from scripts.calibrate import card, schedules
from scripts.calibrate.__main__ import main
from scripts.calibrate.card import read_selftest
from scripts.calibrate.fitting import fit
from scripts.calibrate.published import FITTED, HELD_OUT, ROWS, SCALAR, SHORT
from tests.support import relative_l2, require

QUICK = (
    "GEMM 1536",
    pytest.param(
        "Conv 4×128×8×48 to 1536",
        marks=pytest.mark.xfail(reason="the worst row, at 27%", raises=AssertionError, strict=True),
    ),
    "Add, 1 core, 8 KiB",
    "GEMM 128×64×30720",
    "The same and LeakyRelu",
    "32 barriers",
    "To L1, unaligned",
    "To UB 4 times, 75% hits",
)


@pytest.fixture
def kernel_file():
    require(shutil.which("c++"), "needs a C++ compiler")
    return lambda name: KernelFile(Path(schedules.__file__).with_name(name))


def selftest(path, times, **changes):
    cases = [{"name": name, "status": "pass", "measured_us": us} for name, us in times.items()]
    path.write_text(
        json.dumps({"format_version": 1, "soc": "Ascend910B2", "cases": cases} | changes)
    )
    return path


def test_the_halves_share_no_row():
    assert sorted(row.name for row in FITTED + HELD_OUT) == sorted({row.name for row in ROWS})
    assert len(FITTED) <= len(HELD_OUT)


@pytest.mark.usefixtures("kernel_file")
@pytest.mark.parametrize("name", QUICK)
def test_published_rows_are_met_within_a_quarter(name):
    row = next(row for row in ROWS + SHORT if row.name == name)
    assert row.modelled(MODEL)[0] == pytest.approx(row.measured_us, rel=0.25)


def test_the_long_scalar_times_are_met_within_a_tenth():
    long = [row for row in SCALAR if row.measured_us > 100]
    assert [row.modelled(MODEL) for row in long] == pytest.approx([231.2, 337.3], rel=0.1)


def run(kernel_file, schedule, *arrays):
    """The last array, as the kernel leaves it."""
    arena = np.concatenate([each.ravel() for each in arrays]).astype(np.float16)
    kernel_file(schedule.file).run(schedule.kernel, schedule.blocks, arena, schedule.struct())
    return arena[-arrays[-1].size :].reshape(arrays[-1].shape).astype(np.float64)


def test_the_gemm_that_is_timed_is_a_correct_one(kernel_file):
    a, b, c = np.random.default_rng(0).standard_normal((3, 128, 128))
    schedule = schedules.gemm((128,) * 3, (64, 128), tile=(64, 16, 64), steps=(4, 2), buffers=2)
    assert relative_l2(run(kernel_file, schedule, a, b, c), a @ b.T) < 1e-3


def test_the_conv_that_is_timed_is_a_correct_one(kernel_file):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((4, 2, 8, 48, 16)), rng.standard_normal((2, 3, 3, 256, 16))
    schedule = schedules.pto_conv(32, 8, 48, 256, shares=1)
    y = run(kernel_file, schedule, x, w, np.zeros((4, 16, 8, 48, 16)))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("npyxcij,pijoc->nyxo", windows, w, optimize=True)
    assert relative_l2(y.transpose(0, 2, 3, 1, 4).reshape(expected.shape), expected) < 1e-3


def test_a_fit_finds_what_made_the_times_and_leaves_the_rest():
    sizes = np.array([10, 100, 1000, 10000])

    def errors(values):
        return np.log((values["latency"] + sizes / values["rate"]) / (300 + sizes / 40))

    found = fit(errors, {"latency": 200, "rate": 64, "unseen": 7})
    assert found == pytest.approx({"latency": 300, "rate": 40, "unseen": 7}, rel=0.02)


@pytest.fixture
def default_profile(tmp_path, monkeypatch):
    copy = Path(shutil.copy(DEFAULT_PROFILE, tmp_path))
    monkeypatch.setattr(calibrate, "DEFAULT_PROFILE", copy)
    return copy


def test_a_bare_write_updates_the_default_profile_for_every_chip(
    tmp_path, monkeypatch, default_profile
):
    before = read_calibration(default_profile, RANGES).constants
    monkeypatch.setattr(calibrate, "published", lambda refit: {"hbm_latency": 500.0})
    monkeypatch.setattr(calibrate, "refit_card", lambda _: {"l2_latency": 123.0, "launch_us": 9.0})
    assert main(["--fit", "--write"]) == 0
    report = selftest(tmp_path / "card.json", {CASES[0].name: 9})
    assert main(["--selftest", str(report), "--write"]) == 0
    after = {**before, "hbm_latency": 500, "l2_latency": 123}
    assert read_calibration(default_profile, RANGES) == CalibrationProfile(None, after)


def test_a_fit_out_of_range_is_not_written(monkeypatch, capsys, default_profile):
    monkeypatch.setattr(calibrate, "published", lambda refit: {"requests_in_flight": 0.5})
    assert main(["--fit", "--write"]) == 2
    assert "requests_in_flight must be" in capsys.readouterr().err
    assert default_profile.read_bytes() == DEFAULT_PROFILE.read_bytes()


def test_a_profile_does_not_replace_its_report(tmp_path, capsys):
    report = str(selftest(tmp_path / "card.json", {CASES[0].name: 9}))
    assert main(["--selftest", report, "--write", report]) == 2
    assert "also an input" in capsys.readouterr().err


def test_a_selftest_refits_the_launch_cost_and_gives_a_profile(tmp_path, capsys, default_profile):
    names = [case.name for case in CASES if case.name.startswith("conv 1x1")]
    path, profile = selftest(tmp_path / "card.json", dict.fromkeys(names, 1)), tmp_path / "b2.json"
    times = {
        each.name: each.inference.us(MODEL, warm=True, launch_us=12) for each in read_selftest(path)
    }
    assert main(["--selftest", str(selftest(path, times)), "--write", str(profile)]) == 0
    printed = capsys.readouterr().out
    assert "Held-out cases" in printed
    assert float(printed.split("launch_us: 5 -> ")[1].split()[0]) == pytest.approx(12, rel=0.1)
    assert float(printed.split("--launch-us ")[1].split()[0]) == pytest.approx(12, rel=0.1)
    written = read_calibration(profile, RANGES)
    assert (written.soc, tuple(written.constants)) == ("Ascend910B2", calibrate.CARD_CONSTANTS)
    assert default_profile.read_bytes() == DEFAULT_PROFILE.read_bytes()


def test_the_probes_recover_planted_constants(tmp_path, monkeypatch):
    planted = {
        "load3d_issue": 14,
        "fixpipe_l1_least": 40,
        "fixpipe_l1_latency": 90,
        "flag_latency": 25,
    }
    short = [replace(probe, rounds=8) for probe in PROBES]
    monkeypatch.setattr(card, "ALL_CASES", short + list(CASES))
    monkeypatch.setattr(calibrate, "CARD_CONSTANTS", ())  # one other case could not settle them
    names = [probe.name for probe in PROBES] + ["conv 1x1, plain fp16"]
    path, profile = selftest(tmp_path / "card.json", dict.fromkeys(names, 1)), tmp_path / "b2.json"
    model = replace(MODEL, **planted)
    times = {each.name: each.inference.us(model, warm=True) for each in read_selftest(path)}
    assert main(["--selftest", str(selftest(path, times)), "--write", str(profile)]) == 0
    found = read_calibration(profile, RANGES).constants
    assert {name: found[name] for name in planted} == pytest.approx(planted, rel=0.05)


@pytest.mark.parametrize(
    ("times", "changes", "message"),
    [
        ({CASES[0].name: None}, {}, "no measured times"),
        ({CASES[0].name: -3}, {}, "above 0"),
        ({"no such case": 9}, {}, "another version"),
        ({CASES[0].name: 9}, {"format_version": 2}, "format version 2"),
        ({CASES[0].name: 9}, {"soc": "Ascend310"}, "soc must be"),
        ({}, {"cases": 3}, "is not a report"),
    ],
)
def test_a_file_that_cannot_calibrate_is_refused(tmp_path, capsys, times, changes, message):
    assert main(["--selftest", str(selftest(tmp_path / "card.json", times, **changes))]) == 2
    assert message in capsys.readouterr().err
