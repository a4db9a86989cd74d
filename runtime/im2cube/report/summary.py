"""The sentences that sum up a result, shared by the terminal and the HTML page."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby

from im2cube.common.arrays import PRECISIONS
from im2cube.common.options import Options
from im2cube.common.wording import abridge, counted
from im2cube.execution.device import PlanStep
from im2cube.report import text
from im2cube.report.quantization import lossiest
from im2cube.report.text import Line
from im2cube.validate.drift import first_differing_choice
from im2cube.validate.result import Advice, QuantizationCost, StepCheck, Validation
from im2cube.workload import IdleNodes, Workload

_EXPLAINED = 3  # failures that a terminal explains in full
_WORST_LAYERS = 3
_SATURATED_INPUT = 0.01  # calibration leaves out a far smaller share
_CAUSES = {
    "nan": "it gives NaN from finite inputs, and so does the reference: the model is at fault",
    "overwritten": "an input changed in memory after the step that wrote it",
    "whole run": "a whole run gives another output than one that pauses after each step",
}
_UNCHECKED = {
    "host": "run by the reference itself",
    "input not finite": "fed NaN or Inf",
    "not in reference": "checked with the next step, as the reference lacks the tensor",
}


def title(name: str, workload: Workload, steps: Iterable[PlanStep]) -> str:
    """The model, the device, the input, and the type that the layers multiply in."""
    types = workload.precision
    multiplied = {step.precision for step in steps if step.macs}
    if "int8" in multiplied:
        types = "int8" if len(multiplied) == 1 else f"int8 and {types}"
    inputs = abridge([text.shape(shape) for shape in workload.inputs.values()], 3) or "none"
    return f"{name} on {workload.device} ({workload.hardware}), {types}, input {inputs}"


def settings(options: Options, flags: Mapping[str, object]) -> Line:
    """The options that are not the defaults and that the title leaves out, and other flags."""
    defaults, in_title = asdict(Options()), ("device", "precision", "soc", "threads")
    changed = {k: v for k, v in asdict(options).items() if v != defaults[k] and k not in in_title}
    words = []
    for name, given in (changed | dict(flags)).items():
        flag = name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif value is not None:
                words += [f"--{flag}", f"{value:g}" if isinstance(value, float) else str(value)]
    return Line(f"Run with {shlex.join(words)}" if words else "Run with the default options.")


def accounts(steps: Sequence[PlanStep], idle: IdleNodes) -> Line:
    """How many ONNX nodes run in steps, were folded into constants, or are unused."""
    running = len({node for step in steps for node in step.nodes})
    units = ", ".join(f"{n} {unit}" for unit, n in Counter(s.unit for s in steps).most_common())
    parts = [f"{counted(running, 'node')} in {counted(len(steps), 'step')} ({units or 'none'})"]
    if idle.folded:
        parts.append(f"{len(idle.folded):,} folded into constants")
    if idle.unused:
        parts.append(f"{len(idle.unused):,} unused")
    return Line(f"{', '.join(parts)}.")


def widenings(reasons: Sequence[str], precisions: Sequence[str]) -> list[Line]:
    """Which steps are kept in a wider type, and why. `reasons` has one, or "", for each step."""
    runs: dict[tuple[str, str], list[range]] = {}
    kinds = [
        (r, p if p in PRECISIONS else "fp32") for r, p in zip(reasons, precisions, strict=True)
    ]
    for kind, run in groupby(range(len(kinds)), kinds.__getitem__):
        first, *rest = run
        runs.setdefault(kind, []).append(range(first, first + len(rest) + 1))
    return [
        Line(f"Kept in {precision} at {', '.join(map(_span, spans))}: {reason}.")
        for (reason, precision), spans in runs.items()
        if reason
    ]


def _span(steps: range) -> str:
    return f"#{steps[0]}" if len(steps) == 1 else f"#{steps[0]}-{steps[-1]}"


def findings(result: Validation, most: int | None = _EXPLAINED) -> list[Line]:
    """What went unchecked, and what is wrong with the first `most` failing steps, or all."""
    reasons = Counter(check.reason for check in result.steps if check.status == "unchecked")
    lines = [
        Line(f"Unchecked: {counted(number, 'step')} {_UNCHECKED[reason]}.", "yellow")
        for reason, number in reasons.items()
    ]
    if unfelt := [c for c in result.steps if (c.status, c.reason) == ("pass", "underflow")]:
        lines.append(Line(f"Underflow in {counted(len(unfelt), 'step')} hardly moves the outputs."))
    if (at := first_differing_choice(result.steps)) is not None:
        share = _share(result.steps[at].agreement or 0)
        choice = f"Step {at} makes {share} of its choices as the reference does"
        lines.append(
            Line(f"{choice}; from there on, drift is with the device's choices.", "yellow")
        )
    if result.passed and result.has_outliers:
        lines.append(Line(f"{_peak(result)}.", "yellow"))
    if golden := result.golden:
        lines.append(Line(f"Compared with {counted(golden.compared, 'golden tensor')}."))
        if golden.unmatched:
            names = abridge(golden.unmatched, 3)
            lines.append(Line(f"No tensor of the model is named {names}.", "yellow"))
    if result.costs:
        lines += _costs(result.costs)
    failing = [(at, check) for at, check in enumerate(result.steps) if check.status == "fail"]
    for index, check in failing[:most]:
        lines += _explained(index, check)
    return lines


def _costs(costs: Sequence[QuantizationCost]) -> list[Line]:
    worst = lossiest(costs).rows[:_WORST_LAYERS]
    layers = ", ".join(f"{each.node} ({each.own_snr_db:.1f} dB)" for each in worst)
    end = min((x.snr_db for x in costs if x.place == "end"), default=costs[-1].snr_db)
    fullest = max(costs, key=lambda x: x.saturated)
    saturation = f"{fullest.node} saturates most, in {fullest.saturated:.2%} of its values"
    lines = [
        Line(f"The layers with the lowest SNR of their own: {layers}."),
        Line(
            f"Against the float model, SNR is {end:.1f} dB at the end;"
            f" {saturation if fullest.saturated else 'no value saturates'}."
        ),
    ]
    return lines + [
        Line(
            f"The input {cost.tensor} saturates its quantizer in {cost.saturated:.1%} of its"
            " values, so it is not scaled as in calibration. For photos, check the photo flags:"
            " --preprocess, --mean and --std.",
            "yellow",
        )
        for cost in costs
        if cost.place == "input" and cost.saturated > _SATURATED_INPUT
    ]


def advice(given: Advice, precision: str) -> tuple[Line, Line]:
    """A sentence that recommends fp32 for some nodes, and the flags that do so."""
    trouble = f"{precision} {given.reason}s"
    trial = "passes" if given.works else "is still not right"
    nodes = counted(given.nodes, "node")
    flags = " ".join(f"--keep-fp32 {shlex.quote(node)}" for node in given.keep_fp32)
    tried = f"a trial run {trial}, with a drift of {text.small(given.drift)}"
    return Line(f"{trouble}. With {nodes} kept in fp32, {tried}:", "yellow"), Line(f"  {flags}")


def verdict(result: Validation, width: float = math.inf) -> Line:
    """The PASS or FAIL line. It leaves out the fault's position if `width` is too short."""
    steps, failures = len(result.steps), result.failures
    drift = f"The outputs drift by {text.small(result.drift)}"
    if failures:
        first = failures[0]
        how = (
            first.fault.place
            if first.fault and first.reason in ("mismatch", "golden")
            else first.reason
        )
        share = f"{len(failures)} of {counted(steps, 'step')}"
        short = f"FAIL in {share}: the first bad node is {result.first_bad}"
        return Line(full if len(full := f"{short} ({how})") <= width else short, "red")
    if wrong := result.wrong_shape:
        shapes = f"is {text.shape(wrong.actual)} and should be {text.shape(wrong.expected)}"
        return Line(
            f"FAIL: the output {wrong.output} {shapes}, from node {result.blamed} on.", "red"
        )
    if (far := result.far_from_golden) and not (result.drifted or result.peak_drifted):
        snr = f"{far.tensor} is far from the golden model's, with an SNR of {far.snr_db:.1f} dB"
        return Line(f"FAIL: no step is wrong, but {snr}.", "red")
    if not result.passed:
        drift, limit = (
            (drift, result.max_drift) if result.drifted else (_peak(result), result.max_peak_drift)
        )
        over = f"over the limit of {limit:g} from node {result.blamed} on"
        return Line(f"FAIL: no step is wrong. {drift}, {over}.", "red")
    checked = sum(check.status == "pass" for check in result.steps)
    if checked == 0:
        return Line("UNCHECKED: no step could be compared with the reference.", "yellow")
    scope = counted(checked, "step" if checked == steps else "checked step")
    if result.agreement is not None:
        agreed = f"{_share(result.agreement)} of the integers agree"
        drift = (
            f"{agreed}, and floats drift by {text.small(result.drift)}" if result.drift else agreed
        )
    return Line(f"PASS: no fault in {scope}. {drift}.", "green")


