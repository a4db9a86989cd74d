"""The changes to a model that would save most on the A2, found by making each and timing it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median

from im2cube.bench.changes import CHANGES, Change
from im2cube.bench.result import Advice, Benchmark, Layer
from im2cube.common.arrays import FLOAT32, Values
from im2cube.common.wording import abridge, counted
from im2cube.devices import open_device
from im2cube.errors import Error
from im2cube.execution.pipeline import plan_model
from im2cube.execution.plan import Plan
from im2cube.inputs.shapes import photo_axis
from im2cube.model import Model
from im2cube.session import Session
from im2cube.sim.timing.launches import copy_us
from im2cube.workload import MOST_SEEDED_MACS

# Shares of the device's time: what a change must be able to save to be tried, and to be shown.
_WORTH_TRYING, _WORTH_SHOWING = 0.04, 0.02
_MOST_QUICK_MACS = 2_000_000_000


def with_advice(result: Benchmark, session: Session, feeds: Values, always: bool) -> Benchmark:
    """The result with its advice. Unless `always`, changes that are slow to time stay untried."""
    plan = session.first_plan(feeds)  # the rest, if there is any, would change with the answers
    # A changed model would be quantized anew, and its time depends on where the quantizers go.
    is_quantized = any(step.is_quantized for step in plan.graph.steps)
    changes = [
        change
        for find in (() if is_quantized else CHANGES)
        if (change := find(plan.model, plan.graph))
        and _most_saved_us(change, result.layers) >= _WORTH_TRYING * result.device_us
    ]
    found = [*_host_steps(result), *_byte_inputs(session.model, feeds)]
    # The steps before a host step are simulated as well as timed, to give it its inputs.
    if always or result.macs <= (MOST_SEEDED_MACS if result.host_us else _MOST_QUICK_MACS):
        before_us = _device_us(plan, feeds) if plan.graph.rest and changes else result.device_us
        while changes:
            change = changes.pop(0)
            with suppress(Error):  # a changed model that cannot be planned gives no advice
                saving_us = before_us - _trial_us(change.model, session, feeds)
                found.append(Advice(change.kind, change.text, tuple(change.nodes), saving_us))
    worthwhile = (each for each in found if each.saving_us >= _WORTH_SHOWING * result.device_us)
    advice = tuple(sorted(worthwhile, key=lambda each: (not each.in_latency, -each.saving_us)))
    return replace(result, advice=advice, untried=tuple(change.kind for change in changes))


def _most_saved_us(change: Change, layers: Sequence[Layer]) -> float:
    """A rough bound on a change's saving. A step that merely shrinks keeps its fixed costs."""
    touched = [layer for layer in layers if not {*layer.step.nodes}.isdisjoint(change.nodes)]
    if (shrinks := change.shrinks) is None:
        return sum(layer.us for layer in touched)
    return sum(
        layer.own_us
        * (1 - layer.critical_path.get("scalar", 0) - layer.critical_path.get("latency", 0))
        * max(shrinks.get(node, 0.0) for node in layer.step.nodes)
        for layer in touched
    )


def _trial_us(model: Model, session: Session, feeds: Values) -> float:
    """A changed model's time, with the session's options and the steps that its guard widened."""
    outputs = [value.name for value in model.outputs]
    device = open_device(session.options)
    assert device
    with closing(device):
        plan = plan_model(model, feeds, outputs, device, session.options, form=session.form)
        with closing(plan):
            return _device_us(plan, feeds)


def _device_us(plan: Plan, feeds: Values) -> float:
    return median(plan.profile(feeds, warmup=0, repeats=1, timeline=False).samples_us)


def _host_steps(result: Benchmark) -> Iterator[Advice]:
    """What it costs the device to leave for host steps and come back: the copies, and a launch.

    There is no trial, since only the user knows what could take their place. Host steps at either
    end of the model are left out, as moving them out of it would save nothing.
    """
    runs = [list(run) for _, run in groupby(result.layers, lambda layer: layer.timing)]
    options = result.workload.options
    launch_us = max(options.launch_us - options.barrier_us, 0.0) if options.fuse else 0.0
    trips = [pair for pair in pairwise(runs[1:]) if pair[0][0].timing == "measured"]
    if steps := [layer.step for on_host, _ in trips for layer in on_host]:
        copies = sum(layer.copy_us for on_host, after in trips for layer in (*on_host, after[0]))
        kinds = abridge(list(dict.fromkeys(step.operator for step in steps)), 3)
        text = (
            f"Replace {counted(len(steps), 'host step')} ({kinds}) with operators that the A2 has."
            " Going to the host and back takes copies and a launch"
        )
        nodes = tuple(node for step in steps for node in step.nodes)
        yield Advice("host_step", text, nodes, copies + len(trips) * launch_us)


def _byte_inputs(model: Model, feeds: Values) -> Iterator[Advice]:
    """What images in fp32 add to the copy from the host. On the chip, bytes cost much the same."""
    wide = [x for x in model.inputs if x.dtype == FLOAT32 and photo_axis(x, feeds[x.name].shape)]
    if names := tuple(value.name for value in wide):
        text = (
            f"If {abridge(list(map(repr, names)), 3)} takes photos, send them as bytes, by"
            " compiling with --uint8. In fp32, the copy from the host is four times the size"
        )
        saving_us = sum(copy_us(feeds[name].nbytes) - copy_us(feeds[name].size) for name in names)
        yield Advice("input_type", text, names, saving_us, in_latency=False)
