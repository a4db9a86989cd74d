"""Calibration profiles, through `Session` and the command line."""

import csv
import json
from dataclasses import asdict, replace

import pytest

from im2cube import Error, Session
from im2cube.a2.target.chips import CHIPS, calibrated_chip
from im2cube.a2.target.cycles import MODEL, RANGES
from im2cube.bench import bench
from im2cube.bench.specs import conv_model
from im2cube.common.options import Options
from im2cube.workload import reopen
from tests.cli.support import cli

CONV = ("bench", "--conv", "c=16,h=8", "--device", "sim")
# Every constant that `scripts.calibrate` writes in format 1. Users keep such files, so this text
# must open in every later release: never edit it.
STORED = """{
  "format_version": 1,
  "soc": "Ascend910B2",
  "constants": {
    "scalar_instruction": 11.5, "pair_flag_latency": 410.0, "l2_latency": 230.0,
    "requests_in_flight": 70.1, "hbm_latency": 512.0, "shared_read_factor": 1.2,
    "hbm_bytes_per_us": 1250000.0
  }
}
"""


def text(soc=None, **constants):
    return json.dumps({"format_version": 1, "soc": soc, "constants": constants})


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "profile.json"
    path.write_text(text(hbm_latency=5000))
    return path


@pytest.fixture
def model():
    return conv_model("c=16,h=8")


def test_a_profile_sets_only_its_own_constants(profile):
    chip = calibrated_chip(Options(soc="Ascend910B4", calibration=str(profile)))
    assert chip == replace(CHIPS["Ascend910B4"], model=replace(MODEL, hbm_latency=5000))


def test_the_defaults_are_within_their_ranges():
    for name, value in asdict(MODEL).items():
        assert RANGES[name][0] <= value <= RANGES[name][1], name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_stored_profile_opens_however_an_editor_saved_it(profile, encoding):
    profile.write_text(STORED, encoding=encoding, newline="\r\n")
    constants = calibrated_chip(Options(calibration=str(profile))).model
    assert (constants.l2_latency, constants.hbm_bytes_per_us) == (230, 1.25e6)


@pytest.mark.parametrize(
    ("version", "expected"), [(1, (1, 7, 7, 40)), (2, (1.11, 7, MODEL.load3d_issue, 22))]
)
def test_constants_of_version_1_keep_their_meaning(profile, version, expected):
    constants = {"scalar_operation": 1.11, "mte1_issue": 7, "mte1_latency": 40}
    profile.write_text(json.dumps({"format_version": version, "constants": constants}))
    model = calibrated_chip(Options(calibration=str(profile))).model
    found = model.scalar_operation, model.mte1_issue, model.load3d_issue, model.fixpipe_l1_latency
    assert found == expected


def test_cached_times_follow_the_contents_of_the_profile(model, profile):
    def latency(**constants):
        profile.write_text(text(**constants))
        return bench(model, device="sim", calibration=profile).latency_us

    usual = bench(model, device="sim").latency_us
    assert latency() == usual < latency(hbm_latency=5000) < latency(hbm_latency=5001)


def test_a_session_finds_its_profile_from_another_folder(model, profile, monkeypatch):
    monkeypatch.chdir(profile.parent)
    with Session(model, "sim", calibration=profile.name) as session:
        monkeypatch.chdir(profile.parent.parent)
        with reopen(session) as again:
            assert bench(again).latency_us == bench(session).latency_us


def test_a_card_takes_the_profile_of_the_chip_with_its_cores_and_clock(profile):
    profile.write_text(text("Ascend910B3", l2_latency=99))
    options = Options(calibration=str(profile))
    chip = calibrated_chip(options, replace(CHIPS["Ascend910B3"], name="Ascend910_9372"))
    assert (chip.name, chip.model.l2_latency) == ("Ascend910_9372", 99)
    with pytest.raises(Error, match="is for Ascend910B3, but the card is Ascend910B2C"):
        calibrated_chip(options, replace(CHIPS["Ascend910B2"], name="Ascend910B2C"))


def test_every_report_names_the_profile(tmp_path, profile):
    files = {kind: tmp_path / f"out.{kind}" for kind in ("json", "csv", "html", "trace")}
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    assert "calibration profile" in cli(*CONV, "--calibration", profile, *flags).out
    written = {kind: path.read_text("utf-8-sig") for kind, path in files.items()}
    assert json.loads(written["json"])["options"]["calibration"] == str(profile)
    assert json.loads(written["trace"])["otherData"]["calibration"] == str(profile)
    assert next(csv.DictReader(written["csv"].splitlines()))["calibration"] == str(profile)
    assert f"calibration profile {profile}" in written["html"]

    plain = cli(*CONV, "--compare", files["json"])
    assert "calibration profile" not in plain.out
    assert f"with the profile {profile}" in plain.err


def test_measured_times_name_no_profile(model, profile):
    assert bench(model, device="cpu", calibration=profile, repeats=1).calibration is None


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is not JSON"),
        ("l2_latency = 230", "is not JSON"),
        pytest.param("[" * 100_000, "is not JSON", id="deep"),
        ("[]", "expected a JSON object"),
        ('{"l2_latency": 230}', "format_version"),
        ('{"format_version": 3}', "format version 3"),
        ('{"format_version": 1, "soc": "Ascend910B2", "cases": []}', "self-test report"),
        ('{"format_version": 1, "constants": [1]}', 'expected "constants"'),
        ('{"format_version": 1, "constants": {}, "l2_latency": 9}', "got 'l2_latency'"),
        (text(l3_latency=9), "no constant 'l3_latency'"),
        (text(launch_us=9), "--launch-us"),
        (text(l0a_rate=0), "l0a_rate must be a number from 1 to"),
        *[
            (text(l2_latency=value), "l2_latency must be a number from 0 to 100,000")
            for value in (-1, 1e300, float("nan"), float("inf"), "230", True, None)
        ],
        (text("Ascend910B4"), "is for Ascend910B4, but soc is Ascend910B2"),
        (text(["Ascend310"]), "soc must be"),
    ],
)
def test_a_bad_profile_is_refused(profile, contents, message):
    profile.write_text(contents)
    refusal = cli(*CONV, "--calibration", profile).refusal
    assert message in refusal
    assert profile.name in refusal


@pytest.mark.parametrize("device", ["sim", "cpu", "numpy"])
def test_a_missing_profile_is_refused_on_any_device(tmp_path, device):
    refusal = cli(*CONV, "--device", device, "--calibration", tmp_path / "absent.json").refusal
    assert "cannot read" in refusal and "absent.json" in refusal


def test_a_session_takes_only_a_path(model):
    with pytest.raises(Error, match="must be the path of a profile"):
        Session(model, "sim", calibration={"l2_latency": 230})


def test_a_report_does_not_replace_the_profile(profile):
    assert "also an input" in cli(*CONV, "--calibration", profile, "--json", profile).refusal
    assert profile.read_text() == text(hbm_latency=5000)
