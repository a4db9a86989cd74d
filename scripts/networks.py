"""Check whole networks on cpu and sim, and print the table of docs/models.md.

python scripts/networks.py ../shared/networks/*.onnx ../shared/models/ultraface.onnx

Each must match the outputs in the .npz file beside it, validate, and be one launch with no host
step. A network that ends in NonMaxSuppression is timed up to its first host step.
"""

import argparse
import sys
import warnings
from itertools import takewhile
from pathlib import Path

from im2cube import Session
from im2cube.errors import HostFallbackWarning
from im2cube.validate import validate

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.conformance.networks import WITH_HOST_TAIL, error, recorded, tolerance


def check(path, device, validates):
    """A row's cells, and what is wrong."""
    name, faults = path.stem, []
    with Session(path, device, strict=name != WITH_HOST_TAIL) as session:
        feeds, expected = recorded(path, session)
        found = error(name, session.run(None, feeds), expected)
        if not found < tolerance(name, device):
            faults.append(f"is off by {found:.1e}")
        if validates and not (result := validate(session, feeds)).passed:
            faults.append(f"does not validate, at {result.first_bad}")
        cells = [f"{found:.0e}"]
        if device == "sim":
            us, share, launches = modelled(session.plan(feeds), feeds)
            cells += [f"{us:,.0f}", f"{share:.0%}"]
            faults += [f"takes {launches} launches"] * (launches != 1)
    return cells, [f"{name} on {device} {fault}" for fault in faults]


def modelled(plan, feeds):
    """The device's time, the share of the steps with multiply-adds, and the launches."""
    times = plan.profile(feeds, warmup=0, repeats=1, timeline=False).steps
    steps = list(
        takewhile(lambda pair: pair[0].unit != "host", zip(plan.steps, times, strict=True))
    )
    total = sum(time.samples_us[0] + time.launch_us for _, time in steps)
    multiplying = sum(time.samples_us[0] for step, time in steps if step.macs)
    return total, multiplying / total, sum(time.launches for _, time in steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--no-validate", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", HostFallbackWarning)
    print("| Network | Error on `cpu` | Error on `sim` | Modelled µs | In multiply-adds |")
    print("|---|--:|--:|--:|--:|")
    faults = []
    for path in args.models:
        row = [f"`{path.stem}`"]
        for device in ("cpu", "sim"):
            cells, found = check(path, device, not args.no_validate)
            row, faults = row + cells, faults + found
        print("|", " | ".join(row), "|", flush=True)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
