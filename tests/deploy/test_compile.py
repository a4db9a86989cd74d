"""`im2cube compile`, and the other commands on its folders."""

import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from im2cube import Session, zoo
from im2cube.deploy import compile as compiling
from im2cube.errors import HostFallbackWarning
from tests.cli.support import cli
from tests.deploy.support import classifier, compiled, contents, images, no_search
from tests.evaluate.support import save_data_set
from tests.guard.test_guard import offset_input
from tests.inputs.support import save_colour_model
from tests.models import Net

PHOTO = zoo.sample_photo()


def test_it_says_what_it_wrote():
    classifier().save("m.onnx")
    result = cli("compile", "m.onnx", "-o", "f", "--batches", "8,1,8", "--json", "-").json
    assert (result["batches"], result["any_batch"], result["library"]) == ([1, 8], True, None)
    assert result["inputs"] == [{"name": "x", "type": "float32", "shape": [1, 3, 4, 4]}]
    assert sorted(contents("f")) == ["manifest.json", "model.onnx", "tilings.json"]
    assert not any(os.fsencode(Path.cwd()) in data for data in contents("f").values())
    assert "no bisheng here" in cli("compile", "m.onnx", "-o", "f").out


def test_every_command_uses_the_stored_tilings():
    save_colour_model("m.onnx", batch=1)
    save_data_set(Path("data"))
    cli("compile", "m.onnx", "-o", "f", "--batches", "2,4", "--precision", "bf16", "--buffers", 1)
    np.save("five.npy", images(5, 8)["x"])
    expected = cli("eval", "m.onnx", "data", "--json", "-").json["top1"]

    def result(*args):
        done = cli(*args, "--device", "sim", "--json", "-")
        assert (done.status, "planning" in done.err) == (0, False), done.err
        return done.json

    with no_search():
        assert len(result("run", "f", PHOTO, "five.npy")["results"]) == 6
        assert result("validate", "f", PHOTO)["precision"] == "bf16"
        assert result("inspect", "f")["batch"] == 2
        assert result("bench", "f", "--batch", 3)["batch"] == 4
        assert len(result("run", "f", PHOTO, PHOTO, "--batch", 3)["results"]) == 2
        assert result("eval", "f", "data", "--max-skipped", 1)["top1"] == expected
        assert result("eval", "f", "data", "--max-skipped", 1, "--batch", 7)["top1"] == expected
    assert "buffers=1, not 2" in cli("inspect", "f", "--buffers", 2).err
    assert cli("validate", "m.onnx", "--golden", "f").status == 0
    assert cli("validate", "f", "--batch", 5).status == 0


def test_compiling_a_folder_keeps_its_settings():
    flags = ("--batches", "2,3", "--uint8", "--precision", "bf16", "--shape", "x:1,3,6,6", "--bgr")
    folder = compiled(classifier(), *flags, "--preprocess", "raw", "--no-fuse")
    before = contents(folder)
    assert cli("compile", folder, "-o", folder, "--uint8").status == 0
    assert contents(folder) == before
    changed = cli("compile", folder, "-o", folder, "--fuse", "--batch", 5, "--json", "-").json
    assert (changed["batches"], changed["options"]["fuse"]) == ([5], True)


def test_bytes_are_normalised_in_one_step_on_the_device():
    folder = compiled(classifier(), "--uint8", "--preprocess", "imagenet", "--strict")
    steps = cli("inspect", folder, "--json", "-").json["steps"]
    assert [step["nodes"] for step in steps][1] == ["conv1", "relu2"]


def test_a_folder_for_the_cpu_has_no_plans():
    folder = compiled(classifier(), "--device", "cpu")
    assert sorted(contents(folder)) == ["manifest.json", "model.onnx"]
    assert cli("run", folder, "--batch", 3).err == ""
    assert "compiled for cpu" in cli("run", folder, "--device", "sim").err


