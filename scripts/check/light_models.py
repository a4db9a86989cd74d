"""Run ONNX's `light` models, which ship with onnx, and compare with their recorded outputs.

    python -m scripts.check.light_models [DEVICE...]

Their weights are all one number, so this shows that a graph runs, and little about arithmetic.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import onnx

from im2cube import Session
from im2cube.errors import HostFallbackWarning
from im2cube.model.feeds import check_feeds

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
TOLERANCE = 1e-3


def check(path: Path, device: str) -> bool:
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(FOLDER / f"{path.stem}_output_0.pb"))
    start = time.perf_counter()
    # Such weights take activations far past the range of fp16.
    with Session(path, device, "fp32") as session:
        (value,) = session.get_inputs()
        ramp = np.linspace(0, 1, np.prod(value.shape), endpoint=False).reshape(value.shape)
        feeds = check_feeds(session.model, {value.name: ramp})
        (output,) = session.run(None, feeds)
        on_host = {step.operator for step in session.plan(feeds).steps if step.unit == "host"}
    error = np.linalg.norm(output - expected) / np.linalg.norm(expected)
    host = "all" if device == "numpy" else ", ".join(sorted(on_host)) or "none"
    seconds = time.perf_counter() - start
    print(f"{path.stem:20} {device:6} error {error:.0e} {seconds:6.1f} s  host steps: {host}")
    return bool(error < TOLERANCE)


if __name__ == "__main__":
    warnings.simplefilter("ignore", HostFallbackWarning)
    devices = sys.argv[1:] or ["numpy", "cpu", "sim"]
    results = [check(path, device) for device in devices for path in sorted(FOLDER.glob("*.onnx"))]
    sys.exit(0 if all(results) else 1)
