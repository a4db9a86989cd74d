"""The screens of `validate`, `bench`, `inspect` and `demo`. A width of None has no limit."""

from collections.abc import Mapping, Sequence

from im2cube.bench.result import Benchmark
from im2cube.common.wording import format_bytes, printable
from im2cube.report import columns as c
from im2cube.report import summary, text, timing
from im2cube.report.columns import Column, Row
from im2cube.report.table import fitting, folded, grid, table, wrapped
from im2cube.report.text import Line
from im2cube.validate.result import Validation
from im2cube.workload import IdleNodes, Workload

SCREEN_LINES = 80
SCREEN_WIDTH = 100
_UNLIMITED = 10_000
_FEW_ROWS = 16  # up to this many rows, columns that do not fit get a second table
_FOLDED = "Steps that do not fail may share a row, at their worst; --all lists each."
_EXPLAINED = (c.OWN, c.WAIT, c.HOST, c.COPY, c.SPREAD, c.SHARE, c.FLOOR, c.OF_PEAK, c.CRITICAL)
_LEGEND = "error: the step's own. drift: accumulated. worst: an element's error over its tolerance."


def validation_screen(name: str, result: Validation, width: int | None, fold: bool) -> list[Line]:
    width = width or SCREEN_WIDTH
    steps = [check.step for check in result.steps]
    head = wrapped([Line(summary.title(name, result.workload, steps))], width)
    notes = [Line(), Line(_LEGEND), summary.accounts(steps, result.idle)]
    foot = wrapped(notes, width) + _conclusion(result, width)
    rows = c.rows_of(result, None)
    room = SCREEN_LINES - len(head) - len(foot) - 1
    if fold and len(rows) > room:
        foot[1:1] = note = wrapped([Line(_FOLDED)], width)
        rows = folded(rows, room - len(note))
    columns = [c.INDEX, c.NODES, c.OPERATOR, c.UNIT, *c.types_of(rows), *c.CHECK_COLUMNS]
    columns = [x for x in columns if x not in c.QUANTIZED_COLUMNS or c.filled([x], rows)]
    spare = [[c.MAX_ABS], [c.OPERATOR], [c.UNIT], [c.COSINE], [c.OFF_BY_ONE]]
    if result.costs:
        spare.insert(0, [c.COSINE])
    columns = fitting(columns, rows, width, spare)
    return head + table(columns, rows, width) + foot


def benchmark_screen(name: str, result: Benchmark, width: int | None) -> list[Line]:
    rows = c.rows_of(None, result)
    columns = [c.INDEX, c.NODES, c.OPERATOR, c.SHAPE, c.UNIT, *c.types_of(rows)]
    columns += [*c.time_columns(result), c.CRITICAL, *c.BUSY, c.TILING]
    spare = [
        [c.TILING],
        c.BUSY,
        [c.CRITICAL],
        [c.SPREAD],
        [c.BYTES],
        [c.FLOOR],
        [c.P90],
        [c.SHAPE],
        [c.MACS],
    ]
    spare += [[c.UNIT], [c.OF_PEAK], [c.OPERATOR], [c.PRECISION], [c.OLD], [c.BOUND]]
    spare += [[c.LAUNCH, c.COPY], [c.OWN], [c.SHARE], [c.WAIT]]
    title = summary.title(name, result.workload, (row.step for row in rows))
    head = Line(f"{title}; times are {result.device_timing}")
    lines = _screen([head], columns, spare, rows, [Line(), *timing.notes(result)], width)
    room = width or _UNLIMITED
    if len(rows) > 1:
        totals = grid(*timing.by_operator(result)[1:], room)
        lines += [
            Line(),
            *slowest_steps(result, width),
            Line(),
            Line("Totals by operator:"),
            *totals,
        ]
    if result.sweep:
        sweep = grid(*timing.by_batch(result)[1:], room)
        lines += [Line(), Line(f"By batch size, {result.timing}:"), *sweep]
    if advice := timing.advice(result):
        lines += [Line(), *wrapped(advice, width or SCREEN_WIDTH)]
    return [*lines, Line(), *wrapped(timing.latency(result), width or SCREEN_WIDTH)]


