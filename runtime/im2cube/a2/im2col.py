"""The column matrix of a plain tensor, by the kernel `im2col`. Any window will do."""

from dataclasses import dataclass
from enum import IntFlag
from itertools import product

import numpy as np

from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.cycles import MODEL, Numbers
from im2cube.a2.target.sizes import BLOCK, UB_BYTES
from im2cube.a2.tiling.lanes import row_pitch
from im2cube.a2.tiling.search import cross, cuts
from im2cube.a2.tiling.traffic import Bursts, stream_cycles
from im2cube.a2.tiling.window_tiles import Sweep
from im2cube.a2.tiling.windows import window_axes
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph.windows import Pair, Window


class TilingKey(IntFlag):
    PADDED = 1
    MANY_TILES = 2  # on some core


@dataclass(frozen=True)
class _Tiles:
    """One way to cut the work, or an array of ways. Names are as in `im2col.asc`."""

    size: int
    planes: int
    y: Sweep
    x: Sweep
    bands_in_lanes: Numbers

    @property
    def lanes(self) -> int:
        return BLOCK // self.size

    @property
    def band_lanes(self) -> Numbers:
        return np.where(self.bands_in_lanes, np.minimum(self.lanes, self.y.bands), 1)

    @property
    def plane_lanes(self) -> Numbers:
        return np.where(self.bands_in_lanes, 1, min(self.lanes, self.planes))

    @property
    def count(self) -> Numbers:
        groups = ceil_div(self.planes, self.plane_lanes) * ceil_div(self.y.bands, self.band_lanes)
        return groups * self.x.bands * self.y.tap_groups * self.x.tap_groups

    @property
    def taps(self) -> Numbers:
        return self.y.taps * self.x.taps

    @property
    def is_whole_plane(self) -> Numbers:
        return self.y.bands * self.x.bands == 1

    @property
    def in_length(self) -> Numbers:
        return (self.y.inside - 1) * self.x.axis.size + self.x.inside

    @property
    def tap_pitch(self) -> Numbers:
        band = self.y.band * self.x.band
        return np.where(self.is_whole_plane, band, round_up(band, self.lanes))

    @property
    def pitches(self) -> tuple[Numbers, Numbers]:
        out_length = self.taps * self.tap_pitch
        return row_pitch(self.in_length, self.size), row_pitch(out_length, self.size)

    def memory(self, stages: StageList) -> Numbers:
        """A core with one tile has no use for second buffers."""
        into, out = self.pitches
        buffers = np.where(self.count > stages.chip.vector_cores, stages.options.buffers, 1)
        return (buffers * (into + np.maximum(into, out)) + out) * self.lanes * BLOCK

    def is_allowed(self, stages: StageList) -> Numbers:
        y, x = self.y, self.x
        may_stack_taps = (x.tap_groups == 1) & (self.bands_in_lanes == 0)
        return (
            ((x.bands == 1) | (y.band == 1))
            & (may_stack_taps | (y.taps == 1))
            & (self.memory(stages) <= UB_BYTES)
        )

    def cycles(self, stages: StageList, source_bytes: int) -> Numbers:
        y, x, used = self.y, self.x, self.band_lanes * self.plane_lanes
        stores = np.where(self.is_whole_plane, 1, self.taps)
        blocks = self.taps * y.band * x.band
        copies = self.taps * (np.minimum(y.band, x.band // 8) + 1)
        copying = np.maximum(blocks * min(x.axis.stride, 8) / 8, MODEL.scalar(copies))
        turning = (self.in_length + blocks) / 8 * np.where(used > 16, 2, 1)
        compute = turning + copying + blocks / 8 + 4 * MODEL.vector_latency
        load = Bursts(used, self.in_length * self.size)
        store = Bursts(used * stores, blocks // stores * self.size, stores)
        # Bands at the top and the bottom go alone, and hold up the core that has them.
        alone = self.bands_in_lanes * 2 * (compute + MODEL.latency())
        return stream_cycles(stages, self.count, load, compute, store, source_bytes) + alone


def launch_im2col(
    stages: StageList, window: Window, image: Pair, source: Stored, result: Stored
) -> tuple[str, int]:
    """`source` is planes of the size `image`. Returns the tiling in words, and its bytes of UB."""
    tiles = _best_tiles(stages, window, image, source)
    cores = min(int(tiles.count), stages.chip.vector_cores)
    padded, many = any(window.pads), int(tiles.count) > cores
    in_pitch, out_pitch = tiles.pitches
    stages.launch(
        "im2col",
        cores,
        input=source,
        output=result,
        key=padded * TilingKey.PADDED | many * TilingKey.MANY_TILES,
        size=tiles.size,
        planes=tiles.planes,
        y=tiles.y.fields(),
        x=tiles.x.fields(),
        planeLanes=int(tiles.plane_lanes),
        bandLanes=int(tiles.band_lanes),
        inPitch=int(in_pitch),
        outPitch=int(out_pitch),
        tapPitch=int(tiles.tap_pitch),
        cores=cores,
        buffers=stages.options.buffers,
    )
    key = f"{'padded' if padded else 'unpadded'}, {'many tiles' if many else 'one tile'}"
    lanes = (
        counted(tiles.band_lanes, "band")
        if tiles.bands_in_lanes
        else counted(tiles.plane_lanes, "plane")
    )
    tile = f"{lanes} × {tiles.taps} taps × {tiles.y.band}×{tiles.x.band}"
    return f"{key}, {tile}, {counted(cores, 'core')}", int(tiles.memory(stages))


def _best_tiles(stages: StageList, window: Window, image: Pair, source: Stored) -> _Tiles:
    form = source.form
    y, x = window_axes(window, image, window.output_size(*image))
    rows, row_taps, columns, column_taps, in_lanes = cross(
        *(product(cuts(axis.out_size), cuts(axis.kernel)) for axis in (y, x)), [(0,), (1,)]
    )
    common = form.dtype.itemsize, form.size // (y.size * x.size)
    ways = _Tiles(*common, Sweep(y, rows, row_taps), Sweep(x, columns, column_taps), in_lanes)
    best = int(
        np.argmin(np.where(ways.is_allowed(stages), ways.cycles(stages, form.nbytes), np.inf))
    )
    return _Tiles(*common, ways.y.pick(best), ways.x.pick(best), int(in_lanes[best]))
