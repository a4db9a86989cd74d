from pathlib import Path

import numpy as np
import onnx
import pytest

from im2cube import Session
from im2cube.execution.batching import with_input_shapes
from im2cube.graph.load import load_model
from tests.conformance.support import DEVICES, run_allowing_host
from tests.support import relative_l2

WITHOUT_HOST_STEPS = (
    "efficientnet-b0-untrained",
    "mobilenet-v1-0.75",
    "mobilenet-v2",
    "mobilenet-v3-large-untrained",
    "mobilenet-v4-small-untrained",
    "roll-dynamo",
    "roll-flat",
    "roll-legacy",
)
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def test_no_model_is_missed(shared):
    names = {path.stem for path in shared.glob("models/*.onnx")}
    assert names == {*WITHOUT_HOST_STEPS, "ultraface"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*WITHOUT_HOST_STEPS, "ultraface"])
def test_a_model_matches_its_recorded_outputs(shared, name, device):
    model = load_model(shared / f"models/{name}.onnx")
    with np.load(shared / f"models/{name}.npz") as recorded:
        outputs, used_host = run_allowing_host(model, device, {"input": recorded["input"]})
        for value, output in zip(model.outputs, outputs, strict=True):
            assert relative_l2(output, recorded[value.name]) < (1e-2 if device == "sim" else 1e-4)
    assert not (used_host and name in WITHOUT_HOST_STEPS)


@pytest.mark.parametrize("name", ["mobilenet-v3-large-untrained", "ultraface"])
def test_an_export_with_a_fixed_batch_takes_another(shared, name):
    with np.load(shared / f"models/{name}.npz") as recorded:
        batch = np.concatenate([np.zeros_like(recorded["input"]), recorded["input"]])
        model = with_input_shapes(
            load_model(shared / f"models/{name}.onnx"), {"input": batch.shape}
        )
        outputs, _ = run_allowing_host(model, "cpu", {"input": batch})
        assert relative_l2(outputs[0][1:], recorded[model.outputs[0].name]) < 1e-4


@pytest.mark.parametrize(
    ("name", "device"),
    [("roll-dynamo", "cpu"), ("roll-dynamo", "sim"), ("roll-flat", "sim"), ("roll-legacy", "sim")],
)
def test_an_exported_roll_is_one_exact_step(shared, name, device):
    with np.load(shared / f"models/{name}.npz") as recorded:
        feeds, expected = {"input": recorded["input"]}, recorded["output"]
    with Session(shared / f"models/{name}.onnx", device) as session:
        assert [step.operator.split()[0] for step in session.plan(feeds).steps] == ["Roll"]
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *[(name, "cpu") for name in ("squeezenet", "shufflenet", "inception_v2", "densenet121")],
        ("shufflenet", "numpy"),
        ("shufflenet", "sim"),
    ],
)
def test_a_light_model_runs(name, device):
    """scripts.check.light_models runs all of them, on every device."""
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(LIGHT / f"light_{name}_output_0.pb"))
    with Session(LIGHT / f"light_{name}.onnx", device, strict=True) as session:
        (value,) = session.get_inputs()
        ramp = np.linspace(0, 1, np.prod(value.shape), endpoint=False).reshape(value.shape)
        (output,) = session.run(None, {value.name: ramp})
    assert relative_l2(output, expected) < 1e-2
