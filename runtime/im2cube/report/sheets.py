"""Results as CSV files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from im2cube.bench.result import PIPES, Benchmark
from im2cube.common.files import write_whole
from im2cube.common.wording import printable
from im2cube.validate.result import Validation

# The figures that `msit debug compare` also has go by its names.
_CHECK_KEYS = {
    "Index": "step",
    "Nodes": "nodes",
    "OpType": "operator",
    "Unit": "unit",
    "DataType": "precision",
    "Shape": "shape",
    "Status": "status",
    "Reason": "reason",
    "BadNode": "bad_node",
    "CosineSimilarity": "cosine",
    "MaxAbsoluteError": "max_abs_error",
    "RelativeEuclideanDistance": "relative_l2",
    "KullbackLeiblerDivergence": "kl_divergence",
    "RootMeanSquareError": "rms_error",
    "MeanRelativeError": "mean_relative_error",
    "Drift": "drift",
    "Worst": "worst",
    "NaN": "nan",
    "Inf": "inf",
    "Overflow": "overflow",
}
_QUANTIZED_KEYS = {"OffByOne": "off_by_one", "SnrDb": "snr_db", "Saturated": "saturated"}
_LAYER_KEYS = (
    *("step", "nodes", "op_types", "operator", "shape", "unit", "precision", "tiling", "device"),
    *("timing", "us", "own_us", "wait_us", "p90_us", "spread", "old_us", "launch_us", "copy_us"),
    *("share", "macs", "bytes", "floor_us", "floor_share", "bound"),
    *(f"{pipe}_ratio" for pipe in PIPES),
)


def write_validation(path: Path, result: Validation) -> None:
    steps = result.as_dict()["steps"]
    used = {k: key for k, key in _QUANTIZED_KEYS.items() if any(s[key] is not None for s in steps)}
    keys = _CHECK_KEYS | used
    _write(path, keys, ([step[key] for key in keys.values()] for step in steps))


def write_benchmark(path: Path, result: Benchmark) -> None:
    profile = {"calibration": result.calibration} if result.calibration else {}

    def row(layer: Mapping[str, Any]) -> list[Any]:
        ratios = {f"{pipe}_ratio": layer["pipes"].get(pipe) for pipe in PIPES}
        cells = {**layer, **ratios, "device": result.workload.device}
        return [*(cells[key] for key in _LAYER_KEYS), *profile.values()]

    _write(path, [*_LAYER_KEYS, *profile], map(row, result.as_dict()["layers"]))


def _write(path: Path, header: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    sheet = io.StringIO()
    csv.writer(sheet).writerows([header, *(map(_cell, row) for row in rows)])
    with write_whole(path) as file:
        # Without the byte order mark, Excel misreads names that are not ASCII.
        file.write(sheet.getvalue().encode("utf-8-sig"))


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        names = all(isinstance(item, str) for item in value)
        value = (", " if names else "x").join(map(str, value))
    if not isinstance(value, str):
        return value
    value = printable(value)
    # A spreadsheet would run such a cell as a formula.
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
