"""Run harsh random graphs, and count those that are right or that `validate` names a step of.

    python -m tests.conformance.many_graphs --count 2000 --device sim

Each that is not right is printed with its seed. It is a fault if it is right in fp32, or if
`validate` does not even warn of it.
`--first SEED --count 1 --save DIR` writes that graph and its inputs, for `im2cube validate`.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from tests.conformance.random_graphs import TOLERANCES, outcome, random_graph


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", choices=TOLERANCES, default="sim")
    parser.add_argument("--no-fuse", dest="fuse", action="store_false")
    parser.add_argument("--no-guard", dest="guard", action="store_false")
    parser.add_argument("--validate-every", type=int, default=4, metavar="N", help="right graph")
    parser.add_argument("--save", type=Path, metavar="DIR")
    args = parser.parse_args()
    counts = Counter()
    for seed in range(args.first, args.first + args.count):
        if args.save:
            net, names = random_graph(seed, harsh=True)
            net.save(args.save / f"{seed}.onnx", *names)
            np.savez(args.save / f"{seed}.npz", **net.feeds)
        try:
            found = outcome(
                seed, args.device, args.validate_every, fuse=args.fuse, guard=args.guard
            )
        except Exception as error:  # one graph's crash should not hide the others' outcomes
            found = f"FAULT: {error!r}"
        if found != "right":
            print(f"seed {seed}: {found}", flush=True)
        counts["FAULT" if found.startswith("FAULT") else found] += 1
    for name, count in counts.most_common():
        print(f"{count:6} {name}")
    sys.exit("FAULT" in counts)


if __name__ == "__main__":
    main()
