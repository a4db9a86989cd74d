"""What a command prints, and the flags that name its reports.

Text is never read as markup or as control codes.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option, style

from im2cube.cli.paths import check_writable
from im2cube.common.wording import printable

if TYPE_CHECKING:
    from im2cube.cli.flags import PhotoFlags
    from im2cube.common.arrays import Array, Values
    from im2cube.execution.plan import Plan
    from im2cube.report.text import Line
    from im2cube.session import Session

FORMAT_VERSION = 1
UNWRAPPED = 10_000  # columns: a table in a pipe or a file keeps each row on one line
# ASCII stand-ins for encodings such as GBK. Those used in tables have the same width.
PLAIN_SIGNS = {"×": "x", "µ": "u", "…": "~", "±": "+-", "·": "*", "–": "-", "−": "-", "→": "->"}
CHECK_FAILED = 1  # the exit status
HtmlOption = Annotated[
    Path | None, Option(metavar="FILE", help="Write one self-contained page with charts.")
]


@dataclass(frozen=True)
class Output:
    """Results for people on standard output, and for programs wherever `--json` says."""

    json: Annotated[
        str | None, Option(metavar="FILE", help="Write the results as JSON; - is standard output.")
    ] = None

    def __post_init__(self) -> None:
        if self.json is not None and self.json != "-":
            check_writable(Path(self.json))

    def say(self, text: str = "", colour: str | None = None) -> None:
        if self.json != "-":
            _write(text, sys.stdout, colour)

    def table(
        self, columns: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()
    ) -> None:
        """Print a table, with the columns named in `right` aligned as numbers."""
        from rich.console import Console
        from rich.table import Table

        if self.json == "-":
            return
        table = Table(box=None, pad_edge=False)
        for column in columns:
            table.add_column(
                printable(column), justify="right" if column in right else "left", overflow="fold"
            )
        for row in rows:
            table.add_row(*map(printable, row))
        width = None if sys.stdout.isatty() else UNWRAPPED
        console = Console(markup=False, emoji=False, color_system=None, width=width)
        with console.capture() as capture:
            console.print(table)
        self.say("\n".join(line.rstrip() for line in capture.get().splitlines()))

    def write_json(self, document: Mapping[str, Any]) -> None:
        """Write the document if `--json` was given. NaN and infinities become null."""
        from im2cube.common.files import write_whole

        if self.json is None:
            return
        text = json.dumps(_finite({"format_version": FORMAT_VERSION, **document}), indent=2)
        if self.json == "-":
            print(text, flush=True)
            return
        with write_whole(Path(self.json)) as file:
            file.write(f"{text}\n".encode())


def tell(text: str) -> None:
    """Print an error, a warning or a note, apart from the results."""
    _write(text, sys.stderr)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and nothing elsewhere. Gives the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns: list[bars.ProgressColumn] = [
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
    ]
    if total is not None:
        columns += [bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
    console = Console(stderr=True)
    with bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def describe(session: Session) -> str:
    """The device and precision, such as "cpu (AVX2, 4 threads), fp32"."""
    return f"{session.device} ({session.hardware}), {session.precision}"


def _write(text: str, stream: TextIO, colour: str | None = None) -> None:
    text = "\n".join(map(printable, text.split("\n")))
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = style(text, fg=colour)
    encoding = stream.encoding or "utf-8"
    for sign, plain in PLAIN_SIGNS.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plain)
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _finite(value: Any) -> Any:
    """A document with None in place of each NaN and infinity, which JSON lacks."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
    """The session's plan for these feeds, made behind a progress bar."""
    from im2cube.model.feeds import check_feeds

    with progress("Planning"):
        return session.plan(session.padded(check_feeds(session.model, feeds)))


def settle_on(session: Session, photos: PhotoFlags, inputs: Sequence[str]) -> dict[str, Array]:
    """Lets the guard widen what these inputs need. Returns the feeds of the last."""
    with progress("Running") as advance:
        for batch in photos.feeds(session.model, inputs, assume=True):
            session.run(None, batch.feeds)
            advance(1)
    return dict(batch.feeds)


def terminal_width() -> int | None:
    """The terminal's columns, or None if the output goes to a pipe or a file."""
    return max(shutil.get_terminal_size().columns, 40) if sys.stdout.isatty() else None


def show(output: Output, lines: Iterable[Line]) -> None:
    for line in lines:
        output.say(line.text, line.colour)
