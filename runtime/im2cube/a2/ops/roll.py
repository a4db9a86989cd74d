"""Roll: normalised to the fewest axes, then cut into rows for the kernel `roll`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from im2cube.a2.builder import Builder
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import DATABLOCK, KIB
from im2cube.a2.tiling.streaming import even_tile, fits_bytes, largest_tile, row_pitch, stream_tile
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.roll import Roll
from im2cube.lowering import Lowered, Lowering

_SMALLEST_TILE = 8 * KIB  # another core would cost more than it saves
_GOOD_ROW = 2 * KIB  # beyond this, a lane gains nothing from a longer row


class _RolledAxis(NamedTuple):
    size: int
    shift: int


@dataclass(frozen=True)
class _RowTiles:
    """A Roll cut into rows and tiles. The fields mean what they do in `roll.asc`."""

    outer: list[_RolledAxis]
    inner: list[_RolledAxis]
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


def _rolled_axes(roll: Roll, itemsize: int) -> list[_RolledAxis]:
    """The shifted axes, from the innermost. Sizes and shifts are in bytes, inner axes included."""
    axes, inner = [], itemsize
    for size, shift in zip(roll.shape[::-1], roll.shifts[::-1], strict=True):
        if shift:
            axes.append(_RolledAxis(inner * size, inner * shift))
        inner *= size
    return axes or [_RolledAxis(inner, 0)]


def _in_rows(axes: list[_RolledAxis], length: int) -> list[_RolledAxis]:
    """Recounts each axis in units of the axis inside it, and the first in rows of `length`."""
    units = [length, *(axis.size for axis in axes)]
    return [
        _RolledAxis(t.size // unit, t.shift // unit) for t, unit in zip(axes, units, strict=False)
    ]


def _long_rows(stages: StageList, axes: list[_RolledAxis], total: int) -> _RowTiles:
    length = axes[0].size
    wanted = max(stream_tile(stages, total, 4), _SMALLEST_TILE)
    tile_length = min(even_tile(length, wanted, 512), length)
    tile_rows = even_tile(total // length, wanted // tile_length)
    pitch = 2 * round_up(tile_length, DATABLOCK)  # with room for the tail
    outer = _in_rows(axes[1:], length)
    return _RowTiles(outer, axes[:1], length, 0, tile_rows, tile_length, pitch, tile_rows * pitch)


def _short_rows(stages: StageList, axes: list[_RolledAxis], total: int) -> _RowTiles | None:
    """The tiling that puts a row in each lane, or None if even one row is too long for that."""
    unit = math.gcd(2, *axes[0])
    lanes = DATABLOCK // unit
    room = largest_tile(stages, 2) // lanes - 2 * DATABLOCK
    inner = [axis for axis in axes if axis.size <= min(room, _GOOD_ROW)]
    if not inner or not inner[0].shift:
        return None
    outer, slab = axes[len(inner) :], inner[-1].size
    wanted = min(max(stream_tile(stages, total, 2), _SMALLEST_TILE) // lanes, room)
    # A row may not straddle the place where an outer axis wraps.
    counts = range(1, max(min(wanted, total // lanes) // slab, 1) + 1)
    lengths = [n * slab for n in counts if not outer or math.gcd(*outer[0]) % (n * slab) == 0]
    # Rows of whole datablocks are one burst, and an odd number of them avoids bank conflicts.
    length = max(lengths, key=lambda n: n * (1 + (n % (2 * DATABLOCK) == DATABLOCK)))
    pitch = row_pitch(length // unit, unit) * DATABLOCK
    depth = max(min(wanted // length, room // pitch) - 1, 0) | 1
    rows = depth * lanes
    return _RowTiles(
        _in_rows(outer, length), inner, length, unit, rows, length, pitch, rows * pitch
    )


def _launch(stages: StageList, source: Stored, axes: list[_RolledAxis]) -> tuple[Stored, str]:
    total = source.desc.nbytes
    cut = _short_rows(stages, axes, total) or _long_rows(stages, axes, total)
    if cut.outer and cut.length < DATABLOCK and len(axes) > 1:
        # Rows this short would leave UB mostly empty. Rolling the inner axes first avoids that.
        source, _ = _launch(stages, source, cut.inner)
        return _launch(stages, source, axes[len(cut.inner) :])
    result = stages.scratch(source.desc)
    rows, rest = divmod(total, cut.length)
    outer = cut.outer or [_RolledAxis(rows + 1, 0)]
    tiles = ceil_div(rows, cut.tile_rows) * ceil_div(cut.length, cut.tile_length) + (rest > 0)
    cores = stages.launch_tiles(
        "roll",
        1 if total <= _SMALLEST_TILE else tiles,
        input=source,
        output=result,
        outerAxes=len(outer),
        outer=[axis._asdict() for axis in outer],
        innerAxes=len(cut.inner),
        inner=[axis._asdict() for axis in cut.inner],
        rows=rows,
        length=cut.length,
        rest=rest,
        unit=cut.unit,
        tileRows=cut.tile_rows,
        tileLength=cut.tile_length,
        pitch=cut.pitch,
        tileBytes=cut.tile_bytes,
    )
    place = " in lanes" if cut.unit else ""
    return result, f"{cut.tile_rows}×{cut.tile_length} B{place}, {counted(cores, 'core')}"


def lower(roll: Roll, step: Step, builder: Builder) -> Lowered:
    dtype = builder.desc_of(step.inputs[0]).dtype
    source = builder.read(step.inputs[0], Layout.PLAIN, dtype)
    result, tiling = _launch(builder, source, _rolled_axes(roll, dtype.itemsize))
    builder.bind(step.outputs[0], result)
    return Lowered("Roll", f"{case_of(roll)}, {tiling}", exact=True)


LOWERINGS = (Lowering(Roll, lower, fits_bytes),)
