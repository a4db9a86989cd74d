"""Tables and prose that fit a terminal, whatever script the names are in."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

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
    """A header, then a line a step. Node names are shortened if the width is short."""
    room = min(max(_room_for_nodes(columns, rows, width), _NARROWEST_NODES), _WIDEST_NODES)
    short = replace(NODES, value=lambda row: _nodes(row, room))
    header, *lines = grid([short if column is NODES else column for column in columns], rows)
    colours = {"fail": "red", "unchecked": "yellow"}
    return [header] + [
        Line(line.text, colours.get(row.check.status) if row.check else None)
        for line, row in zip(lines, rows, strict=True)
    ]


def grid(columns: Sequence[ColumnOf[T]], rows: Sequence[T], width: float = math.inf) -> list[Line]:
    """A header, then a line a row. Columns that would pass `width` are left off the end."""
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
    """As many names as fit and a count of the rest. A long name is cut at its start."""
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
