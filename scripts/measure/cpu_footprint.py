"""How soon a model opens on the cpu device, and how much memory it takes over many runs."""

import argparse
import re
import time
from pathlib import Path

import numpy as np

from im2cube import Session


def mebibytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--runs", type=int, default=10_000)
    flags = parser.parse_args()

    start = time.perf_counter()
    session = Session(flags.model, "cpu")
    opened = time.perf_counter() - start
    (info,) = session.get_inputs()
    feeds = {info.name: np.ones((1, *info.shape[1:]), info.dtype)}
    session.run(None, feeds)
    answered = time.perf_counter() - start
    print(f"open in {opened * 1e3:.0f} ms, first result at {answered * 1e3:.0f} ms")
    for runs in (10, flags.runs):
        for _ in range(runs):
            session.run(None, feeds)
        print(
            f"{runs} more runs: RSS {mebibytes('VmRSS'):.1f} MiB, peak {mebibytes('VmHWM'):.1f} MiB"
        )


if __name__ == "__main__":
    main()
