"""Top-1 before and after `quantize`, on photos that it was not calibrated on.

    python -m scripts.measure.int8_accuracy resnet-18 PHOTOS

PHOTOS has one photo for each of ImageNet's classes, in their order by name, as
github.com/EliSchwartz/imagenet-sample-images has. Every tenth goes to `quantize`, from the one
that `--split` gives, and the rest are scored. Last come both models' modelled times on the A2.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from im2cube import Session
from im2cube.bench import bench
from im2cube.inputs import Preprocessing, read_feeds, with_shapes
from im2cube.inputs.reading import files_under
from im2cube.opening import open_model
from im2cube.quantize import quantize

CLASSES = 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--mean", type=float)
    parser.add_argument("--std", type=float)
    parser.add_argument("--split", type=int, choices=range(10), default=0)
    parser.add_argument("--save", type=Path, help="the file to write the quantized model to")
    args = parser.parse_args()
    files, model = list(map(str, files_under(args.photos))), open_model(args.model)
    if len(files) != CLASSES:
        parser.error(f"expected {CLASSES} photos; found {len(files)}")
    given = {name: (value,) for name in ("mean", "std") if (value := vars(args)[name]) is not None}
    preprocessing = replace(Preprocessing.of(model), **given)
    start = time.process_time()
    result = quantize(args.model, files[args.split :: 10], args.save, preprocessing=preprocessing)
    seconds, quantized = time.process_time() - start, result.model
    labels = np.array([index for index in range(CLASSES) if index % 10 != args.split])
    with Session(model, "cpu") as exact, Session(quantized, "cpu", strict=True) as narrow:
        # A model with 1001 classes has the background first.
        answers = np.array([
            [each.run(None, batch.feeds)[0][0, -CLASSES:].argmax() for each in (exact, narrow)]
            for batch in read_feeds(model, [files[index] for index in labels], preprocessing)
        ])  # fmt: skip
    before, after = (answers == labels[:, np.newaxis]).mean(axis=0)
    same = (answers[:, 0] == answers[:, 1]).mean()
    print(f"Top-1 on {len(labels)} photos: {before:.1%} in fp32, {after:.1%} in int8.")
    print(f"The two give the same class for {same:.1%}.")
    print(f"In int8: {result.int8_share:.1%} of the multiply-adds. In float: {result.kept_float}.")
    print(f"Quantizing took {seconds:.0f} s of CPU time, and found an error of {result.error:.3f}.")
    for batch in (1, 32):
        forms = (with_shapes(each, {}, batch) for each in (open_model(quantized), model))
        ours, theirs = (bench(each, device="sim").latency_us for each in forms)
        print(f"Modelled µs at batch {batch}: {ours:,.1f} in int8, {theirs:,.1f} in fp16.")


if __name__ == "__main__":
    main()
