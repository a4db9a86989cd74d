"""Results that an earlier release wrote still resume, whatever options have been added since."""

import json
import shutil
from dataclasses import asdict, field, make_dataclass, replace
from pathlib import Path

import pytest

from im2cube import Session
from im2cube.common.options import Options
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.identity import RunIdentity
from im2cube.evaluate.scoring import Job
from im2cube.inputs import Preprocessing
from tests.cli.support import cli
from tests.evaluate.old_runs import FLAGS, KEPT, PHOTOS, prepare

OLD = Path(__file__).with_name("results-0.1.0")
OLD_DEFAULTS = "--preprocess", "imagenet", "--max-skipped", 1


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("run", FLAGS)
def test_an_old_results_file_resumes(run):
    results = Path(shutil.copy(OLD / f"{run}.jsonl", "results.jsonl"))
    old = results.read_bytes()
    done = cli(*prepare(run), *OLD_DEFAULTS, "--results", results, "--json", "out.json")
    assert done.status == 0 and done.out.startswith(f"Resumed after {KEPT} "), done
    assert results.read_bytes().startswith(old)
    document = json.loads(Path("out.json").read_text())
    assert (document["images"], document["skipped"]) == (len(PHOTOS), ["absent.ppm"])
    assert document["top1"] == {"defaults": 4 / 5, "every-option": 2 / 5}[run]


def test_an_old_results_file_is_not_taken_for_that_of_other_settings():
    shutil.copy(OLD / "defaults.jsonl", "results.jsonl")
    for flag in ("--no-fuse", "--letterbox"):
        done = cli(*prepare("defaults"), *OLD_DEFAULTS, flag, "--results", "results.jsonl")
        assert "other options" in done.refusal


@pytest.fixture
def job():
    prepare("defaults")
    with Session("model.onnx", "cpu") as session:
        return Job(session.model, Preprocessing(), (session.options,), Path.cwd())


def identity(job):
    return RunIdentity(job, [Example(0, "red.ppm", 0)])


def resumes(written, job):
    return identity(job).matches({"format_version": 2, **identity(written).header})


def later(job, default="nearest", **changes):
    """The job in a release that has one more option."""
    added = make_dataclass(
        "Later", [("rounding", str, field(default=default))], bases=(Options,), frozen=True
    )
    added.__post_init__ = lambda self: None
    return replace(job, devices=(added(**asdict(job.devices[0]) | changes),))


def test_a_file_that_lacks_an_option_resumes_unless_it_is_set(job):
    assert resumes(job, later(job))
    assert not resumes(job, later(job, rounding="up"))


def test_a_changed_default_is_not_taken_for_the_earlier_one(job):
    assert not resumes(later(job), later(job, default="up"))
    assert resumes(later(job), later(job, default="up", rounding="nearest"))


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        *[({"calibration": "card.json"}, True), ({"threads": 3}, True), ({"device_id": 1}, True)],
        *[({"fuse": False}, False), ({"keep_fp32": ("match",)}, False)],
    ],
)
def test_only_options_that_affect_time_may_change(job, change, is_same):
    changed = replace(job, devices=(replace(job.devices[0], **change),))
    assert resumes(job, changed) == is_same == (identity(job).name == identity(changed).name)


def test_preprocessing_and_a_second_device_count(job):
    assert not resumes(job, replace(job, preprocessing=Preprocessing(bgr=True)))
    assert not resumes(job, replace(job, devices=job.devices * 2))
