"""Tables and prose that fit a terminal, whatever script the names are in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from im2cube.common.wording import printable
from im2cube.report.columns import NODES, Column, ColumnOf, Row, T
from im2cube.report.text import Line

_GAP = "  "
_NARROWEST_NODES = 18
_WIDEST_NODES = 60


def fitting(
    columns: Sequence[Column], rows: Sequence[Row], width: int, spare: Sequence[Sequence[Column]]
) -> list[Column]:
    """The columns that fit in `width`, after dropping `spare` groups in order as needed."""
    kept = list(columns)
    for group in spare:
        if _room_for_nodes(kept, rows, width) < min(_NARROWEST_NODES, _width(NODES, rows)):
            kept = [column for column in kept if column not in group]
    return kept


def table(columns: Sequence[Column], rows: Sequence[Row], width: int) -> list[Line]:
    """A table of steps: a header, then a line a step. Node names are shortened to fit."""
    room = min(max(_room_for_nodes(columns, rows, width), _NARROWEST_NODES), _WIDEST_NODES)
    short = replace(NODES, value=lambda row: _nodes(row, room))
    header, *lines = grid([short if column is NODES else column for column in columns], rows)
    colours = {"fail": "red", "unchecked": "yellow"}
    return [header] + [
        Line(line.text, colours.get(row.check.status) if row.check else None)
        for line, row in zip(lines, rows, strict=True)
    ]


def grid(columns: Sequence[ColumnOf[T]], rows: Sequence[T], width: float = math.inf) -> list[Line]:
    """Any table: a header, then a line a row. Columns past `width` are left off the end."""
    widths = [_width(column, rows) for column in columns]
    ends = accumulate(size + len(_GAP) for size in widths)
    kept = columns[: max(sum(end - len(_GAP) <= width for end in ends), 2)]

    def line(cells: Iterable[str]) -> str:
        return _GAP.join(
            " " * (size - cell_len(cell)) + cell if column.numeric else _padded(cell, size)
            for cell, column, size in zip(cells, kept, widths, strict=False)
        ).rstrip()

    body = (Line(line(printable(column.text(row)) for column in kept)) for row in rows)
    return [Line(line(column.header for column in kept), "cyan"), *body]


def wrapped(lines: Sequence[Line], width: int) -> list[Line]:
    """Break prose between words, and indent what follows a break."""
    console, result = Console(), []
    for text, colour in lines:
        text = printable(text)
        parts = [text]
        if cell_len(text) > width:
            parts = [part.plain.rstrip() for part in Text(text).wrap(console, width - len(_GAP))]
        result += [Line(_GAP * bool(at) + part, colour) for at, part in enumerate(parts)]
    return result


def _width(column: ColumnOf[T], rows: Sequence[T]) -> int:
    return max(cell_len(printable(cell)) for cell in (column.header, *map(column.text, rows)))


def _room_for_nodes(columns: Sequence[Column], rows: Sequence[Row], width: int) -> int:
    return width - sum(
        _width(column, rows) + len(_GAP) for column in columns if column is not NODES
    )


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _nodes(row: Row, width: int) -> str:
    """The nodes' cell: the names that fit and a count of the rest. A long one loses its start."""
    if cell_len(whole := printable(NODES.text(row))) <= width:
        return whole
    names = [printable(name) for name in row.step.nodes] or [whole]
    for shown in range(min(len(names) - 1, width), 0, -1):
        if cell_len(text := f"{', '.join(names[:shown])} +{len(names) - shown}") <= width:
            return text
    text = (names[0] + (f" +{len(names) - 1}" if len(names) > 1 else ""))[-width:]
    while cell_len(text) >= width:
        text = text[1:]
    return f"…{text}"


def folded(rows: list[Row], room: int) -> list[Row]:
    """Merge adjacent rows with the same outcome, just enough to fit in `room` lines.

    A failing step always keeps a row of its own.
    """
    runs = [list(run) for _, run in groupby(rows, _outcome)]
    for size in range(1, len(rows) + 1):
        groups = [group for run in runs for group in _split(run, size)]
        if len(groups) <= max(room, len(runs)):
            break
    return [_joined(group) for group in groups]


def _outcome(row: Row) -> object:
    check = row.check
    if check is None or check.status == "fail":
        return row.index
    return check.status, check.reason, check.nan > 0, check.inf > 0


def _split(run: list[Row], size: int) -> list[list[Row]]:
    """Groups of `size` steps with MACs, each with the lighter steps that follow it."""
    starts = [at for at, row in enumerate(run) if at == 0 or row.step.macs][::size]
    return [run[start:end] for start, end in pairwise([*starts, len(run)])]


def _joined(rows: list[Row]) -> Row:
    """The first step's row, with the nodes of all and the worst of each figure."""
    checks = [row.check for row in rows if row.check]
    if len(checks) < 2:
        return rows[0]
    check = replace(checks[0], drift=max(each.drift or 0 for each in checks))
    if figures := [each.metrics for each in checks if each.metrics]:
        metrics = replace(
            figures[0],
            relative_l2=max(each.relative_l2 for each in figures),
            max_abs_error=max(each.max_abs_error for each in figures),
            cosine=min(each.cosine for each in figures),
        )
        check = replace(check, metrics=metrics, worst=max(each.worst or 0 for each in checks))
    for name, worst in (("off_by_one", max), ("snr_db", min), ("saturated", max)):
        known = [value for each in checks if (value := getattr(each, name)) is not None]
        check = replace(check, **{name: worst(known, default=None)})  # type: ignore[arg-type]
    step = replace(rows[0].step, nodes=tuple(node for row in rows for node in row.step.nodes))
    return replace(rows[0], step=step, check=check, last=rows[-1].index)
