"""`im2cube inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from im2cube.cli.flags import InputsArgument, ModelArgument, PhotoFlags, SharedFlags
from im2cube.cli.output import Output, progress, settle_on, show, terminal_width
from im2cube.common.wording import printable
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.common.arrays import Values
    from im2cube.graph import Graph
    from im2cube.session import Session

AfterOption = Annotated[
    str | None, Option(metavar="PASS", help="Print the graph after this pass, such as decompose.")
]


def inspect(
    model: ModelArgument,
    inputs: InputsArgument = None,
    *,
    after: AfterOption = None,
    photos: PhotoFlags,
    shared: SharedFlags,
    output: Output,
) -> None:
    """Show the plan: fusion, placement, tiling and buffers."""
    from im2cube.inputs import seeded_feeds
    from im2cube.report.columns import Row
    from im2cube.report.terminal import plan_screen
    from im2cube.workload import IdleNodes, Workload, output_shape, settled_plan

    with shared.open(model, without_card="sim") as session:
        given = settle_on(session, photos, inputs) if inputs else seeded_feeds(session.model)
        feeds = session.padded(given)
        if after is not None:
            _show_graphs(session, feeds, after, output)
            return
        with progress("Planning"):
            plan = settled_plan(session, feeds, is_seeded=not inputs)
        workload = Workload.of(session, feeds)
        idle = IdleNodes.of(plan)
        memory = plan.memory
    widened = {node: step.widened for step in plan.graph.steps for node in step.nodes}
    rows = [Row(index, step, output_shape(plan, step)) for index, step in enumerate(plan.steps)]
    why = [widened.get(step.nodes[-1], "") if step.nodes else "" for step in plan.steps]
    steps = [
        {"step": row.index, **row.step.as_dict(), "shape": row.shape, "widened": reason or None}
        for row, reason in zip(rows, why, strict=True)
    ]
    output.write_json({**asdict(workload), "memory": memory, **asdict(idle), "steps": steps})
    show(output, plan_screen(Path(model).name, workload, rows, why, idle, memory, terminal_width()))


def _show_graphs(session: "Session", feeds: "Values", after: str, output: Output) -> None:
    """Prints the graph after a pass: from `cut` on, one for each run of the device's steps."""
    from im2cube.execution.pipeline import passes_for
    from im2cube.report.graph_listing import graph_document, graph_lines

    names = [each.name for each in passes_for(session.device, fuse=session.options.fuse)]
    if after not in names:
        where = f"on {session.device}" + ("" if session.options.fuse else " with --no-fuse")
        raise InputError(f"--after needs a pass; got {after!r}. Those {where}: {', '.join(names)}")
    graphs = []

    def observer(name: str, graph: "Graph") -> None:
        if name == after:
            graphs.append(graph_document(graph))

    session.observe_planning(feeds, observer)
    output.write_json({"after": after, "graphs": graphs})
    for graph in graphs:
        for line in graph_lines(graph):
            output.say(printable(line))
    if not graphs:
        output.say(f"{after} did not run: {session.device} has none of this model's steps")
