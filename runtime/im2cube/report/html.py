"""One self-contained page for a validation, a benchmark or both."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from im2cube.bench.result import Benchmark, Layer
from im2cube.common.files import release, write_whole
from im2cube.common.wording import counted, printable
from im2cube.execution.device import Span
from im2cube.report import columns as c
from im2cube.report import summary, text, timing
from im2cube.report.columns import Column, Row
from im2cube.report.quantization import lossiest
from im2cube.validate.result import QuantizationCost, Validation

_FLOW = ("scalar", "mte2", "mte1", "mac", "vec", "fixpipe", "mte3")  # in the order of data flow
_BARS = 400  # on a track, over the step's length; more would be too thin to see


def write_page(
    path: Path, name: str, checked: Validation | None, timed: Benchmark, **flags: object
) -> None:
    """Write the page. `flags` are those of the command that shaped the result, options aside."""
    rows = c.rows_of(checked, timed)
    times = c.time_columns(timed)
    # On a phone, only the first few columns are in view beside the names.
    first = [c.INDEX, c.NODES, c.STATUS, *times[: times.index(c.P90)], c.SHARE]
    rest = [c.OPERATOR, c.SHAPE, c.UNIT, *c.types_of(rows), *c.NAMED_CHECK_COLUMNS, *times]
    columns = c.filled([*dict.fromkeys([*first, *rest, c.CRITICAL, *c.BUSY, c.TILING])], rows)
    headlines, findings = timing.latency(timed), []
    notes = [summary.settings(timed.workload.options, flags), *timing.notes(timed)]
    if checked:
        headlines.insert(0, summary.verdict(checked))
        findings = summary.findings(checked, most=None)
        if checked.advice:
            findings[:0] = summary.advice(checked.advice, checked.workload.precision)
        notes.insert(1, summary.accounts([check.step for check in checked.steps], checked.idle))
    costs = checked.costs if checked else ()
    step_of = {node: row.index for row in rows for node in row.step.nodes}
    data = {
        "peaks": timed.peaks and asdict(timed.peaks),
        "steps": [_step(row, columns, timed) for row in rows],
        "losses": [_loss(cost, step_of[cost.node]) for cost in costs if cost.node in step_of],
    }
    page = render(
        "page.html",
        title=summary.title(name, timed.workload, (row.step for row in rows)),
        headlines=headlines,
        findings=findings,
        notes=notes,
        written=datetime.now().astimezone(),
        release=release(),
        checked=checked is not None,
        timing=timed.device_timing,
        has_roofline=timed.peaks is not None and timed.macs > 0,
        has_timeline=any(layer.timeline for layer in timed.layers),
        slowest=timing.slowest(timed),
        advice=timing.advice(timed),
        lossiest=lossiest(costs),
        step_of=step_of,
        columns=columns,
        names=c.NODES,
        rows=rows,
        totals=[timing.by_operator(timed), timing.by_batch(timed)],
        limits=c.LIMITS,
        is_mixed=timed.timing == "mixed",
        data=data,
        sort_key=_sort_key,
    )
    with write_whole(path) as file:
        file.write(page.encode())


def render(template: str, **values: Any) -> str:
    """A template of the folder `page`, filled in. Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("im2cube.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment.get_template(template).render(**values)


def _sort_key(column: Column, row: Row) -> str:
    """What JavaScript reads as the cell's number. NaN sorts with the largest."""
    if (value := column.value(row)) is None:
        return ""
    return repr(float(value)) if math.isfinite(value) else "-Infinity" if value < 0 else "Infinity"


def _loss(cost: QuantizationCost, index: int) -> dict[str, Any]:
    """A quantized layer as its chart draws it: by its errors, so that the worst is the highest."""
    own, drift = (10 ** (-snr_db / 20) for snr_db in (cost.own_snr_db, cost.snr_db))
    return {
        "index": index,
        "label": printable(f"{cost.node}, in step {index}"),
        "error": own if math.isfinite(own) else 0,
        "drift": drift if math.isfinite(drift) else 0,
        "checked": f"own SNR {cost.own_snr_db:.1f} dB, SNR {cost.snr_db:.1f} dB",
    }


def _step(row: Row, columns: list[Column], timed: Benchmark) -> dict[str, Any]:
    """What the charts draw, where 0 draws nothing, and what their tooltips say."""
    assert row.layer
    layer = row.layer

    def said(*wanted: Column) -> str:
        cells = ((column.header, column.text(row)) for column in wanted if column in columns)
        return ", ".join(f"{header} {cell}" for header, cell in cells if cell)

    drawn = {"error": c.ERROR.value(row), "drift": c.DRIFT.value(row)}
    if layer.timing == timed.device_timing:
        drawn |= {"own": layer.own_us, "wait": layer.wait_us, "floor": layer.floor_us}
    drawn |= {"launch": layer.launch_us, "copy": layer.copy_us}
    keys = ("error", "drift", "own", "wait", "launch", "copy", "floor")
    parts = said(c.OWN, c.WAIT, c.LAUNCH, c.COPY, c.FLOOR, c.SHARE, c.BOUND, c.CRITICAL)
    return {
        "index": row.index,
        "label": printable(f"{row.index}: {c.NODES.text(row)} ({row.step.operator})"),
        "unit": row.step.unit,
        "failed": row.check is not None and row.check.status == "fail",
        "macs": row.step.macs if layer.peaks else 0,
        "bytes": row.step.bytes,
        **{key: x if (x := drawn.get(key)) and math.isfinite(x) else 0 for key in keys},
        "checked": said(c.STATUS, c.ERROR, c.DRIFT),
        "timed": f"{c.TIME.text(row)} µs, {layer.timing}{'; ' * bool(parts)}{parts}",
        "pipeline": _pipeline(layer),
    }


def _pipeline(layer: Layer) -> dict[str, Any]:
    """One step's instructions as the page draws them, with times from the step's start.

    There is a track for each pipe of the Cube core and the Vector core that finish last.
    """
    length = layer.us / layer.slices
    # A core may run ahead. Before a barrier it only fetches weights, which may be much earlier.
    lead = length * (0.05 if layer.waits else 0.25)
    # A core with no work still issues instructions, and is of no interest.
    work = [span for span in layer.timeline if span.pipe != "scalar"] or layer.timeline
    last = {span.core.split()[0]: span.core for span in sorted(work, key=_end)}
    tracks, ahead = defaultdict(list), []
    for span in sorted(layer.timeline, key=lambda span: span.start_us):
        if span.core not in last.values():
            continue
        if span.start_us < -lead and _end(span) < 0:
            ahead += [span] * (span.pipe != "scalar")
        else:
            tracks[span.core, span.pipe].append(span)
    notes = []
    if ahead:
        early = f"up to {text.micros(-ahead[0].start_us)} µs before the start"
        notes.append(f"Not drawn: {counted(len(ahead), 'instruction')} that ran ahead, {early}.")
    if layer.slices > 1:
        notes.append(f"This is the first of {layer.slices} slices of the batch.")
    order = sorted(tracks, key=lambda track: (track[0], _FLOW.index(track[1])))
    return {
        "length": length,
        "waits": layer.waits,
        "note": " ".join(notes),
        "tracks": [
            {"core": core, "pipe": pipe, "bars": _bars(tracks[core, pipe], lead, length)}
            for core, pipe in order
        ],
    }


def _end(span: Span) -> float:
    return span.start_us + span.us


def _bars(spans: Iterable[Span], lead: float, length: float) -> list[tuple[float, float, str]]:
    """Each bar's start, length and name. Instructions too close to tell apart share one."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and _end(span) - groups[-1][0].start_us < length / _BARS:
            groups[-1].append(span)
        else:
            groups.append([span])
    bars = []
    for group in groups:
        start = max(group[0].start_us, -lead)
        name = ", ".join(dict.fromkeys(span.name for span in group))
        several = f"{len(group)} × {name}" if len(group) > 1 else name
        bars.append((round(start, 4), round(_end(group[-1]) - start, 4), several))
    return bars
