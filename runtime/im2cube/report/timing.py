"""What sums up a benchmark, shared by the terminal and the HTML page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from im2cube.bench.result import Benchmark
from im2cube.common.wording import counted
from im2cube.report import columns as c
from im2cube.report import text
from im2cube.report.columns import ColumnOf, Table, filled
from im2cube.report.text import Line

_NOISY = 0.25  # a spread above this gets a warning
_SLOWEST = 5
_ROUGHLY = 0.01  # medians of the parts never add up to exactly the median of the whole


class TotalRow(NamedTuple):
    """A row of the totals by operator."""

    name: str
    steps: int | None
    us: float | None
    share: float | None
    host_us: float | None = None  # measured, where the rest is modelled
    fused: Sequence[str] = ()


_TOTAL_COLUMNS: list[ColumnOf[TotalRow]] = [
    ColumnOf("operator", "what the steps do", lambda total: total.name, numeric=False),
    ColumnOf("steps", "how many there are", lambda total: total.steps),
    ColumnOf("µs", "their own time, without waits", lambda total: total.us, text.micros),
    ColumnOf("share", "of the whole", lambda total: total.share, "{:.1%}".format),
    ColumnOf("host µs", "measured, on the host", lambda total: total.host_us, text.micros),
    ColumnOf(
        "fused from",
        "the ONNX operators that share such a step",
        lambda total: _kinds(total.fused) or None,
        numeric=False,
    ),
]
_SWEEP_COLUMNS: list[ColumnOf[Benchmark]] = [
    ColumnOf("batch", "inputs in one inference", lambda each: each.workload.batch),
    ColumnOf("µs", "the latency", lambda each: each.latency_us, text.micros),
    ColumnOf(
        "inputs a second",
        "the batch over the latency",
        lambda each: _rate(each),
        text.rate,
    ),
    ColumnOf(
        "host µs",
        "measured, on the host",
        lambda each: each.host_us if each.timing == "mixed" else None,
        text.micros,
    ),
    ColumnOf(
        "µs an input",
        "the latency over the batch",
        lambda each: each.latency_us / max(each.workload.batch, 1),
        text.micros,
    ),
    ColumnOf(
        "of peak", "the floor over the device's time", lambda each: _of_peak(each), text.percent
    ),
]


def latency(result: Benchmark) -> list[Line]:
    """The latency, and if it is mixed, its modelled part and its measured part."""
    us = result.latency_us
    total = f"Latency, {result.timing}: {text.micros(us)} µs at batch {result.workload.batch}"
    if rate := _rate(result):
        total += f", or {text.rate(rate)} inputs a second"
    if old := result.old_latency_us:
        total += f"; it was {text.micros(old)} µs ({us / old - 1:+.1%})"
    lines = [Line(f"{total}.", "cyan")]
    if result.timing == "mixed":
        device, host = text.micros(result.device_us), text.micros(result.host_us)
        lines.append(Line(f"The device, modelled: {device} µs. Host steps, measured: {host} µs."))
    return lines


def notes(result: Benchmark) -> list[Line]:
    """How far the time is from the floor, where it goes, and how it was found."""
    work = f"{text.large(result.macs)} MACs."
    if (peaks := result.peaks) and (share := _of_peak(result)):
        work += (
            f" At peaks of {text.large(peaks.macs_per_us * 1e6)} MACs/s and"
            f" {text.large(peaks.bytes_per_us * 1e6)}B/s the floor is"
            f" {text.micros(result.floor_us or 0)} µs, {text.percent(share)} of the time."
        )
    lines = [Line(work), *_fusion(result), *_parts(result)]
    if result.other_us < -_ROUGHLY * result.latency_us:
        apart = f"Timed apart, the steps take {text.micros(result.latency_us - result.other_us)} µs"
        lines.append(Line(f"{apart}, which is more than the latency. Shares are of that sum."))
    if result.patterns:
        lines.append(Line("--layer chose the steps shown. The latency is the whole model's."))
    if result.calibration:
        lines.append(Line(f"Modelled with the calibration profile {result.calibration}."))
    if result.repeats > 1:
        runs = f"{counted(result.repeats, 'run')} after {result.warmup} to warm up"
        spread = f"p90 {text.micros(result.times.p90_us)} µs, spread {result.times.spread:.1%}"
        said = f"Host times are medians of {runs}." if result.timing == "mixed" else None
        lines.append(Line(said or f"Medians of {runs}: {spread}."))
    if result.times.spread > _NOISY:
        lines.append(Line("The measured times are noisy: is something else running?", "yellow"))
    return lines


def advice(result: Benchmark) -> list[Line]:
    """The changes to the model that would save most, under a heading; or nothing."""
    lines = [Line("Changes to the model, each with its modelled saving:")]
    for each in result.advice:
        share = (
            f"{each.saving_us / result.device_us:.0%}" if each.in_latency else "not in the latency"
        )
        lines.append(Line(f"{text.micros(each.saving_us)} µs ({share}): {each.text}."))
    if result.untried:
        kinds = ", ".join(kind.replace("_", " ") for kind in result.untried)
        lines.append(
            Line(f"Not tried, as each takes about as long as this run: {kinds}. Add --advice.")
        )
    return lines if lines[1:] else []


def slowest(result: Benchmark) -> Table:
    """The steps with the most time of their own."""
    rows = c.rows_of(None, replace(result, layers=tuple(result.slowest(_SLOWEST))))
    times = [c.OWN, c.WAIT] if result.wait_us else [c.TIME]
    columns = [c.INDEX, c.NODES, c.OPERATOR, *c.types_of(rows), *times, c.SHARE, c.BOUND]
    return Table(f"Slowest steps, in {result.device_timing} µs", filled(columns, rows), rows)


def by_operator(result: Benchmark) -> Table:
    """The totals of the steps shown. If those are all, the costs between them make up 100%."""
    rows = []
    for total in result.by_operator():
        name = f"{total.operator}, int8" if total.precision == "int8" else total.operator
        us, host_us = (
            (total.own_us, None) if total.timing == result.device_timing else (None, total.own_us)
        )
        rows.append(TotalRow(name, total.steps, us, total.share, host_us, total.fused))
    if not result.patterns:
        costs = _costs(result)
        whole = sum(row.us or 0 for row in rows) + sum(costs.values())
        rows += [TotalRow(f"({name})", None, us, us / whole) for name, us in costs.items()]
    return Table(f"Totals by operator, {result.device_timing}", filled(_TOTAL_COLUMNS, rows), rows)


def by_batch(result: Benchmark) -> Table:
    columns = filled(_SWEEP_COLUMNS, result.sweep)
    return Table(f"By batch size, {result.timing}", columns, result.sweep)


def _kinds(op_types: Sequence[str]) -> str:
    """Operator types as one list. Nearly every int8 step has both quantizers, so they are "QDQ"."""
    kinds = [kind for kind in op_types if kind not in ("QuantizeLinear", "DequantizeLinear")]
    return ", ".join(kinds + ["QDQ"] * (len(kinds) < len(op_types)))


def _rate(result: Benchmark) -> float | None:
    """Inputs a second. A mixed latency gives none, since no one machine would reach it."""
    if result.timing == "mixed" or not result.latency_us:
        return None
    return result.workload.batch / result.latency_us * 1e6


def _of_peak(result: Benchmark) -> float | None:
    """The floor's share of the device's time. Host steps have no floor."""
    return result.floor_us / result.device_us if result.floor_us and result.device_us else None


def _costs(result: Benchmark) -> dict[str, float]:
    """The device's time between steps, by its cause."""
    costs = {"barriers": result.wait_us, "launches": result.launch_us, "copies": result.copy_us}
    costs["between steps"] = max(result.other_us, 0.0)
    return {name: us for name, us in costs.items() if us}


def _fusion(result: Benchmark) -> list[Line]:
    fused = [layer.step.nodes for layer in result.layers if len(layer.step.nodes) > 1]
    nodes = counted(len({node for each in fused for node in each}), "node")
    return [Line(f"{nodes} are fused into {counted(len(fused), 'step')}.")] if fused else []


def _parts(result: Benchmark) -> list[Line]:
    """A sentence on how the device's time divides, with what the cycle model assumes."""
    costs = _costs(result)
    own = {"steps": max(result.device_us - sum(costs.values()), 0.0)}
    if result.host_us and result.timing == "measured":
        costs["host steps"] = result.host_us
    if not costs or not result.device_us:
        return []
    parts = ", ".join(f"{name} {text.micros(us)} µs" for name, us in (own | costs).items())
    if result.device_timing == "modelled":
        options = result.workload.options
        link = "a PCIe 4.0 link, " if result.copy_us else ""
        parts += f", assuming {link}{options.launch_us:g} µs a launch"
        parts += f" and {options.barrier_us:g} µs a barrier"
    return [Line(f"Of the {result.device_timing} time: {parts}.")]
