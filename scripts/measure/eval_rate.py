"""How close `im2cube eval` on cpu comes to the rate that decoding and inference allow.

The limit is that of a process on each core, decoding and inferring flat out. By processor time it
is higher wherever the cores are shared. Eval's time includes loading the model.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from im2cube import Session, zoo
from im2cube.cli import main as im2cube
from im2cube.inputs import Preprocessing, seeded_feeds
from im2cube.inputs.photos import read_photo


def save_jpegs(folder: Path, count: int) -> list[Path]:
    """Noisy crops of the sample photo, of ImageNet's usual size."""
    generator = np.random.default_rng(0)
    photo = np.asarray(Image.open(zoo.sample_photo()).convert("RGB"))
    noisy = (photo + generator.normal(0, 6, photo.shape)).clip(0, 255).astype(np.uint8)
    paths = [folder / str(index % 10) / f"{index}.jpg" for index in range(count)]
    for path in paths:
        top, left = generator.integers((25, 100))
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(noisy[top : top + 375, left : left + 500]).save(path, quality=90)
    return paths


def work_alone(name: str, paths: Sequence[Path]) -> tuple[float, float]:
    """Images a second on one thread, by the clock and by its processor time."""
    with Session(zoo.resolve(name, untrained=True), "cpu", threads=1) as session:
        info, preprocessing = session.get_inputs()[0], Preprocessing.of(session.model)
        session.run(None, seeded_feeds(session.model))
        clock, processor = time.perf_counter(), time.thread_time()
        for path in paths:
            session.run(None, {info.name: read_photo(path, info, preprocessing)})
    return len(paths) / (time.perf_counter() - clock), len(paths) / (time.thread_time() - processor)


def measure(name: str, folder: Path, paths: Sequence[Path]) -> tuple[float, float]:
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores) as pool:
        shares = [paths[core::cores] for core in range(cores)]
        limit, ideal = np.sum(list(pool.map(work_alone, [name] * cores, shares)), axis=0)
    start = time.perf_counter()
    with suppress(SystemExit):
        im2cube(["eval", name, str(folder), "--untrained", "--device", "cpu"])
    rate = len(paths) / (time.perf_counter() - start)
    print(f"images/s: eval {rate:.0f}, limit {limit:.0f}, limit by processor time {ideal:.0f}")
    return rate / limit, rate / ideal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="mobilenet-v2", choices=zoo.names())
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        paths = save_jpegs(Path(name), args.images)
        shares = [measure(args.model, Path(name), paths) for _ in range(args.rounds)]
    share, of_ideal = np.median(shares, axis=0)
    print(f"median: {share:.0%} of the limit, and {of_ideal:.0%} of that by processor time")


if __name__ == "__main__":
    main()
