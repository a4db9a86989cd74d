"""Roll: normalised to the fewest axes, then cut into rows for the kernel `roll`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from im2cube.a2.builder import Builder
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import BLOCK, KIB
from im2cube.a2.tiling.lanes import row_pitch
from im2cube.a2.tiling.streaming import even_tile, fits_bytes, largest_tile, stream_tile
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.roll import Roll
from im2cube.graph.steps import Step

_SMALLEST_TILE = 8 * KIB  # another core would cost more than it saves
_GOOD_ROW = 2 * KIB  # beyond this, a lane gains nothing from a longer row


class _Turn(NamedTuple):
    size: int
    shift: int


@dataclass(frozen=True)
class _Rows:
    """The fields mean what they do in `roll.asc`."""

    outer: list[_Turn]
    inner: list[_Turn]
    length: int
    unit: int
    tile_rows: int
    tile_length: int
    pitch: int
    tile_bytes: int


def case_of(roll: Roll) -> str:
    shifts = [shift for size, shift in zip(roll.shape, roll.shifts, strict=True) if size > 1]
    rolled = sum(map(bool, shifts))
    if not rolled:
        return "identity"
    if rolled > 1:
        return f"several dims {'with' if shifts[-1] else 'without'} the last"
    if shifts[0]:
        return "flattened" if len(shifts) == 1 else "leading dim"
    return "last dim by rows" if shifts[-1] else "inner dim by blocks"


def _turns(roll: Roll, itemsize: int) -> list[_Turn]:
    """The axes that move, from the innermost, in bytes. Each takes in the still axes after it."""
    turns, inner = [], itemsize
    for size, shift in zip(roll.shape[::-1], roll.shifts[::-1], strict=True):
        if shift:
            turns.append(_Turn(inner * size, inner * shift))
        inner *= size
    return turns or [_Turn(inner, 0)]


def _in_rows(turns: list[_Turn], length: int) -> list[_Turn]:
    """Axes in bytes as axes that each count the one before, from rows of `length`."""
    units = [length, *(turn.size for turn in turns)]
    return [_Turn(t.size // unit, t.shift // unit) for t, unit in zip(turns, units, strict=False)]


def _long_rows(stages: StageList, turns: list[_Turn], total: int) -> _Rows:
    length = turns[0].size
    wanted = max(stream_tile(stages, total, 4), _SMALLEST_TILE)
    tile_length = min(even_tile(length, wanted, 512), length)
    tile_rows = even_tile(total // length, wanted // tile_length)
    pitch = 2 * round_up(tile_length, BLOCK)  # with room for the tail
    outer = _in_rows(turns[1:], length)
    return _Rows(outer, turns[:1], length, 0, tile_rows, tile_length, pitch, tile_rows * pitch)


def _short_rows(stages: StageList, turns: list[_Turn], total: int) -> _Rows | None:
    """None if even one row is too long for a lane."""
    unit = math.gcd(2, *turns[0])
    lanes = BLOCK // unit
    room = largest_tile(stages, 2) // lanes - 2 * BLOCK
    inner = [turn for turn in turns if turn.size <= min(room, _GOOD_ROW)]
    if not inner or not inner[0].shift:
        return None
    outer, slab = turns[len(inner) :], inner[-1].size
    wanted = min(max(stream_tile(stages, total, 2), _SMALLEST_TILE) // lanes, room)
    # A row may not straddle the place where an outer axis wraps.
    counts = range(1, max(min(wanted, total // lanes) // slab, 1) + 1)
    lengths = [n * slab for n in counts if not outer or math.gcd(*outer[0]) % (n * slab) == 0]
    # Rows of whole blocks are one burst, and an odd number of blocks avoids bank conflicts.
    length = max(lengths, key=lambda n: n * (1 + (n % (2 * BLOCK) == BLOCK)))
    pitch = row_pitch(length // unit, unit) * BLOCK
    depth = max(min(wanted // length, room // pitch) - 1, 0) | 1
    rows = depth * lanes
    return _Rows(_in_rows(outer, length), inner, length, unit, rows, length, pitch, rows * pitch)


def _launch(stages: StageList, source: Stored, turns: list[_Turn]) -> tuple[Stored, str]:
    total = source.form.nbytes
    cut = _short_rows(stages, turns, total) or _long_rows(stages, turns, total)
    if cut.outer and cut.length < BLOCK and len(turns) > 1:
        # Rows this short would leave UB mostly empty. On their own, their axes pack it.
        source, _ = _launch(stages, source, cut.inner)
        return _launch(stages, source, turns[len(cut.inner) :])
    result = stages.scratch(source.form)
    rows, rest = divmod(total, cut.length)
    outer = cut.outer or [_Turn(rows + 1, 0)]
    tiles = ceil_div(rows, cut.tile_rows) * ceil_div(cut.length, cut.tile_length) + (rest > 0)
    cores = 1 if total <= _SMALLEST_TILE else min(tiles, stages.chip.vector_cores)
    stages.launch(
        "roll",
        cores,
        input=source,
        output=result,
        outerAxes=len(outer),
        outer=[turn._asdict() for turn in outer],
        innerAxes=len(cut.inner),
        inner=[turn._asdict() for turn in cut.inner],
        rows=rows,
        length=cut.length,
        rest=rest,
        unit=cut.unit,
        tileRows=cut.tile_rows,
        tileLength=cut.tile_length,
        pitch=cut.pitch,
        tileBytes=cut.tile_bytes,
        cores=cores,
        buffers=stages.options.buffers,
    )
    place = " in lanes" if cut.unit else ""
    return result, f"{cut.tile_rows}×{cut.tile_length} B{place}, {counted(cores, 'core')}"


def lower(roll: Roll, step: Step, builder: Builder) -> Lowered:
    dtype = builder.form_of(step.inputs[0]).dtype
    source = builder.read(step.inputs[0], Layout.PLAIN, dtype)
    result, tiling = _launch(builder, source, _turns(roll, dtype.itemsize))
    builder.bind(step.outputs[0], result)
    return Lowered("Roll", f"{case_of(roll)}, {tiling}", exact=True)


LOWERINGS = (Lowering(Roll, lower, fits_bytes),)