@pytest.mark.parametrize("inline_bytes", [compiling.MAX_INLINE_BYTES, 0])
def test_external_data_comes_along(monkeypatch, inline_bytes):
    monkeypatch.setattr(compiling, "MAX_INLINE_BYTES", inline_bytes)
    net = classifier()
    onnx.save(net.model(), "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert cli("compile", "m.onnx", "-o", "f").status == 0
    Path("w.bin").unlink()
    assert Path("f/model.onnx.data").exists() == (inline_bytes == 0)
    assert_allclose(Session("f", "sim").run(None, net.feeds), net.expected(), atol=0.02)


def test_steps_that_are_planned_late_get_every_kernel(cann, monkeypatch):
    built = []

    def build(toolkit, programs, target):
        built.append(programs)
        target.touch()

    monkeypatch.setattr(compiling, "build_library", build)
    net = Net()
    x = net.Relu(net.input((4, 3, 4, 4)))
    chosen = net.Greater(net.ReduceMean(net.input((4, 2)), axes=[1], keepdims=0), 0.0)
    net.conv(net.Compress(x, chosen, axis=0), 3, 8)
    result = cli("compile", net.save("m.onnx"), "-o", "f", "--device", "sim")
    assert "planned as they run" in result.out and built == [None]
    net.feeds["x1"] = np.float32([[1, 1], [-1, -1], [1, 1], [1, 1]])
    with pytest.warns(HostFallbackWarning):
        assert_allclose(Session("f", "sim").run(None, net.feeds), net.expected(), atol=0.02)


def test_a_zoo_name_is_never_a_folder(monkeypatch):
    monkeypatch.setattr("im2cube.zoo.build.build_model", lambda *_: classifier().model())
    assert (
        cli(
            "compile",
            "resnet-18",
            "-o",
            "resnet-18",
            "--untrained",
            "--uint8",
            "--preprocess",
            "raw",
        ).status
        == 0
    )
    with pytest.warns(UserWarning, match=r"the folder is \./resnet-18"):
        assert Session("resnet-18").get_inputs()[0].type == "tensor(float)"
    assert Session("./resnet-18").get_inputs()[0].type == "tensor(uint8)"


@pytest.mark.parametrize(
    ("shape", "dtype", "flags"),
    [
        ((1, 3, 6, 4), np.float32, "--preprocess ultralytics"),
        ((1, 3, 6, 4), np.float16, "--mean 0.1,0.5,0.9 --std 1,2,3 --bgr --crop 0.5"),
        ((1, 6, 4, 3), np.float32, "--preprocess imagenet --mean 0.1,0.5,0.9 --bgr"),
        ((1, 1, 6, 4), np.float32, "--preprocess tensorflow"),
        ((1, 3, 6, 4), np.uint8, ""),
    ],
)
def test_bytes_give_what_the_photo_gave_as_floats(shape, dtype, flags):
    net = Net()
    net.Relu(net.Add(net.Cast(net.input(np.zeros(shape, dtype)), to=1, name=""), 3.0, name=""))
    folder = compiled(net, "--uint8", *flags.split(), "--keep-fp32", "Add_1")
    (given,) = Session(folder).get_inputs()
    assert (given.name, given.type, given.shape[1:3]) == ("x", "tensor(uint8)", [6, 4])
    cli("run", "m.onnx", PHOTO, *flags.split(), "-o", "floats.npy")
    for device, tolerance in (("cpu", 1e-3), ("sim", 1e-2)):
        assert cli("run", folder, PHOTO, "--device", device, "-o", "bytes.npy").status == 0
        assert_allclose(np.load("bytes.npy"), np.load("floats.npy"), atol=tolerance)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("m.onnx", "--output"),
        ("m.onnx -o f --batches 0", "like 1,8,32"),
        ("m.onnx -o f --batches 1,x", "like 1,8,32"),
        ("m.onnx -o f --batches 1 --batch 2", "not both"),
        ("m.onnx -o f --batches 99999999999", "limit"),
        ("m.onnx -o f --json f/out.json", "f"),
        ("m.onnx -o m.onnx", "also an input"),
        ("m.onnx -o row.onnx", "it is a file"),
        ("m.onnx -o absent/f", "absent does not exist"),
        ("m.onnx -o f --device npu", "CANN was not found"),
        ("absent.onnx -o f", "not found"),
        ("row.onnx -o f --uint8", "1 or 3 channels"),
        ("fed.onnx -o f", "'x1' is a weight"),
    ],
)
def test_a_refusal_leaves_nothing_behind(args, words):
    classifier().save("m.onnx")
    row, fed = Net(), Net()
    row.Relu(row.input((1, 8)))
    fed.Conv(fed.input((1, 1, 2, 2)), fed.input((1, 1, 1, 1)))
    row.save("row.onnx"), fed.save("fed.onnx")
    before = contents(".")
    assert words in cli("compile", *args.split()).refusal
    assert contents(".") == before


def test_only_an_empty_or_a_compiled_folder_is_replaced(monkeypatch):
    Path("folder").mkdir()
    folder = compiled(classifier())
    compiled(classifier(), "--batch", 2)
    assert "also an input" in cli("run", folder, "--json", folder / "manifest.json").refusal
    (folder / "notes.txt").write_text("mine")
    Path("theirs").mkdir()
    Path("theirs/manifest.json").write_text('{"files": {}}')
    for target, words in ((folder, "did not write its notes.txt"), ("theirs", "neither empty")):
        before = contents(target)
        assert words in cli("compile", "m.onnx", "-o", target).refusal
        assert contents(target) == before
    Path("here").mkdir()
    monkeypatch.chdir("here")
    assert "current folder" in cli("compile", "../m.onnx", "-o", ".").refusal


@pytest.mark.parametrize("failing", ["write_bytes", "rename"])
def test_the_old_folder_outlives_a_failure(monkeypatch, failing):
    folder = compiled(classifier())
    before, real = contents(folder), getattr(Path, failing)

    def full(path, *args):
        if ".partial" in str(path):
            raise OSError(28, "No space left on device")
        return real(path, *args)

    monkeypatch.setattr(Path, failing, full)
    assert "No space left" in cli("compile", "m.onnx", "-o", folder, "--batch", 2).refusal
    assert contents(folder) == before and sorted(Path().iterdir()) == [folder, Path("m.onnx")]


@pytest.mark.filterwarnings("error::im2cube.errors.WidenedWarning")
def test_inputs_settle_the_plan_and_the_folder_stores_it():
    net, x = offset_input()
    net.save("m.onnx")
    np.save("warm.npy", net.feeds[x])
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        assert (
            "first"
            in cli("compile", "m.onnx", "warm.npy", "-o", "f", "--json", "-").json["widened"]
        )
    assert cli("compile", "f", "-o", "f").status == 0
    with no_search():
        (result,) = Session("f", "sim").run(None, net.feeds)
    assert_allclose(result, net.expected()[0], atol=0.01)
