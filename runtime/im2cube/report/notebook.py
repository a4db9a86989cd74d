"""Results as a notebook shows them: a few sentences, and plain tables with no script."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from im2cube.bench.result import Benchmark
from im2cube.common.wording import counted
from im2cube.report import columns as c
from im2cube.report import quantization, summary, text, timing
from im2cube.report.columns import Table
from im2cube.report.html import render
from im2cube.report.text import Line
from im2cube.validate.result import Validation

if TYPE_CHECKING:
    from im2cube.quantize import Quantized

_MOST_OPEN_ROWS = 20  # a longer table starts folded


def benchmark_html(result: Benchmark) -> str:
    rows = c.rows_of(None, result)
    columns = [c.INDEX, c.NODES, c.OPERATOR, c.SHAPE, c.UNIT, *c.types_of(rows)]
    columns = c.filled([*columns, *c.time_columns(result)], rows)
    steps = Table(f"Steps, in {result.device_timing} µs", columns, rows)
    title = summary.title("Times", result.workload, (row.step for row in rows))
    lines = [Line(title), *timing.latency(result), *timing.advice(result)]
    return _shown(lines, [timing.slowest(result), steps])


def validation_html(result: Validation) -> str:
    rows = c.rows_of(result, None)
    columns = [c.INDEX, c.NODES, c.OPERATOR, c.UNIT, *c.types_of(rows), *c.NAMED_CHECK_COLUMNS]
    steps = Table("Steps", c.filled(columns, rows), rows)
    title = summary.title("Validation", result.workload, (row.step for row in rows))
    lines = [Line(title), summary.verdict(result), *summary.findings(result)]
    if result.advice:
        lines += summary.advice(result.advice, result.workload.precision)
    return _shown(lines, [quantization.lossiest(result.costs), steps])


def quantized_html(result: "Quantized") -> str:
    layers = f"{counted(len(result.quantized), 'layer')} in int8"
    share = f"{result.int8_share:.0%} of the multiply-adds"
    error = f"The error is {text.small(result.error)}, and its limit {result.max_error:g}."
    lines = [Line(f"{layers}, with {share}, and {len(result.kept_float)} in float. {error}")]
    return _shown(lines, [quantization.most_sensitive(result)])


def _shown(lines: Sequence[Line], tables: Sequence[Table]) -> str:
    return render("notebook.html", lines=lines, tables=tables, most_open_rows=_MOST_OPEN_ROWS)
