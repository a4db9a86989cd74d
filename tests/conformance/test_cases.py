"""Small models give the right outputs, and `validate` raises no false alarm on them."""

import json

import onnx
import pytest

from im2cube import Session
from im2cube.validate import validate
from tests.conformance.support import DEVICES, FP16_TOLERANCE, assert_close, run_allowing_host
from tests.conformance.variants import VARIANTS
from tests.support import shared_files

FOLDERS = {"cases": 35, "cases-operators": 18, "cases-layers": 14}
CASES = sorted(
    f"{folder}/{path.parent.name}"
    for folder in FOLDERS
    for path in shared_files(f"{folder}/*/model.onnx")
)
NUMERICS = sorted(path.parent.name for path in shared_files("cases-numerics/*/model.onnx"))


def read_tensors(folder, kind):
    paths = sorted(folder.glob(f"{kind}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_case_is_missed(shared, folder):
    listed = json.loads((shared / folder / "cases.json").read_text())
    assert {f"{folder}/{name}" for name in listed} <= set(CASES)
    assert len(listed) == FOLDERS[folder]
    assert len(NUMERICS) == 13


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_case(shared, name, device):
    path = shared / name
    case = json.loads((path.parent / "cases.json").read_text())[path.name]
    tolerance = FP16_TOLERANCE if device == "sim" else case["tolerance"]
    strict = device in case["strict"] if "strict" in case else not case.get("host_steps")
    with Session(path / "model.onnx", device, strict=strict) as session:
        names = [value.name for value in session.get_inputs()]
        for folder in path.glob("test_data_set_*"):
            feeds = dict(zip(names, read_tensors(folder, "input"), strict=True))
            outputs, expected = session.run(None, feeds), read_tensors(folder, "output")
            assert [each.dtype for each in outputs] == [each.dtype for each in expected]
            assert_close(outputs, expected, tolerance)
        if device != "numpy":
            assert not validate(session, feeds if path.parent.name != "cases" else None).failures


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NUMERICS)
def test_a_case_that_is_hard_for_the_numbers(shared, name, device):
    cases = shared / "cases-numerics"
    tolerance = json.loads((cases / "cases.json").read_text())[name]["tolerance"]
    model, folder = onnx.load(cases / name / "model.onnx"), cases / name / "test_data_set_0"
    names = [value.name for value in model.graph.input]
    feeds = dict(zip(names, read_tensors(folder, "input"), strict=True))
    outputs, _ = run_allowing_host(model, device, feeds)
    expected = read_tensors(folder, "output")
    assert_close(outputs, expected, FP16_TOLERANCE if device == "sim" else tolerance)


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, device):
    net, names = VARIANTS[name]()
    with Session(net.model(*names), device, strict=True) as session:
        outputs = session.run(None, net.feeds)
        if device == "cpu" or name.endswith("-0"):  # on sim, one of each kind, for time
            assert not validate(session, net.feeds).failures
    tolerance = FP16_TOLERANCE if device == "sim" or net.dtype.itemsize == 2 else 1e-5
    assert_close(outputs, net.expected(*names), tolerance)