def slowest_steps(result: Benchmark, width: int | None) -> list[Line]:
    """A heading, and a table of the steps with the most time of their own."""
    width = width or SCREEN_WIDTH
    heading, columns, rows = timing.slowest(result)
    spare = [[c.BOUND], [c.PRECISION], [c.OPERATOR], [c.WAIT]]
    columns = fitting(columns, rows, width, spare)
    return wrapped([Line(f"{heading}:")], width) + table(columns, rows, width) if rows else []


def _legend(columns: Sequence[Column], rows: Sequence[Row]) -> list[Line]:
    """A line for each of these columns whose header does not explain it."""
    terms = {each.header: each.about for each in columns if each in _EXPLAINED}
    if c.BOUND in columns:
        bounds = {c.BOUND.value(row) for row in rows}
        limits = (f"{name} ({about})" for name, about in c.LIMITS.items() if name in bounds)
        terms["bound"] = f"what limits it: {', '.join(limits)}"
    if pipes := [each.header for each in columns if each in c.BUSY]:
        terms[", ".join(pipes)] = "how busy each pipe is"
    return [Line(f"{term}: {about}.") for term, about in terms.items()]


def plan_screen(
    name: str,
    workload: Workload,
    rows: list[Row],
    widened: Sequence[str],
    idle: IdleNodes,
    memory: Mapping[str, int],
    width: int | None,
) -> list[Line]:
    columns = [c.INDEX, c.NODES, c.OPERATOR, c.SHAPE, c.UNIT, c.PRECISION, c.MACS, c.BYTES]
    spare = [[c.BUFFERS], [c.MACS, c.BYTES], [c.PRECISION], [c.SHAPE], [c.TILING], [c.OPERATOR]]
    spare = [group for group in spare if group != c.types_of(rows)]
    sizes = " and ".join(f"{format_bytes(size)} of {kind}" for kind, size in memory.items())
    foot = [
        *summary.widenings(widened, [row.step.precision for row in rows]),
        summary.accounts([row.step for row in rows], idle),
        Line(f"{text.large(sum(row.step.macs for row in rows))} MACs; {sizes}."),
    ]
    head = [Line(summary.title(name, workload, (row.step for row in rows)))]
    return _screen(head, [*columns, c.TILING, c.BUFFERS], spare, rows, foot, width)


def demo_screen(
    name: str, answer: str | None, checked: Validation, timed: Benchmark, width: int | None
) -> list[Line]:
    width = width or SCREEN_WIDTH
    title = summary.title(name, timed.workload, (layer.step for layer in timed.layers))
    head = [Line(title), Line(), *[Line(answer or "")] * bool(answer)]
    return [
        *wrapped(head, width),
        *_conclusion(checked, width),
        *wrapped([*timing.latency(timed), Line()], width),
        *slowest_steps(timed, width),
    ]


def _screen(
    head: list[Line],
    columns: list[Column],
    spare: Sequence[Sequence[Column]],
    rows: list[Row],
    foot: list[Line],
    width: int | None,
) -> list[Line]:
    """A heading, a table and notes. Columns that do not fit get another table, or a note."""
    columns, room = c.filled(columns, rows), width or _UNLIMITED
    shown = fitting(columns, rows, room, spare)
    lines = table(shown, rows, room)
    hidden = [column for column in columns if column not in shown]
    while hidden and len(rows) <= _FEW_ROWS:
        tail = [[column] for column in reversed(hidden[1:])]
        more = fitting([c.INDEX, c.NODES, *hidden], rows, room, tail)
        telling = [row for row in rows if any(column.text(row) for column in more[2:])]
        lines += [Line(), *table(more, telling, room)]
        hidden = [column for column in hidden if column not in more]
    foot = _legend([column for column in columns if column not in hidden], rows) + foot
    if hidden:
        names = dict.fromkeys("pipes" if each in c.BUSY else each.header for each in hidden)
        foot = [Line(f"No room for {', '.join(names)}. To see all, add `| less -S`."), *foot]
    prose = width or SCREEN_WIDTH
    return wrapped(head, prose) + lines + wrapped([Line(), *foot], prose)


def _conclusion(result: Validation, width: int) -> list[Line]:
    """The findings, advice and verdict. Flags and verdict are not wrapped, for copying."""
    lines = wrapped(summary.findings(result), width)
    if result.advice:
        sentence, flags = summary.advice(result.advice, result.workload.precision)
        lines += [*wrapped([sentence], width), Line(printable(flags.text))]
    verdict = summary.verdict(result, width)
    return [*lines, verdict._replace(text=printable(verdict.text))]
