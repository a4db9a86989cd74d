"""The columns of every table, in the terminal and on the page."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from im2cube.bench.result import PIPES, Benchmark, Layer
from im2cube.common.arrays import Shape
from im2cube.execution.device import PlanStep
from im2cube.report import text
from im2cube.validate.result import QuantizationCost, StepCheck, Validation

T = TypeVar("T")
_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class Row:
    """A step, with whatever is known about it."""

    index: int
    step: PlanStep
    shape: Shape
    check: StepCheck | None = None
    layer: Layer | None = None
    last: int | None = None  # the index of its last step, if the row merges several
    costs: Sequence[QuantizationCost] = ()  # of its layers


@dataclass(frozen=True, eq=False)
class ColumnOf(Generic[T]):
    """A column of a table whose rows are of the type T."""

    header: str
    about: str  # for the legend, and the page's tooltips
    value: Callable[[T], Any]  # None leaves the cell empty
    format: Callable[[Any], str] = str
    numeric: bool = True

    def text(self, row: T) -> str:
        return "" if (value := self.value(row)) is None else self.format(value)


Column: TypeAlias = ColumnOf[Row]


class Table(NamedTuple):
    """Rows of any one type, with their columns and a heading."""

    heading: str
    columns: Sequence[ColumnOf[Any]]
    rows: Sequence[Any]


def rows_of(validation: Validation | None, benchmark: Benchmark | None) -> list[Row]:
    """The steps of either result, or of both where they come from one plan."""
    checks = dict(enumerate(validation.steps)) if validation else {}
    if benchmark:
        rows = [Row(x.index, x.step, x.shape, checks.get(x.index), x) for x in benchmark.layers]
    else:
        rows = [Row(index, check.step, check.shape, check) for index, check in checks.items()]
    costs = {cost.node: cost for cost in validation.costs} if validation else {}
    return [replace(row, costs=[costs[n] for n in row.step.nodes if n in costs]) for row in rows]


def filled(columns: Sequence[ColumnOf[T]], rows: Sequence[T]) -> list[ColumnOf[T]]:
    """The columns that have a value in some row."""
    return [column for column in columns if any(column.value(row) is not None for row in rows)]


def types_of(rows: list[Row]) -> list[Column]:
    """The column of types, if some are 8-bit: the title gives only that of the float steps."""
    return [PRECISION] if any(row.step.precision == "int8" for row in rows) else []


def time_columns(result: Benchmark) -> list[Column]:
    """The columns of times. Beside modelled ones, those measured on the host have their own."""
    times = [TIME, *([OWN, WAIT] if result.wait_us else [])]
    if result.timing == "mixed":
        times = [MODELLED, *times[1:], HOST]
    costs = [P90, SPREAD, OLD, CHANGE, LAUNCH, COPY, SHARE]
    return [*times, *costs, MACS, BYTES, FLOOR, OF_PEAK, BOUND]


def _words(header: str, about: str, value: Callable[[Row], Any]) -> Column:
    return Column(header, about, value, numeric=False)


def _checked(
    header: str,
    about: str,
    value: Callable[[StepCheck], Any],
    show: Callable[[Any], str] = text.small,
) -> Column:
    return Column(header, about, lambda row: row.check and value(row.check), show)


def _timed(
    header: str, about: str, value: Callable[[Layer], Any], show: Callable[[Any], str] = text.micros
) -> Column:
    return Column(header, about, lambda row: row.layer and value(row.layer), show)


def _pipe(name: str) -> Column:
    about = f"how much of the time is spent on {LIMITS[name]}"
    return _timed(name, about, lambda layer: layer.pipes.get(name) or None, "{:.0%}".format)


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


def _critical_path(row: Row) -> str | None:
    shares = Counter(row.layer.critical_path if row.layer else {}).most_common(_CAUSES_SHOWN)
    return ", ".join(f"{cause} {share:.0%}" for cause, share in shares) or None


def _owner(row: Row, figure: str) -> str | None:
    """The layer of a fused step that its figure of this name was taken at."""
    value = getattr(row.check, figure, None)
    if value is None or len(row.step.nodes) < 2 or (figure == "saturated" and not value):
        return None
    return next((cost.node for cost in row.costs if getattr(cost, figure) == value), None)


def _bad_node(row: Row) -> str | None:
    fails = row.check and row.check.status == "fail" and len(row.step.nodes) > 1
    return row.check.bad_node if row.check and fails else None


def _buffers(row: Row) -> str | None:
    sizes = row.step.buffers.items()
    return ", ".join(f"{name} {-(-size // 1024)}" for name, size in sizes if size) or None


# What each value of `bound` means. The first seven are the pipes.
LIMITS = {
    "mac": "the Cube's arithmetic",
    "mte1": "loads from L1, with im2col",
    "mte2": "loads from global memory",
    "mte3": "the Vector cores' stores",
    "fixpipe": "the Cube's stores",
    "vec": "Vector arithmetic",
    "scalar": "issuing instructions",
    "latency": "waiting for results, flags and memory to answer",
    "barrier": "the wait is longer than the work",
    "launch": "the launch is longer than the work",
    "overhead": "far from the peaks of both arithmetic and memory",
    "compute": "its multiply-adds",
    "memory": "the bandwidth that all cores share",
}

INDEX = Column(
    "#", "the step's number", lambda r: r.index if r.last is None else f"{r.index}-{r.last}"
)
NODES = _words(
    "nodes",
    "the ONNX nodes fused into the step, or in brackets a tensor whose layout or type it changes",
    lambda row: ", ".join(row.step.nodes) or f"({row.step.outputs[0]})",
)
OPERATOR = _words("operator", "what the step does", lambda row: row.step.operator)
UNIT = _words("unit", "where it runs; mixed is Cube and Vector", lambda row: row.step.unit)
PRECISION = _words("type", "what it rounds to", lambda row: row.step.precision)
SHAPE = _words("shape", "of its output", lambda row: text.shape(row.shape))
TILING = _words("tiling", "how the work is cut", lambda row: row.step.tiling or None)
BUFFERS = _words("buffers in KiB", "the on-chip memory that it uses", _buffers)
MACS = Column("MACs", "useful multiply-adds", lambda row: row.step.macs or None, text.large)
BYTES = Column("bytes", "of inputs, weights and outputs", lambda row: row.step.bytes, text.large)

ERROR = _checked(
    "error", "the step's own relative L2 error", lambda c: c.metrics and c.metrics.relative_l2
)
DRIFT = _checked("drift", "the error of all the steps so far", lambda check: check.drift)
COSINE = _checked(
    "cosine",
    "similarity to the reference",
    lambda check: check.metrics and check.metrics.cosine,
    "{:.6f}".format,
)
MAX_ABS = _checked(
    "max abs", "the largest error of an element", lambda c: c.metrics and c.metrics.max_abs_error
)
WORST = _checked("worst", "an element's error over its tolerance", lambda c: c.worst, _worst)
OFF_BY_ONE = _checked(
    "off by 1", "8-bit values that are one step off", lambda c: c.off_by_one, "{:.2%}".format
)
SNR = _checked("SNR dB", "against the float model", lambda c: c.snr_db, "{:.1f}".format)
SATURATED = _checked(
    "saturated", "values outside the 8-bit range", lambda c: c.saturated, "{:.2%}".format
)
SNR_AT = _words(
    "SNR at", "the layer with that SNR, the step's lowest", lambda r: _owner(r, "snr_db")
)
SATURATED_AT = _words(
    "saturated at", "the layer that saturates most", lambda r: _owner(r, "saturated")
)
BAD_NODE = _words("bad node", "the node that a failing step is blamed on", _bad_node)
STATUS = _words("status", "whether the step is within its tolerance", _status)

TIME = _timed("µs", "the kernel's time, with any wait", lambda layer: layer.us)
MODELLED = _timed("µs", TIME.about, lambda x: x.us if x.timing == "modelled" else None)
HOST = _timed(
    "host µs", "measured, on the host", lambda x: x.us if x.timing == "measured" else None
)
OWN = _timed(
    "own", "its µs without the wait", lambda x: x.own_us if x.timing == "modelled" else None
)
WAIT = _timed("wait", "µs at barriers among all cores", lambda layer: layer.wait_us or None)
P90 = _timed("p90", "the 90th percentile", lambda x: x.times.p90_us if x.times.spread else None)
SPREAD = _timed(
    "spread", "from p10 to p90, over the median", lambda x: x.times.spread or None, text.percent
)
LAUNCH = _timed("launch", "µs to start its kernels", lambda layer: layer.launch_us or None)
COPY = _timed(
    "copy", "µs of copies to or from the host, just before it", lambda layer: layer.copy_us or None
)
OLD = _timed("old µs", "in the run that this is compared with", lambda layer: layer.old_us)
CHANGE = _timed(
    "change", "from old µs", lambda x: x.us / x.old_us - 1 if x.old_us else None, "{:+.0%}".format
)
SHARE = _timed(
    "share",
    "its own time over that of the whole inference",
    lambda layer: layer.share,
    "{:.1%}".format,
)
FLOOR = _timed("floor", "the least µs that MACs and bytes allow", lambda layer: layer.floor_us)
OF_PEAK = _timed(
    "of peak", "floor over µs; 100% is the roofline", lambda layer: layer.floor_share, text.percent
)
BOUND = _words("bound", "what would have to be faster", lambda row: row.layer and row.layer.bound)
CRITICAL = _words("critical path", "what most of its own time is spent waiting for", _critical_path)
BUSY = [_pipe(name) for name in PIPES]

CHECK_COLUMNS = [ERROR, DRIFT, COSINE, MAX_ABS, OFF_BY_ONE, SNR, SATURATED, WORST, STATUS]
# For tables with room to say which node of a fused step a figure belongs to.
NAMED_CHECK_COLUMNS = [ERROR, DRIFT, COSINE, MAX_ABS, OFF_BY_ONE, SNR, SNR_AT, SATURATED]
NAMED_CHECK_COLUMNS += [SATURATED_AT, WORST, STATUS, BAD_NODE]
QUANTIZED_COLUMNS = [OFF_BY_ONE, SNR, SATURATED]
