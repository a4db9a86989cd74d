"""`im2cube validate`."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from im2cube.cli.flags import InputsArgument, ModelArgument, PhotoFlags, SharedFlags
from im2cube.cli.output import (
    CHECK_FAILED,
    Output,
    ReportFlags,
    plan_for,
    progress,
    show,
    terminal_width,
)

if TYPE_CHECKING:
    from im2cube.inputs import Batch
    from im2cube.session import Session
    from im2cube.validate import Validation


def validate(
    model: ModelArgument,
    inputs: InputsArgument = None,
    *,
    golden: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Another model as the reference, the float one of a quantized model, or another"
            " runtime's tensors by name: a .npz file or a folder of .npy files.",
        ),
    ] = None,
    tolerance: Annotated[
        float, Option(metavar="FACTOR", help="Scale the error that each element is allowed.")
    ] = 1.0,
    rtol: Annotated[
        float | None, Option(metavar="X", help="Allow atol + rtol * |reference| instead.")
    ] = None,
    atol: Annotated[float | None, Option(metavar="X", help="See --rtol.")] = None,
    max_drift: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Fail if an output's relative L2 error is larger. Default: by precision.",
        ),
    ] = None,
    every_step: Annotated[
        bool, Option("--all", help="A row for each step, even past one screen.")
    ] = False,
    dump: Annotated[
        Path | None, Option(metavar="DIR", help="Save each step's outputs as .npy files.")
    ] = None,
    reports: ReportFlags,
    photos: PhotoFlags,
    shared: SharedFlags,
    output: Output,
) -> None:
    """Check each step against the reference; name a bad node.

    Of several inputs, the table shows the first that fails, or else the one nearest to failing.
    """
    from im2cube.bench import bench
    from im2cube.report import html, sheets, terminal

    limits = {"tolerance": tolerance, "rtol": rtol, "atol": atol, "max_drift": max_drift}
    with shared.open(model, without_card="sim") as session:
        batches = photos.feeds(session.model, inputs or (), assume=True)
        result, batch, runs = _check_each(
            session, batches, dump, not inputs, golden=golden, **limits
        )
        name = f"{Path(model).name} with {Path(batch.names[0]).name}"
        if result.golden and not inputs:
            name = f"{Path(model).name} against {Path(golden or '').name}"
        if len(runs) > 1:
            name += f" (the worst of {len(runs)} runs)"
        if reports.html:
            with progress("Timing"):
                timed = bench(session, batch.feeds, timeline=True)
            flags = {"golden": golden, **limits, **asdict(photos), **shared.model_flags()}
            given = {key: value for key, value in flags.items() if value is not False}
            given["tolerance"] = None if tolerance == 1 else tolerance
            html.write_page(reports.html, name, result, timed, **given)
    if reports.csv:
        sheets.write_validation(reports.csv, result)
    output.write_json({**result.as_dict(), "runs": runs})
    fold = session.options.fuse and not every_step
    show(output, terminal.validation_screen(name, result, terminal_width(), fold))
    if not result.passed:
        raise Exit(CHECK_FAILED)


def _check_each(
    session: "Session", batches: Iterable["Batch"], dump: Path | None, seeded: bool, **options: Any
) -> tuple["Validation", "Batch", list[dict[str, Any]]]:
    """Validate every batch. Returns the worst result, its batch, and a summary of each run."""
    from im2cube.validate import validate as check

    runs = []

    def checked(number: int, batch: "Batch") -> tuple["Validation", "Batch"]:
        folder = dump / f"run-{number}" if dump and number else dump
        with progress("Validating", len(plan_for(session, batch.feeds).steps)) as advance:
            feeds = None if seeded else batch.feeds
            result = check(session, feeds, dump=folder, progress=advance, **options)
        runs.append({"inputs": batch.names, "passed": result.passed, "first_bad": result.first_bad})
        return result, batch

    return *max(starmap(checked, enumerate(batches)), key=lambda run: run[0].severity), runs
