"""Plant each kind of fault in each conv of a model in turn, and count what `validate` names.

    python -m scripts.check.faults ../shared/models/mobilenet-v2.onnx --device sim

The model is a float or a QDQ one, and its input comes from the .npz file beside it.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from scripts.check.faults import floats, int8
from scripts.check.faults.target import OUTCOMES, try_fault


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--precision")
    parser.add_argument("--every", type=int, default=1, help="take only every so many convs")
    parser.add_argument("--whole", action="store_true", help="run the whole model each time")
    args = parser.parse_args()
    model = onnx.load(args.model)
    kind = int8 if any(node.op_type == "QuantizeLinear" for node in model.graph.node) else floats
    name = model.graph.input[0].name
    feeds = {name: np.load(args.model.with_suffix(".npz"))[name].astype(np.float32)}
    counts, smallest = defaultdict(Counter), np.inf
    for target in islice(kind.targets(model, feeds), 0, None, args.every):
        if args.whole:
            target = replace(target, model=model, feeds=feeds)
        for fault in kind.FAULTS:
            outcome, change = try_fault(target, fault, device=args.device, precision=args.precision)
            counts[fault.__name__][outcome] += 1
            if outcome == "named":
                smallest = min(smallest, change)
            elif outcome != "no effect":
                print(f"{outcome}: {fault.__name__} in {target.conv}, a change of {change:.1e}")
    print(f"{'':22}" + "".join(f"{outcome:>11}" for outcome in OUTCOMES))
    for name, count in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{name:22}" + "".join(f"{count[outcome]:11}" for outcome in OUTCOMES))
    print(f"The smallest change named: {smallest:.1e} of its conv's largest output.")


if __name__ == "__main__":
    main()
