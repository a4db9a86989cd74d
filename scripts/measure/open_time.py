"""The time from `Session(...)` to a loaded plan: from a compiled folder, and by planning.

    python -m scripts.measure.open_time MODEL.onnx [--device sim] [--rounds 5]

Each round is a new process, whose clock starts once im2cube is imported. Planning is timed with an
empty cache, as on a new server, and again with the cache that it left.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from im2cube import Session
from im2cube.inputs.shapes import default_shape


def open_once(model: str, device: str) -> None:
    clock, cpu = time.perf_counter(), time.process_time()
    with Session(model, device) as session:
        session.plan({v.name: np.zeros(default_shape(v), v.dtype) for v in session.get_inputs()})
        print(json.dumps([time.perf_counter() - clock, time.process_time() - cpu]))


def in_a_process(model: str | Path, device: str, cache: Path) -> list[float]:
    command = [sys.executable, __file__, str(model), "--device", device, "--once"]
    output = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": str(cache)})
    times: list[float] = json.loads(output)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="sim")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.once:
        open_once(flags.model, flags.device)
        return
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), Path(name, "folder")
        compiling = ["compile", flags.model, "-o", str(folder), "--batches", "1,8,32"]
        subprocess.run([sys.executable, "-m", "im2cube", *compiling], check=True)
        ways = {
            "folder, empty cache": folder,
            "planning, empty cache": flags.model,
            "planning, warm cache": flags.model,
        }
        rounds = [
            [in_a_process(model, flags.device, scratch / str(each)) for model in ways.values()]
            for each in range(flags.rounds)
        ]
    for way, times in zip(ways, zip(*rounds, strict=True), strict=True):
        clock, cpu = (statistics.median(column) for column in zip(*times, strict=True))
        print(f"{way:22} {clock:6.2f} s by the clock, {cpu:6.2f} s of CPU")


if __name__ == "__main__":
    main()