def _peak(result: Validation) -> str:
    return f"An element is off by {text.small(result.peak_drift)} of its output's largest value"


def _share(agreement: float) -> str:
    """A share as a percentage, rounded down so that 100% means all."""
    return f"{math.floor(agreement * 1e4) / 100:g}%"


def _explained(index: int, check: StepCheck) -> list[Line]:
    """What is wrong with one failing step, and where."""
    where = f"Step {index}, node {check.bad_node}"
    if not check.step.nodes:
        where = f"Step {index}, {check.step.operator} beside node {check.bad_node}"
    if check.reason in _CAUSES:
        return [Line(f"{where}: {_CAUSES[check.reason]}.", "red")]
    if (fault := check.fault) is None:
        error = check.metrics.relative_l2 if check.metrics else math.nan
        cost = f", which costs an error of {text.small(error)}" if math.isfinite(error) else ""
        return [Line(f"{where}: {check.cause}{cost}.", "red")]
    wrong = f"{counted(fault.count, 'element')} wrong in {fault.tensor} ({text.shape(fault.shape)})"
    if check.reason == "infinity":
        wrong = f"an Inf in its input spreads, or turns into NaN; {wrong}"
    elif check.cause:
        wrong = f"{check.cause}; {wrong}"
    worst = f"{list(fault.index)} is {fault.actual:.8g} and should be {fault.expected:.8g}"
    lines = [
        Line(f"{where}: {wrong}.", "red"),
        Line(f"  Where: {'; '.join(filter(None, (fault.place, fault.hint)))}."),
        Line(f"  Worst: {worst} ± {fault.allowed:.2g}."),
    ]
    if check.passes_unfused:
        lines.append(Line("  Each node passes alone, so the fusion is at fault: use --no-fuse."))
    return lines
