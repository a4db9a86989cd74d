"""The columns of every table, in the terminal and on the page."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from im2cube.bench.result import PIPES, Benchmark, Layer
from im2cube.common.arrays import Shape
from im2cube.execution.device import PlanStep
from im2cube.report import text
from im2cube.validate.result import StepCheck, Validation


@dataclass(frozen=True)
class Row:
    """A step, with whatever is known about it."""

    index: int
    step: PlanStep
    shape: Shape
    check: StepCheck | None = None
    layer: Layer | None = None
    last: int | None = None  # the index of its last step, if the row merges several


@dataclass(frozen=True, eq=False)
class Column:
    header: str
    value: Callable[[Row], Any]  # None leaves the cell empty
    format: Callable[[Any], str] = str
    numeric: bool = True

    def text(self, row: Row) -> str:
        return "" if (value := self.value(row)) is None else self.format(value)


def rows_of(validation: Validation | None, benchmark: Benchmark | None) -> list[Row]:
    """The steps of either result, or of both where they come from one plan."""
    checks = dict(enumerate(validation.steps)) if validation else {}
    if benchmark:
        return [Row(x.index, x.step, x.shape, checks.get(x.index), x) for x in benchmark.layers]
    return [Row(index, check.step, check.shape, check) for index, check in checks.items()]


def filled(columns: list[Column], rows: list[Row]) -> list[Column]:
    return [column for column in columns if any(column.value(row) is not None for row in rows)]


def types_of(rows: list[Row]) -> list[Column]:
    """The column of types, if some are 8-bit: the title gives only that of the float steps."""
    return [PRECISION] if any(row.step.precision == "int8" for row in rows) else []


def _words(header: str, value: Callable[[Row], Any]) -> Column:
    return Column(header, value, numeric=False)


def _checked(header: str, value: Callable[[StepCheck], Any], show: Callable[[Any], str]) -> Column:
    return Column(header, lambda row: row.check and value(row.check), show)


def _timed(header: str, value: Callable[[Layer], Any], show: Callable[[Any], str]) -> Column:
    return Column(header, lambda row: row.layer and value(row.layer), show)


def _pipe(name: str) -> Column:
    return _timed(name, lambda layer: layer.pipes.get(name) or None, lambda busy: f"{busy:.0%}")


def _status(row: Row) -> str | None:
    if (check := row.check) is None:
        return None
    found = "NaN" if check.nan else "Inf" if check.inf else ""
    found = check.reason if check.reason in ("overflow", "underflow") else found
    return f"{'FAIL' if check.status == 'fail' else check.status} {found}".rstrip()


def _worst(share: float) -> str:
    if share < 10:
        return f"{share:.0%}"
    return f"{text.large(share)}×" if share < 1e12 else "inf"


def _buffers(row: Row) -> str | None:
    sizes = row.step.buffers.items()
    return ", ".join(f"{name} {-(-size // 1024)}" for name, size in sizes if size) or None


INDEX = Column("#", lambda row: row.index if row.last is None else f"{row.index}-{row.last}")
NODES = _words("nodes", lambda row: ", ".join(row.step.nodes) or f"({row.step.outputs[0]})")
OPERATOR = _words("operator", lambda row: row.step.operator)
UNIT = _words("unit", lambda row: row.step.unit)
PRECISION = _words("type", lambda row: row.step.precision)
SHAPE = _words("shape", lambda row: text.shape(row.shape))
TILING = _words("tiling", lambda row: row.step.tiling or None)
BUFFERS = _words("buffers in KiB", _buffers)
MACS = Column("MACs", lambda row: row.step.macs or None, text.large)
BYTES = Column("bytes", lambda row: row.step.bytes, text.large)

ERROR = _checked("error", lambda check: check.metrics and check.metrics.relative_l2, text.small)
DRIFT = _checked("drift", lambda check: check.drift, text.small)
COSINE = _checked("cosine", lambda check: check.metrics and check.metrics.cosine, "{:.6f}".format)
MAX_ABS = _checked("max abs", lambda c: c.metrics and c.metrics.max_abs_error, text.small)
WORST = _checked("worst", lambda check: check.worst, _worst)
OFF_BY_ONE = _checked("off by 1", lambda check: check.off_by_one, "{:.2%}".format)
SNR = _checked("SNR dB", lambda check: check.snr_db, "{:.1f}".format)
SATURATED = _checked("saturated", lambda check: check.saturated, "{:.2%}".format)
STATUS = _words("status", _status)

TIME = _timed("µs", lambda layer: layer.us, text.micros)
P90 = _timed("p90", lambda layer: layer.times.p90_us if layer.times.spread else None, text.micros)
SPREAD = _timed("spread", lambda layer: layer.times.spread or None, text.percent)
LAUNCH = _timed("launch", lambda layer: layer.launch_us or None, text.micros)
OLD = _timed("old µs", lambda layer: layer.old_us, text.micros)
CHANGE = _timed("change", lambda x: x.us / x.old_us - 1 if x.old_us else None, "{:+.0%}".format)
FLOOR = _timed("floor", lambda layer: layer.floor_us, text.micros)
SHARE = _timed("share", lambda layer: layer.floor_share, text.percent)
BOUND = _words("bound", lambda row: row.layer and row.layer.bound)
BUSY = [_pipe(name) for name in PIPES]

CHECK_COLUMNS = [ERROR, DRIFT, COSINE, MAX_ABS, OFF_BY_ONE, SNR, SATURATED, WORST, STATUS]
QUANTISED_COLUMNS = [OFF_BY_ONE, SNR, SATURATED]
TIME_COLUMNS = [TIME, P90, SPREAD, OLD, CHANGE, LAUNCH, MACS, BYTES, FLOOR, SHARE, BOUND]
