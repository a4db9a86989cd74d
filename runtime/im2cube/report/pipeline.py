"""One step's instructions, as the page draws them: a track for each pipe of a few cores."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from im2cube.bench.result import Layer
from im2cube.common.wording import counted
from im2cube.execution.device import Span
from im2cube.report import text

_FLOW = ("scalar", "mte2", "mte1", "mac", "vec", "fixpipe", "mte3")  # in the order of data flow
_BARS = 400  # on a track, over the step's length; more would be too thin to see


def pipeline(layer: Layer) -> dict[str, Any]:
    """The Cube core and the Vector core that finish last. Times are from the step's start."""
    length = layer.us / layer.slices
    # A core may run ahead. Before a barrier it only fetches weights, which may be much earlier.
    lead = length * (0.05 if layer.waits else 0.25)
    last = {span.core.split()[0]: span.core for span in sorted(layer.timeline, key=_end)}
    tracks, ahead = defaultdict(list), []
    for span in sorted(layer.timeline, key=lambda span: span.start_us):
        if span.core not in last.values():
            continue
        if span.start_us < -lead and _end(span) < 0:
            ahead.append(span)
        else:
            tracks[span.core, span.pipe].append(span)
    notes = []
    if ahead:
        early = f"up to {text.micros(-ahead[0].start_us)} µs before the start"
        notes.append(f"Not drawn: {counted(len(ahead), 'instruction')} that ran ahead, {early}.")
    if layer.slices > 1:
        notes.append(f"This is the first of {layer.slices} slices of the batch.")
    order = sorted(tracks, key=lambda track: (track[0], _FLOW.index(track[1])))
    return {
        "length": length,
        "waits": layer.waits,
        "note": " ".join(notes),
        "tracks": [
            {"core": core, "pipe": pipe, "bars": _bars(tracks[core, pipe], lead, length)}
            for core, pipe in order
        ],
    }


def _end(span: Span) -> float:
    return span.start_us + span.us


def _bars(spans: Iterable[Span], lead: float, length: float) -> list[tuple[float, float, str]]:
    """Each bar's start, length and name. Instructions too close to tell apart share one."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and _end(span) - groups[-1][0].start_us < length / _BARS:
            groups[-1].append(span)
        else:
            groups.append([span])
    bars = []
    for group in groups:
        start = max(group[0].start_us, -lead)
        name = ", ".join(dict.fromkeys(span.name for span in group))
        several = f"{len(group)} × {name}" if len(group) > 1 else name
        bars.append((round(start, 4), round(_end(group[-1]) - start, 4), several))
    return bars
