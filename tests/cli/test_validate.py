import csv
import json

import numpy as np
import pytest

from tests.cli.support import cli
from tests.validate.support import block, overflowing, with_input, zero_channel

MSIT_COLUMNS = {
    *("CosineSimilarity", "MaxAbsoluteError", "RelativeEuclideanDistance"),
    *("KullbackLeiblerDivergence", "RootMeanSquareError", "MeanRelativeError"),
}


@pytest.fixture
def model(tmp_path):
    return block().save(tmp_path / "block.onnx")


@pytest.fixture
def faulty(tmp_path):
    path = tmp_path / "faulty.onnx"
    path.write_bytes(with_input(block().model(), "head", 1, zero_channel).SerializeToString())
    return path


def test_a_pass(model, tmp_path):
    run = cli("validate", model, "--csv", tmp_path / "v.csv", "--json", "-")
    result = run.json
    assert (run.status, run.err) == (0, "")
    assert (result["passed"], result["first_bad"], result["device"]) == (True, None, "sim")
    with (tmp_path / "v.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {*rows[0]} >= MSIT_COLUMNS
    for row, step in zip(rows, result["steps"], strict=True):
        assert (row["Nodes"], row["Unit"]) == (", ".join(step["nodes"]), step["unit"])
        assert float(row["MaxAbsoluteError"]) == step["max_abs_error"]
        assert step["status"] == "pass" and step["cosine"] > 0.9999


def test_a_failure_ends_with_the_node_and_the_pattern(model, faulty):
    run = cli("validate", faulty, "--golden", model, "--device", "cpu")
    assert run.status == 1
    assert run.out.splitlines()[-1].endswith("first bad node is head (channel 5; every pixel)")


def test_of_several_inputs_the_failing_one_is_shown(tmp_path):
    path = overflowing().save(tmp_path / "m.onnx")
    net = overflowing()
    for name, scale in (("quiet", 1e-3), ("loud", 1.0)):
        np.save(tmp_path / name, net.feeds["x"] * scale)
    path.write_bytes(with_input(net.model(), "first", 2, np.zeros_like).SerializeToString())
    files = [tmp_path / "quiet.npy", tmp_path / "loud.npy", tmp_path / "quiet.npy"]
    run = cli("validate", path, *files, "--no-guard", "--json", tmp_path / "v.json")
    runs = json.loads((tmp_path / "v.json").read_text())["runs"]
    assert [each["first_bad"] for each in runs] == [None, "up", None]
    assert run.status == 1 and "loud.npy" in run.out
    assert "--keep-fp32 up --keep-fp32 mix --keep-fp32 down" in run.out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--golden", "absent.onnx"], "absent.onnx"),
        (["--csv", "absent/v.csv"], "does not exist"),
        (["--tolerance", "-1"], "tolerance must be a number from 0"),
        (["--dump", __file__], "cannot dump"),
    ],
)
def test_refusals(model, args, cause):
    assert cause in cli("validate", model, "--device", "cpu", *args).refusal


def test_mobilenet_fits_one_screen():
    flags = ("--untrained", "--shape", "input:1,3,64,64", "--device", "cpu")
    run = cli("validate", "mobilenet-v2", *flags)
    lines = run.out.splitlines()
    assert len(lines) <= 80 and max(map(len, lines)) <= 100
    assert run.status == 0 and lines[-1].startswith("PASS")
    assert run.err == "warning: the weights are untrained, so the classes mean nothing\n"
