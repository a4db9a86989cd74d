import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from im2cube import Error
from im2cube.quantize import quantize
from tests.cli.support import cli
from tests.inputs.support import COLOURS, save_colour_model, save_photo


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_colour_model("m.onnx")
    save_photo(Path("red.png"), "red")
    np.save("x.npy", np.ones((3, 8, 8)))
    Path("list.csv").write_text("red.png,4")
    Path("labels.txt").write_text("\n".join(COLOURS))
    Path("link").symlink_to("m.onnx")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("run m.onnx --json red.png", "--json takes the file to write"),
        ("validate m.onnx --html x.npy", "--html takes the file to write"),
        ("bench m.onnx --trace link", "also an input"),
        ("run m.onnx x=x.npy -o x.npy", "also an input"),
        ("run m.onnx --labels labels.txt --json labels.txt", "also an input"),
        ("eval m.onnx list.csv --json ./list.csv", "also an input"),
        ("eval m.onnx list.csv --results out --json out", "another output"),
        ("bench m.onnx --csv out --html out", "another output"),
        ("bench m.onnx --csv -", "Only --json"),
        ("run m.onnx -o -", "Only --json"),
        ("validate m.onnx --html --all", "got --all"),
    ],
)
def test_a_slip_in_naming_an_output_costs_no_file(args, words):
    before = contents()
    assert words in cli(*args.split()).refusal
    assert contents() == before


def test_outputs_may_share_a_device_and_replace_a_baseline():
    bench = ("bench", "m.onnx", "--device", "numpy", "--json", "old.json")
    assert cli(*bench, "--csv", os.devnull, "--html", os.devnull).status == 0
    assert cli(*bench, "--compare", "old.json").status == 0


@pytest.mark.parametrize("file", ["labels.txt", "new.json"])
def test_a_read_only_place_is_refused_before_the_work(monkeypatch, file):
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # root may write anywhere
    result = cli("run", "m.onnx", "--json", file)
    assert "read-only" in result.refusal
    assert not result.out


def test_external_weights_are_inputs_too():
    onnx.save(
        onnx.load("m.onnx"), "e.onnx", save_as_external_data=True, location="w", size_threshold=64
    )
    before = contents()
    for line in ("quantize e.onnx x.npy -o w", "validate m.onnx --golden e.onnx --csv w"):
        assert "also an input" in cli(*line.split()).refusal
    for output in ("w", "e.onnx", "x.npy"):
        with pytest.raises(Error, match="also an input"):
            quantize("e.onnx", "x.npy", output)
    assert contents() == before


@pytest.mark.parametrize("text", ["notes", "[]", '{"format_version": 1, "tensors": [{}]}'])
def test_a_dump_replaces_only_the_index_of_a_dump(text):
    args = "validate", "m.onnx", "--device", "cpu", "--dump"
    Path("index.json").write_text(text)
    before = contents()
    assert "not the index of a dump" in cli(*args, ".").refusal
    assert contents() == before
    assert cli(*args, "dump").status == cli(*args, "dump").status == 0
