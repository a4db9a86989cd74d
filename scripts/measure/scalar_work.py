"""What the scalar unit executes for a model: between two Mmads, in each step, and on each line.

python -m scripts.measure.scalar_work [MODEL] [--batch N] [--depthwise UNIT] [--steps] [--lines N]

MODEL is a zoo name, an ONNX file, or a conv such as `c=96,h=56,k=1`.
"""

import argparse
from collections import Counter

import numpy as np

from im2cube import Session, zoo
from im2cube.a2.target.cycles import MODEL
from im2cube.bench.specs import conv_model
from im2cube.graph.load import load_model
from im2cube.inputs import seeded_feeds
from im2cube.inputs.shapes import with_shapes
from im2cube.sim import SimDriver, recorder
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.instructions.sync import EndPhase, ScalarLoad

TITLES = f"{'operations':>12}{'divisions':>11}{'on the stack':>14}{'lines read':>12}"


def running_totals(trace, stream):
    """Operations, divisions, stack accesses and reads of a line of GM, up to each record."""
    counts = (stream.scalar[name] for name in ("operations", "divisions", "stack"))
    return np.column_stack([*counts, trace.is_a(ScalarLoad)[stream.ids]]).cumsum(axis=0)


def by_phase(trace, stream):
    totals = running_totals(trace, stream)
    ends = [*np.flatnonzero(trace.is_a(EndPhase)[stream.ids]), len(totals) - 1]
    return np.diff(totals[ends], axis=0, prepend=0)


def between_mmads(trace, stream):
    """For each two Mmads in a row of one stage."""
    phases = trace.is_a(EndPhase)[stream.ids].cumsum()
    mmads = np.flatnonzero(trace.is_a(Mmad)[stream.ids])
    return np.diff(running_totals(trace, stream)[mmads], axis=0)[np.diff(phases[mmads]) == 0]


def add_places(totals):
    """Adds up, for the launch last recorded, the work on the way to each source line."""
    for segment in recorder.library().recorder_places().decode().splitlines():
        visits, *counts, place = segment.split(",", 4)
        totals[place] = totals.get(place, 0) + int(visits) * np.array(counts, np.int64)


def cells(counts):
    return "".join(f"{n:>{width},.0f}" for n, width in zip(counts, (12, 11, 14, 12), strict=False))


def print_steps(program, launch, trace):
    for cube in (True, False):
        cores = [by_phase(trace, each) for each in trace.streams if each.core.cube == cube]
        print(f"\n{TITLES}  on the busiest {'Cube' if cube else 'Vector'} core of each step")
        for step, counts in zip(launch.steps, np.max(cores, axis=0) if cores else (), strict=False):
            summary = program.steps[step].summary
            print(f"{cells(counts)}  {step} {summary.operator}: {summary.tiling}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="mobilenet-v2")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--depthwise", default="auto")
    parser.add_argument("--steps", action="store_true", help="list each step")
    parser.add_argument("--lines", type=int, default=25, help="how many source lines to list")
    given = parser.parse_args()
    if "=" in given.model:
        model = conv_model(given.model)
    else:
        source = zoo.resolve(given.model, untrained=given.model in zoo.names())
        model = with_shapes(load_model(source), {}, given.batch)
    session = Session(model, "sim", depthwise=given.depthwise, strict=True)
    (executable,) = session.plan(seeded_feeds(session.model)).executables
    program = executable.program
    arena = SimDriver(session.options).load(program)

    first_cores, gaps, places = {}, [], {}
    for launch in program.launches:
        trace = arena.trace(launch)
        add_places(places)
        for stream in trace.streams:
            gaps += between_mmads(trace, stream).tolist()
            if stream.core.index == 0:
                so_far = first_cores.get(stream.core, 0)
                first_cores[stream.core] = so_far + running_totals(trace, stream)[-1]
        if given.steps:
            print_steps(program, launch, trace)

    print(f"\n{TITLES}")
    for core, counts in first_cores.items():
        print(f"{cells(counts)}  {core}")
    for name, summary in {"median": np.median, "mean": np.mean}.items() if gaps else ():
        print(f"{cells(summary(gaps, axis=0))}  between two Mmads, {name}")
    print(f"\n{'operations':>12}{'divisions':>11}{'on the stack':>14}{'cycles':>12}  on all cores")
    cycles = Counter({place: MODEL.counted(*counts) for place, counts in places.items()})
    for place, spent in cycles.most_common(given.lines):
        share = spent / cycles.total()
        print(f"{cells(places[place])}{share:>12.1%}  {place}")


if __name__ == "__main__":
    main()
