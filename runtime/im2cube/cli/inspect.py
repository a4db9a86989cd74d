"""`im2cube inspect`."""

from dataclasses import asdict
from pathlib import Path

from im2cube.cli.flags import ModelArgument, SharedFlags
from im2cube.cli.output import Output
from im2cube.cli.reports import plan_for, show, terminal_width


def inspect(model: ModelArgument, *, shared: SharedFlags, output: Output) -> None:
    """Show the plan: fusion, placement, tiling and buffers."""
    from im2cube.inputs import seeded_feeds
    from im2cube.report.columns import Row
    from im2cube.report.terminal import plan_screen
    from im2cube.workload import Idle, Workload, output_shape

    with shared.open(model, without_card="sim") as session:
        feeds = session.padded(seeded_feeds(session.model))
        plan = plan_for(session, feeds)
        workload = Workload.of(session, feeds)
        idle = Idle.of(plan)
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
