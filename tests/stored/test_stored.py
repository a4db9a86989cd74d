"""What release 0.1.0 wrote for users still opens, whole."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from im2cube import Session
from im2cube.a2.target.chips import calibrated_chip
from im2cube.common.options import Options
from im2cube.errors import ReplanWarning
from im2cube.inputs import Preprocessing
from im2cube.validate import validate
from tests.cli.support import cli
from tests.stored.inputs import COMMANDS, prepare


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare()
    with zipfile.ZipFile(Path(__file__).with_name("d716e49.zip")) as archive:
        archive.extractall()


def read(name):
    return json.loads(Path(name).read_text())


def test_eval_results_resume():
    old = Path("results.jsonl").read_bytes()
    args = *COMMANDS[0].split(), "--preprocess", "imagenet", "--max-skipped", 1
    done = cli(*args)
    assert done.status == 0 and done.out.startswith("Resumed after 3 of 6"), done
    new = Path("results.jsonl").read_bytes()
    assert new.startswith(old) and len(new.splitlines()) == 7
    assert cli(*args).out.startswith("Resumed after 6 of 6")


@pytest.mark.parametrize("name", ["quantized", "host"])
def test_a_baseline_gives_each_step_its_old_time(name):
    old = read(f"{name}.json")
    done = cli("bench", f"{name}.onnx", "--repeats", 1, "--compare", f"{name}.json", "--json", "-")
    assert "this is" not in done.err  # the old "modelled" is taken for today's "mixed"
    assert done.json["old_latency_us"] == old["latency_us"]
    assert [x["old_us"] for x in done.json["layers"]] == [x["us"] for x in old["layers"]]


def test_a_dump_serves_as_golden_tensors():
    feeds = {"x": np.load("x.npy")}
    result = validate("quantized.onnx", feeds, golden="dump")
    assert result.passed and result.golden.compared == 4
    (entry,) = (each for each in read("dump/index.json")["tensors"] if each["tensor"] == "xq")
    np.save(path := Path("dump", entry["device"]), np.load(path) + 9)
    assert validate("quantized.onnx", feeds, golden="dump").first_bad == "q"


def test_a_dump_of_a_later_format_is_refused():
    Path("dump/index.json").write_text(json.dumps(read("dump/index.json") | {"format_version": 2}))
    assert "upgrade" in cli("validate", "quantized.onnx", "x.npy", "--golden", "dump").refusal


def test_a_calibration_profile_sets_every_constant_that_it_holds():
    constants = read("profile.json")["constants"]
    model = calibrated_chip(Options(calibration="profile.json")).model
    for name in ("scalar_operation", "first_run_operation"):  # now of a machine instruction
        constants[name] /= 1.11
    assert {name: getattr(model, name) for name in constants} == constants


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("cropping", Preprocessing(mean=(0,), std=(1,), crop=0.5)),  # format 1
        ("letterboxing", Preprocessing(crop=None, bgr=True, letterbox=True)),  # format 2
    ],
)
def test_preprocessing_is_read_and_written_again_in_format_2(folder, expected):
    found = Preprocessing.of(Session(f"{folder}/model.onnx", "numpy").model)
    assert found == expected
    assert json.loads(*found.as_metadata().values())["format_version"] == 2


def test_a_compiled_folder_runs_with_its_options_and_compiles_again():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), np.uint8)
    scaled = (pixels.transpose(0, 3, 1, 2) / 255).astype(np.float32)
    (expected,) = Session("model.onnx", "numpy").run(None, {"x": scaled})
    with pytest.warns(ReplanWarning):
        session = Session("cropping", "sim")
    assert (session.precision, session.options.fuse) == ("fp32", False)
    assert_allclose(session.run(None, {"x": pixels})[0], expected, atol=1e-3)
    assert cli("compile", "cropping", "-o", "cropping", "--json", "-").json["batches"] == [1, 2]
    assert not Path("cropping/plans.bin").exists()
    assert cli("run", "letterboxing", "red.ppm").status == 0
