"""`im2cube bench`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from im2cube.cli.flags import MODEL_HELP, InputsArgument, PhotoFlags, SharedFlags, batch_sizes
from im2cube.cli.output import (
    Output,
    ReportFlags,
    check_files,
    plan_for,
    progress,
    settle_on,
    show,
    tell,
    terminal_width,
)
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.bench import Benchmark


def bench(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    inputs: InputsArgument = None,
    *,
    conv: Annotated[
        str | None,
        Option(metavar="SPEC", help="One conv, like n=1,c=32,h=112,w=112,o=64,k=3,stride=1,pad=1"),
    ] = None,
    op: Annotated[
        str | None,
        Option(
            metavar="SPEC", help="im2col, roll or edge, like roll,shape=8x64x56,shifts=3,dims=2"
        ),
    ] = None,
    layer: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Only steps with such a node, like 'dw*'. May be repeated."),
    ] = None,
    batches: Annotated[
        str | None,
        Option(metavar="1,8,32", help="Time each batch size. The steps shown are the first's."),
    ] = None,
    warmup: Annotated[int, Option(metavar="N", help="Untimed runs first.")] = 5,
    repeats: Annotated[int, Option(metavar="N", help="Timed runs.")] = 30,
    advice: Annotated[
        bool | None,
        Option(
            "--advice/--no-advice",
            help="On sim, time changes to the model that may save. Default: if that is quick.",
        ),
    ] = None,
    compare: Annotated[
        Path | None, Option(metavar="OLD.json", help="Show the change from an earlier --json file.")
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a timeline for ui.perfetto.dev.")
    ] = None,
    photos: PhotoFlags,
    reports: ReportFlags,
    shared: SharedFlags,
    output: Output,
) -> None:
    """Time each layer, and show what bounds it."""
    from im2cube.bench import bench as measure
    from im2cube.bench.baseline import Baseline
    from im2cube.inputs import seeded_feeds
    from im2cube.report import html, perfetto, sheets, terminal

    name, source = _workload(model, conv, op)
    check_files(trace)
    baseline = Baseline.read(compare) if compare else None
    first, *others = batch_sizes(batches, shared.batch) or (None,)

    def timed(
        batch: int | None, timeline: bool = False, advice: bool | None = False
    ) -> "Benchmark":
        with replace(shared, batch=batch).open(source, without_card="sim") as session:
            feeds = settle_on(session, photos, inputs) if inputs else None
            plan_for(session, feeds or seeded_feeds(session.model))
            with progress(f"Timing batch {batch}" if batches else "Timing"):
                runs = {"warmup": warmup, "repeats": repeats}
                return measure(session, feeds, **runs, timeline=timeline, advice=advice)

    if advice is None and (layer or not model):  # the question is about one layer
        advice = False
    result = timed(first, bool(trace or reports.html), advice)
    if layer:
        result = result.select(layer)
    if batches:
        result = replace(result, sweep=(result, *map(timed, others)))
    if baseline:
        result = baseline.compare(result)
        if difference := baseline.difference(result):
            tell(f"warning: {compare} {difference}")
    if trace:
        perfetto.write_trace(trace, result)
    if reports.csv:
        sheets.write_benchmark(reports.csv, result)
    if reports.html:
        flags = {"layer": layer, "batches": batches, "compare": compare}
        html.write_page(reports.html, name, None, result, **shared.model_flags(), **flags)
    output.write_json(result.as_dict())
    show(output, terminal.benchmark_screen(name, result, terminal_width()))


def _workload(model: str | None, conv: str | None, op: str | None) -> tuple[str, str | bytes]:
    """The workload's name for reports, and the model to load for it."""
    from im2cube.bench import specs

    match model, conv, op:
        case str(), None, None:
            return Path(model).name, model
        case None, str(), None:
            return f"conv {conv}", specs.conv_model(conv).SerializeToString()
        case None, None, str():
            return op, specs.op_model(op).SerializeToString()
    raise InputError("give exactly one of MODEL, --conv SPEC and --op SPEC")
