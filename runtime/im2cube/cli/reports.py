"""Helpers for the commands that print a table of steps."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from im2cube.cli.output import Output, progress
from im2cube.cli.paths import check_writable

if TYPE_CHECKING:
    from im2cube.common.arrays import Values
    from im2cube.execution.plan import Plan
    from im2cube.report.text import Line
    from im2cube.session import Session

CHECK_FAILED = 1
HtmlOption = Annotated[
    Path | None, Option(metavar="FILE", help="Write one self-contained page with charts.")
]


@dataclass(frozen=True)
class ReportFlags:
    """Flags that also write the result as CSV or HTML."""

    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the table as CSV.")] = None
    html: HtmlOption = None

    def __post_init__(self) -> None:
        check_files(self.csv, self.html)


def check_files(*paths: Path | None) -> None:
    for path in filter(None, paths):
        check_writable(path)


def plan_for(session: Session, feeds: Values) -> Plan:
    from im2cube.model.feeds import check_feeds

    with progress("Planning"):
        return session.plan(session.padded(check_feeds(session.model, feeds)))


def terminal_width() -> int | None:
    """The terminal's columns, or None if the output goes to a pipe or a file."""
    return max(shutil.get_terminal_size().columns, 40) if sys.stdout.isatty() else None


def show(output: Output, lines: Iterable[Line]) -> None:
    for line in lines:
        output.say(line.text, line.colour)
