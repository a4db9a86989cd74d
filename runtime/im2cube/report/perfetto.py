"""A benchmark's timeline in the Trace Event format, which ui.perfetto.dev opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from im2cube.bench.result import PIPES, Benchmark
from im2cube.common.files import write_whole
from im2cube.report.columns import NODES, rows_of

FORMAT_VERSION = 1


def write_trace(path: Path, result: Benchmark) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "device": result.workload.device,
        "timing": result.timing,
    }
    if result.calibration:
        about["calibration"] = result.calibration
    events = [*_steps(result), *_instructions(result)]
    trace = {"displayTimeUnit": "ns", "otherData": about, "traceEvents": events}
    with write_whole(path) as file:
        file.write(json.dumps(trace, separators=(",", ":")).encode())


def _steps(result: Benchmark) -> Iterator[dict[str, Any]]:
    yield _name("process", 0, 0, f"Steps on {result.workload.device} ({result.device_timing})")
    for layer, row in zip(result.layers, rows_of(None, result), strict=True):
        launched = layer.start_us - layer.launch_us
        if layer.copy_us:
            yield _slice("copy", 0, 0, launched - layer.copy_us, layer.copy_us)
        if layer.launch_us:
            yield _slice("launch", 0, 0, launched, layer.launch_us)
        details = {"step": layer.index, "operator": layer.step.operator, "unit": layer.step.unit}
        name = NODES.text(row) + ("" if layer.timing == result.device_timing else " (measured)")
        yield _slice(name, 0, 0, layer.start_us, layer.us) | {"args": details}
        for start_us, us in layer.waits:
            yield _slice("barrier", 0, 1, layer.start_us + start_us, us)
    if result.wait_us:
        yield _name("thread", 0, 1, "barriers")


def _instructions(result: Benchmark) -> Iterator[dict[str, Any]]:
    """A process for each core, and a thread for each of its pipes."""
    tracks = {(span.core, span.pipe) for layer in result.layers for span in layer.timeline}
    # By kind, then by number: "AIC 2" comes before "AIC 10".
    ordered = sorted({core for core, _ in tracks}, key=lambda core: (core[:3], len(core), core))
    pids = {core: pid for pid, core in enumerate(ordered, 1)}
    tids = {track: 100 * pids[track[0]] + PIPES.index(track[1]) for track in sorted(tracks)}
    for core, pid in pids.items():
        yield _name("process", pid, 0, f"{core} ({result.device_timing})")
    for (core, pipe), tid in tids.items():
        yield _name("thread", pids[core], tid, pipe)
    for layer in result.layers:
        for span in layer.timeline:
            track = pids[span.core], tids[span.core, span.pipe]
            event = _slice(span.name, *track, layer.start_us + span.start_us, span.us)
            yield event | {"args": {"step": layer.index}}


def _name(kind: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _slice(name: str, pid: int, tid: int, start_us: float, us: float) -> dict[str, Any]:
    # Both ends are rounded to Perfetto's nanoseconds, so that neighbours do not overlap.
    start, end = round(start_us, 3), round(start_us + us, 3)
    return {
        "ph": "X",
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": round(end - start, 3),
    }
