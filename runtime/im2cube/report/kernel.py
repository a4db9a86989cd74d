"""A lone kernel's time as a Benchmark, with its page and its trace."""

from pathlib import Path

from im2cube.bench.result import Benchmark
from im2cube.bench.run import benchmark_of
from im2cube.common.arrays import Shape
from im2cube.common.options import Options
from im2cube.execution.device import PlanStep, Profile
from im2cube.report.html import write_page
from im2cube.report.perfetto import write_trace
from im2cube.workload import Workload


def report_kernel(
    step: PlanStep,
    profile: Profile,
    shapes: dict[str, Shape],
    options: Options,
    html: Path | None,
    trace: Path | None,
) -> Benchmark:
    """The Benchmark of one step, whose arrays have these shapes. Writes any file that is named."""
    workload = Workload("sim", options.soc, step.precision, 1, shapes, options)
    result = benchmark_of(workload, profile, [(step, [(), *shapes.values()][-1], (step.operator,))])
    if html:
        write_page(html, step.operator, None, result)
    if trace:
        write_trace(trace, result)
    return result
