"""Results that an earlier release wrote still resume, whatever options have been added since."""

import json
import shutil
from dataclasses import asdict, field, make_dataclass, replace
from pathlib import Path

import pytest

from im2cube import Session
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.identity import identify
from im2cube.evaluate.scoring import Job
from im2cube.inputs import Preprocessing
from tests.cli.support import cli
from tests.evaluate.old_runs import FLAGS, KEPT, PHOTOS, prepare

OLD = Path(__file__).with_name("results-0.1.0")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def old_digest(run):
    return json.loads((OLD / f"{run}.jsonl").read_text().splitlines()[0])["run"]


@pytest.mark.parametrize("run", FLAGS)
def test_an_old_results_file_resumes(run):
    results = Path(shutil.copy(OLD / f"{run}.jsonl", "results.jsonl"))
    old = results.read_bytes()
    done = cli(*prepare(run), "--results", results, "--json", "out.json")
    assert done.status == 0 and done.out.startswith(f"Resumed after {KEPT} "), done
    assert results.read_bytes().startswith(old)
    document = json.loads(Path("out.json").read_text())
    assert (document["images"], document["skipped"]) == (len(PHOTOS), ["absent.ppm"])
    assert document["top1"] == {"defaults": 4 / 5, "every-option": 2 / 5}[run]


def test_an_old_run_resumes_from_the_cache():
    folder = Path("cache/im2cube/eval")
    folder.mkdir(parents=True)
    shutil.copy(OLD / "defaults.jsonl", folder / f"{old_digest('defaults')}.jsonl")
    assert cli(*prepare("defaults")).out.startswith(f"Resumed after {KEPT} ")
    assert not list(folder.iterdir())


@pytest.fixture
def job():
    """The job of the run "defaults"."""
    prepare("defaults")
    with Session("model.onnx", "cpu") as session:
        return Job(session.model, Preprocessing(), (session.options,), Path.cwd())


def digest(job):
    labels = {name: label for name, (_, label) in PHOTOS.items()} | {"absent.ppm": 0}
    return identify(job, [Example(at, *entry) for at, entry in enumerate(labels.items())])[0]


def later(settings, **changes):
    """The settings in another class, with their fields in another order and three more."""
    defaults = asdict(settings) | {"calibration": None, "rounding": "nearest"}
    members = [(name, object, field(default=value)) for name, value in reversed(defaults.items())]
    members.append(("exempt", list, field(default_factory=list)))
    return make_dataclass("Renamed", members)(**changes)


def with_options(job, **changes):
    return replace(job, devices=(later(job.devices[0], **changes),))


def test_later_settings_at_their_defaults_leave_the_digest(job):
    assert digest(job) == old_digest("defaults")
    job = replace(with_options(job), preprocessing=later(job.preprocessing))
    assert digest(job) == old_digest("defaults")


@pytest.mark.parametrize("change", [{"calibration": "card.json"}, {"threads": 3}, {"device_id": 1}])
def test_options_that_affect_only_time_leave_the_digest(job, change):
    assert digest(with_options(job, **change)) == old_digest("defaults")


def test_each_value_of_a_later_setting_has_its_own_digest(job):
    changes = [{}, {"rounding": "up"}, {"rounding": Path("down")}, {"exempt": ["up"]}]
    jobs = [with_options(job, **change) for change in changes]
    jobs.append(replace(job, preprocessing=later(job.preprocessing, rounding="up")))
    assert len(set(map(digest, jobs))) == len(jobs)


def test_a_value_whose_text_could_change_is_refused(job):
    with pytest.raises(TypeError, match="no stable text for a Preprocessing"):
        digest(with_options(job, rounding=Preprocessing()))
