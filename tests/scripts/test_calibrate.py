import json
import runpy
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

from im2cube.a2.target import cycles
from im2cube.a2.target.cycles import MODEL
from im2cube.doctor.cases import CASES
from im2cube.sim import KernelFile
from scripts.calibrate import schedules
from scripts.calibrate.__main__ import main
from scripts.calibrate.card import read_selftest
from scripts.calibrate.fitting import fit, write_constants
from scripts.calibrate.published import FITTED, HELD_OUT, ROWS
from tests.support import relative_l2, require

QUICK = (
    "GEMM 1536",
    pytest.param(
        "Conv 4×128×8×48 to 1536",
        marks=pytest.mark.xfail(reason="the worst row, at 26%", raises=AssertionError),
    ),
    "Add, 1 core, 8 KiB",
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
    row = next(row for row in ROWS if row.name == name)
    assert row.modelled(MODEL)[0] == pytest.approx(row.measured_us, rel=0.25)


def test_the_gemm_that_is_timed_is_a_correct_one(kernel_file):
    arena = np.random.default_rng(0).standard_normal((3, 128, 128)).astype(np.float16)
    tiling = {
        "size": 128,
        "coreRows": 64,
        "coreColumns": 128,
        "mTile": 64,
        "nTile": 64,
        "kTile": 16,
        "aSteps": 4,
        "bSteps": 2,
        "l1Buffers": 2,
        "rowsOuter": 0,
        "outerTiles": 2,
        "floatOutput": 0,
    }
    kernel_file("gemm.asc").run("gemm", 2, arena, schedules.tiling_struct(tiling))
    a, b, c = arena.astype(np.float64)
    assert relative_l2(c, a @ b.T) < 1e-3


def test_a_fit_finds_what_made_the_times_and_leaves_the_rest():
    sizes = np.array([10, 100, 1000, 10000])

    def errors(values):
        return np.log((values["latency"] + sizes / values["rate"]) / (300 + sizes / 40))

    found = fit(errors, {"latency": 200, "rate": 64, "unseen": 7})
    assert found == pytest.approx({"latency": 300, "rate": 40, "unseen": 7}, rel=0.02)


def test_written_constants_replace_only_their_own_values(tmp_path):
    copy = Path(shutil.copy(cycles.__file__, tmp_path))
    found = {"l2_latency": 123.0, "hbm_bytes_per_us": 1.23e6, "shared_read_factor": 1.05}
    write_constants(copy, found)
    assert asdict(runpy.run_path(str(copy))["MODEL"]) == asdict(replace(MODEL, **found))


def test_a_selftest_refits_the_launch_cost(tmp_path, capsys):
    names = [case.name for case in CASES if case.name.startswith("conv 1x1")]
    path = selftest(tmp_path / "card.json", dict.fromkeys(names, 1))
    times = {
        each.name: each.inference.us(MODEL, warm=True, launch_us=12) for each in read_selftest(path)
    }
    assert main(["--selftest", str(selftest(path, times))]) == 0
    printed = capsys.readouterr().out
    assert "Held-out cases" in printed
    assert float(printed.split("launch_us: 5 -> ")[1].split()[0]) == pytest.approx(12, rel=0.1)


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
