"""Validate models at every precision of a device, and show how near each comes to a false alarm.

python -m scripts.check.validate_all ../shared/models/*.onnx --device sim
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from im2cube.cpu import features
from im2cube.graph.load import load_model
from im2cube.validate import validate


def saved_feeds(path, model):
    """The inputs in the .npz file beside the model, if there is one."""
    if not (saved := path.with_suffix(".npz")).exists():
        return None
    return {value.name: np.load(saved)[value.name] for value in model.inputs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--device", default="sim")
    parser.add_argument("--precision", action="append")
    args = parser.parse_args()
    offered = features().precisions if args.device == "cpu" else ("fp16", "bf16", "fp32")
    passed = True
    for path in args.models:
        model = load_model(path)
        for precision in args.precision or offered:
            result = validate(
                model, saved_feeds(path, model), device=args.device, precision=precision
            )
            worst = max((check.worst or 0 for check in result.steps), default=0)
            verdict = "pass" if result.passed else f"FAIL at {result.first_bad}"
            drift = f"drift {result.drift:.1e}, peak drift {result.peak_drift:.1e}"
            print(f"{path} {precision}: {verdict}, worst {worst:.0%}, {drift}", flush=True)
            passed &= result.passed
    sys.exit(not passed)


if __name__ == "__main__":
    main()
