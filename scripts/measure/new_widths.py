"""The first run of each new width against onnxruntime's, and the memory that many widths take.

    python -m scripts.measure.new_widths MODEL.onnx [--height 48] [--widths 200]

The model takes [1, channels, height, width]. Both engines get one thread, and are timed in turn by
CPU time. Widths from 100 to 540 come in a seeded order. It needs the extra `peers`.
"""

import argparse
import statistics
import time

import numpy as np
import onnxruntime
import psutil

from im2cube import Session

TIMED = 40  # the rest run on im2cube alone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--height", type=int, default=48)
    parser.add_argument("--widths", type=int, default=200)
    flags = parser.parse_args()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    ours = Session(flags.model, "cpu", threads=1)
    peer = onnxruntime.InferenceSession(flags.model, settings)
    (info,), generator = ours.get_inputs(), np.random.default_rng(0)
    rows, memory = [], []
    for index, width in enumerate([544, *generator.permutation(range(100, 540))[: flags.widths]]):
        shape = (1, info.shape[1], flags.height, width)
        feeds, row = {info.name: generator.standard_normal(shape, np.float32)}, []
        for session in (ours, peer, ours) if index <= TIMED else (ours,):
            start = time.thread_time()
            session.run(None, feeds)
            row.append((time.thread_time() - start) * 1e3)
        rows.append(row)
        if index % 25 == 0:
            memory.append(f"{index}: {psutil.Process().memory_info().rss >> 20}")
    first, theirs, again = zip(*rows[1 : TIMED + 1], strict=True)
    for name, times in {"a new width": first, "again": again, "onnxruntime": theirs}.items():
        mean = statistics.mean(times)
        print(f"{name:12} {mean:6.1f} ms in the mean, {mean / statistics.mean(theirs):.2f}×")
    print(f"MiB after so many widths: {', '.join(memory)}")


if __name__ == "__main__":
    main()
