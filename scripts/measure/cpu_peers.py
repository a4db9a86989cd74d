"""The cpu device against onnxruntime, OpenVINO and XNNPACK, from NumPy in to NumPy out.

Prints a Markdown table. Needs the `peers` extra. A file NAME.onnx takes its inputs from NAME.npz,
if there is one. XNNPACK joins in fp32, for the models that `xnnpack.py` can translate.
"""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime

from im2cube import Session, cpu, zoo
from im2cube.common.arrays import Array, Values
from im2cube.common.files import write_whole
from scripts.measure.interleave import CLOCKS, Times, interleave
from scripts.measure.xnnpack import UnsupportedError, open_xnnpack

MODELS = ("mobilenet-v1", "mobilenet-v2", "mobilenet-v3-large", "resnet-18", "resnet-50")
TOLERANCES = {"fp32": 1e-4, "bf16": 1e-1, "int8": 1e-1}  # relative L2 from the NumPy reference
COLOURS = {
    "im2cube": "#d9480f",
    "onnxruntime": "#868e96",
    "OpenVINO": "#4c6ef5",
    "XNNPACK": "#2f9e44",
}

Engine = Callable[[], Sequence[Array]]


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    batch: int
    times: Times
    floor_ms: float  # the model's multiply-adds at the measured peak
    errors: dict[str, float]

    def row(self) -> str:
        times = [f"{self.times.ms(name):.2f}" if name in self.errors else "" for name in COLOURS]
        share = f"{self.floor_ms / self.times.ms('im2cube'):.0%}"
        errors = " / ".join(f"{each:.0e}" for each in self.errors.values())
        cells = self.model, self.threads, self.batch, *times, self.times.speedup("im2cube")
        return table_row((*cells, share, errors))


def table_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def open_onnxruntime(model: bytes, feeds: Values, threads: int) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def open_openvino(model: bytes, feeds: Values, threads: int, precision: str) -> Engine:
    # Importing openvino imports its converter, which sends telemetry. This makes it skip that.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision.replace("fp", "f"),
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True).to_tuple()


@functools.cache
def load(name: str, batch: int) -> tuple[bytes, Values, Sequence[Array]]:
    """A model, its inputs, and the NumPy reference's outputs."""
    source = Path(name).read_bytes() if name.endswith(".onnx") else None
    model = source or zoo.resolve(name, untrained=True).SerializeToString()
    reference, sample = Session(model, "numpy"), Path(name).with_suffix(".npz")
    feeds = {}
    for info in reference.get_inputs():
        if source and sample.exists():
            x = np.load(sample)[info.name].repeat(batch, axis=0)
        else:
            x = np.random.default_rng(0).uniform(-1, 1, (batch, *info.shape[1:]))
        feeds[info.name] = np.ascontiguousarray(x, info.dtype)
    return model, feeds, reference.run(None, feeds)


def error(actual: Array, expected: Array) -> float:
    """Relative L2; or for indices, the share that differ."""
    if expected.dtype == np.int64:
        return float(np.mean(actual != expected))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure(name: str, threads: int, batch: int, flags: argparse.Namespace) -> Result:
    model, feeds, expected = load(name, batch)
    floats = "fp32" if flags.precision == "int8" else flags.precision
    device = functools.partial(cpu.CpuDevice, instruction_set="avx2" if flags.avx2 else None)
    with mock.patch.object(cpu, "CpuDevice", device):
        session = Session(model, "cpu", floats, threads)
    engines: dict[str, Engine] = {"im2cube": lambda: session.run(None, feeds)}
    if floats == "fp32" and not flags.avx2:  # onnxruntime has no switch for either
        engines["onnxruntime"] = open_onnxruntime(model, feeds, threads)
    engines["OpenVINO"] = open_openvino(model, feeds, threads, floats)
    if flags.precision == "fp32" and not flags.avx2 and not flags.no_xnnpack:
        with contextlib.suppress(UnsupportedError):
            engines["XNNPACK"] = open_xnnpack(model, feeds, threads)

    errors = {engine: max(map(error, run(), expected)) for engine, run in engines.items()}
    # Without VNNI, OpenVINO's 8-bit sums saturate. Its error is then only shown.
    judged = ["im2cube"] if flags.precision == "int8" and flags.avx2 else list(engines)
    if not all(errors[engine] < TOLERANCES[flags.precision] for engine in judged):
        sys.exit(f"{name}: wrong outputs, with relative errors of {errors}")
    times, plan = interleave(engines, flags.rounds, flags.clock), session.plan(feeds)
    peaks = plan.profile(feeds, warmup=0, repeats=1, timeline=False).peaks
    floor_ms = sum(step.macs for step in plan.steps) / peaks.macs_per_us / 1e3
    return Result(
        Path(name).stem.removesuffix("-untrained"), threads, batch, times, floor_ms, errors
    )


def draw(results: Sequence[Result]) -> str:
    """A group of bars for each result, scaled to its slowest engine."""
    shapes, y = [], 34
    for result in results:
        slowest = max(map(result.times.ms, result.errors))
        shapes.append(f'<text x="10" y="{y + 28}">{result.model}</text>')
        for engine in result.errors:
            ms = result.times.ms(engine)
            width = round(330 * ms / slowest)
            shapes += [
                f'<rect x="150" y="{y}" width="{width}" height="14" fill="{COLOURS[engine]}"/>',
                f'<text x="{156 + width}" y="{y + 11}">{ms:.1f} ms, {engine}</text>',
            ]
            y += 16
        y += 12
    title = (
        f"Latency at batch {results[0].batch}, threads: {results[0].threads}. Shorter is better."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="650" height="{y}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="10" y="20" font-weight="bold">{title}</text>',
            *shapes,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="zoo names or .onnx files")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--precision", choices=TOLERANCES, default="fp32", help="int8 is for quantized files"
    )
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu is for one thread")
    parser.add_argument("--no-xnnpack", action="store_true")
    parser.add_argument("--avx2", action="store_true", help="no engine uses AVX-512 or VNNI")
    parser.add_argument("--chart", type=Path, help="an SVG of the first thread count and batch")
    flags = parser.parse_args()
    if flags.clock == "cpu" and flags.threads != [1]:
        parser.error("--clock cpu needs --threads 1")
    if flags.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        mock.patch("im2cube.cpu.device.has_dot", return_value=False).start()

    results: list[Result] = []
    for threads, batch, name in itertools.product(flags.threads, flags.batch, flags.models):
        results.append(result := measure(name, threads, batch, flags))
        if len(results) == 1:
            times = [f"{engine}, ms" for engine in COLOURS]
            head = "Model", "Threads", "Batch", *times, "Speed-up", "Share of peak", "Errors"
            print(table_row(head), table_row(["---"] * len(head)), sep="\n")
        print(result.row(), flush=True)
    print()
    for (threads, batch), group in itertools.groupby(results, lambda r: (r.threads, r.batch)):
        mean = statistics.geometric_mean(r.times.speedup("im2cube").median for r in group)
        print(f"Geometric mean at batch {batch}, threads: {threads}: {mean:.2f}×")
    if flags.chart:
        with write_whole(flags.chart) as file:
            file.write(draw(results[: len(flags.models)]).encode())


if __name__ == "__main__":
    main()
