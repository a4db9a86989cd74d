"""One self-contained page for a validation, a benchmark or both."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from im2cube.bench.result import Benchmark
from im2cube.common.files import write_whole
from im2cube.common.wording import printable
from im2cube.execution.device import Span
from im2cube.report import columns as c
from im2cube.report import summary, timing
from im2cube.report.columns import Column, Row
from im2cube.validate.result import Validation

_SPANS_A_CORE = 1200  # drawn for one step; more would be too thin to see
_FLOW = ("scalar", "mte2", "mte1", "mac", "vec", "fixpipe", "mte3")  # in the order of data flow


def write_page(path: Path, name: str, checked: Validation | None, timed: Benchmark) -> None:
    rows = c.rows_of(checked, timed)
    columns = [c.INDEX, c.NODES, c.OPERATOR, c.SHAPE, c.UNIT, *c.types_of(rows)]
    columns = c.filled(
        [*columns, *c.CHECK_COLUMNS, *c.time_columns(timed), *c.BUSY, c.TILING], rows
    )
    headlines, notes = timing.latency(timed), timing.notes(timed)
    if checked:
        headlines.insert(0, summary.verdict(checked))
        advice = (
            summary.advice(checked.advice, checked.workload.precision) if checked.advice else ()
        )
        accounts = summary.accounts([check.step for check in checked.steps], checked.idle)
        notes = [*summary.findings(checked), *advice, accounts, *notes]

    environment = Environment(
        loader=PackageLoader("im2cube.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    page = environment.get_template("page.html").render(
        title=summary.title(name, timed.workload),
        headlines=headlines,
        notes=notes,
        checked=checked is not None,
        timing=timed.timing,
        has_roofline=timed.peaks is not None and timed.macs > 0,
        has_timeline=any(layer.timeline for layer in timed.layers),
        columns=columns,
        rows=rows,
        data={"peaks": timed.peaks and asdict(timed.peaks), "steps": [_step(row) for row in rows]},
        sort_key=_sort_key,
    )
    with write_whole(path) as file:
        file.write(page.encode())


def _sort_key(column: Column, row: Row) -> str:
    """What JavaScript reads as the cell's number. NaN sorts with the worst."""
    value = column.value(row)
    return "-Infinity" if value is None else repr(value) if math.isfinite(value) else "Infinity"


def _step(row: Row) -> dict[str, Any]:
    figures = {
        "error": c.ERROR,
        "drift": c.DRIFT,
        "us": c.TIME,
        "launch": c.LAUNCH,
        "floor": c.FLOOR,
        "macs": c.MACS,
        "bytes": c.BYTES,
    }
    values = {key: column.value(row) or 0 for key, column in figures.items()}
    return {
        "index": row.index,
        "label": printable(f"{row.index}: {c.NODES.text(row)} ({row.step.operator})"),
        "unit": row.step.unit,
        "failed": row.check is not None and row.check.status == "fail",
        **{key: value if math.isfinite(value) else 0 for key, value in values.items()},
        **_timeline(row.layer.timeline if row.layer else ()),
    }


def _timeline(spans: Sequence[Span]) -> dict[str, Any]:
    """A track for each pipe of the busiest Cube and Vector core, timed from the step's start."""
    busy = Counter[str]()
    for span in spans:
        busy[span.core] += math.ceil(span.us * 1e3)
    busiest = {core.split()[0]: core for core, _ in reversed(busy.most_common())}
    cores = sorted(busiest.values())
    shown = sorted((span for span in spans if span.core in cores), key=lambda span: span.start_us)
    most = _SPANS_A_CORE * len(cores)
    tracks = defaultdict(list)
    for span in shown[:most]:
        start = round(span.start_us - shown[0].start_us, 4)
        tracks[span.core, span.pipe].append((start, round(span.us, 4), span.name))
    order = sorted(tracks, key=lambda track: (track[0], _FLOW.index(track[1])))
    return {
        "tracks": [
            {"core": core, "pipe": pipe, "spans": tracks[core, pipe]} for core, pipe in order
        ],
        "cut": len(shown) > most,
    }
