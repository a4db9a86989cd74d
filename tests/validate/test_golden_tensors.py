"""Another runtime's tensors as the reference."""

import numpy as np
import onnx
import pytest

from im2cube import Error
from im2cube.validate import validate
from tests.cli.support import cli

TEXT = """
    <ir_version: 8, opset_import: ["" : 17]>
    net (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) <float[2, 2, 1, 1] w = {1, 2, -3, 1}> {
        [first] a = Conv(x, w)
        [relu] b = Relu(a)
        [second] c = Conv(b, w)
        [gate] y = Sigmoid(c)
    }
"""
NODES = {"first": "/first/out:0", "relu": "b", "second": "c", "gate": "y"}


@pytest.fixture
def model(tmp_path):
    plain = onnx.parser.parse_model(TEXT)
    plain.graph.node[0].output[0] = plain.graph.node[1].input[0] = NODES["first"]
    onnx.save(plain, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def tensors(wrong=None):
    """As a runtime gives them that has one element wrong at one node, and goes on from there."""
    weight = np.float32([[1, 2], [-3, 1]])
    values = {"x": np.random.default_rng(0).standard_normal((1, 2, 4, 4), np.float32)}
    value = values["x"]
    for node, name in NODES.items():
        if node in ("first", "second"):
            value = np.einsum("oc,nchw->nohw", weight, value)
        else:
            value = np.maximum(value, 0) if node == "relu" else 1 / (1 + np.exp(-value))
        value[0, 1, 2, 3] += 0.5 * (node == wrong)
        values[name] = value
    return values


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("wrong", [None, *NODES])
def test_the_first_node_that_differs_is_named_even_inside_a_step(model, tmp_path, device, wrong):
    np.savez(tmp_path / "g.npz", **tensors(wrong))
    result = validate(model, golden=tmp_path / "g.npz", device=device)
    assert (result.first_bad, result.golden.compared) == (wrong, 4)
    assert [check.fault.index for check in result.failures] == [(0, 1, 2, 3)] * bool(wrong)


@pytest.mark.parametrize("spelling", ["_first_out_0", "first/out:0", "first.out.0"])
def test_a_folder_may_spell_names_as_files_can(model, tmp_path, spelling):
    values = tensors("first")
    values |= {spelling: values.pop(NODES["first"])[0], "stray": np.zeros(1)}
    for name, value in values.items():
        (tmp_path / "g" / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / "g" / f"{name}.npy", value)
    run = cli("validate", model, "--golden", tmp_path / "g", "--device", "cpu")
    assert run.status == 1 and "the first bad node is first" in run.out
    assert "No tensor of the model is named stray" in run.out


def test_outputs_alone_will_do_and_a_wrong_shape_fails(model, tmp_path):
    right, feeds = tensors()["y"], {"x": tensors()["x"]}
    for value, bad in ((right, None), (right * 1.01, "gate"), (right.reshape(4, 4, 2), "gate")):
        np.savez(tmp_path / "g.npz", y=value)
        assert validate(model, feeds, golden=tmp_path / "g.npz", device="cpu").first_bad == bad


def test_one_devices_dump_is_anothers_reference(model, tmp_path):
    feeds = {"x": tensors()["x"]}
    validate(model, feeds, dump=tmp_path / "d", device="cpu")
    result = validate(model, feeds, golden=tmp_path / "d", device="sim")
    assert result.passed and result.golden.compared >= 2
    with pytest.raises(Error, match="holds the golden"):
        validate(model, feeds, golden=tmp_path / "d", dump=tmp_path / "d")


def test_tensors_that_cannot_be_a_reference_are_refused(model, tmp_path):
    np.savez(tmp_path / "other.npz", z=np.zeros(3))
    np.savez(tmp_path / "g.npz", **tensors())
    (tmp_path / "empty").mkdir()
    for name, cause in (("other.npz", "holds 'z'"), ("g.npz", "another input"), ("empty", ".npy")):
        with pytest.raises(Error, match=cause):
            validate(model, {"x": -tensors()["x"]}, golden=tmp_path / name, device="cpu")
