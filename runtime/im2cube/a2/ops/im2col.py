"""Im2col: the column matrix of a plain tensor, for any window."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import DATABLOCK, UB_BYTES
from im2cube.a2.tiling.search import best, cross, cuts
from im2cube.a2.tiling.streaming import Bursts, row_pitch, stream_cycles
from im2cube.a2.tiling.windows import WindowTile, window_axes
from im2cube.common.arrays import UINT8
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.im2col import Im2col
from im2cube.lowering import Lowered, Lowering
from im2cube.model.windows import Pair, Window

# About what the scalar unit executes, by `scripts.measure.scalar_work`. They only rank tilings.
_TILE_OPERATIONS, _TAP_OPERATIONS, _COPY_OPERATIONS = 1200, 140, 35


@dataclass(frozen=True)
class _Tiles:
    """An Im2col's tiling, or with arrays for fields, many. Names are as in `im2col.asc`."""

    size: int
    planes: int
    y: WindowTile
    x: WindowTile
    bands_in_lanes: Numbers

    @property
    def lanes(self) -> int:
        return DATABLOCK // self.size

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
        """The bytes of UB that a tiling uses. A core with one tile needs no second buffers."""
        into, out = self.pitches
        buffers = np.where(self.count > stages.chip.vector_cores, stages.options.buffers, 1)
        return (buffers * (into + np.maximum(into, out)) + out) * self.lanes * DATABLOCK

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
        model = stages.chip.model
        stores = np.where(self.is_whole_plane, 1, self.taps)
        datablocks = self.taps * y.band * x.band
        copies = self.taps * (np.minimum(y.band, x.band // 8) + (x.band % 8 > 0))
        copying = datablocks * min(x.axis.stride, 8) / 8
        transposing = (self.in_length + datablocks) / 8 * np.where(used > 16, 2, 1)
        vector = transposing + copying + datablocks / 8 + 4 * model.vector_latency
        operations = _TILE_OPERATIONS + _TAP_OPERATIONS * self.taps + _COPY_OPERATIONS * copies
        compute = np.maximum(vector, model.estimated(operations))
        load = Bursts(used, self.in_length * self.size)
        store = Bursts(used * stores, datablocks // stores * self.size, stores)
        # Bands at the top and the bottom get tiles of their own, which delays their cores.
        alone = self.bands_in_lanes * 2 * (compute + model.latency())
        return stream_cycles(stages, self.count, load, compute, store, source_bytes) + alone


def launch_im2col(
    stages: StageList, window: Window, image: Pair, source: Stored, result: Stored
) -> tuple[str, int]:
    """Adds an Im2col's stage, and returns its tiling in words and its bytes of UB.

    `source` is seen as planes of the size `image`.
    """
    tiles = _best_tiles(stages, window, image, source)
    padded, many = any(window.pads), int(tiles.count) > stages.chip.vector_cores
    in_pitch, out_pitch = tiles.pitches
    cores = stages.launch_tiles(
        "im2col",
        int(tiles.count),
        input=source,
        output=result,
        key=padded * constant("KEY_PADDED") | many * constant("KEY_MANY_TILES"),
        size=tiles.size,
        planes=tiles.planes,
        y=tiles.y.fields(),
        x=tiles.x.fields(),
        planeLanes=int(tiles.plane_lanes),
        bandLanes=int(tiles.band_lanes),
        inPitch=int(in_pitch),
        outPitch=int(out_pitch),
        tapPitch=int(tiles.tap_pitch),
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
    desc = source.desc
    y, x = window_axes(window, image, window.output_size(*image))
    rows, row_taps, columns, column_taps, in_lanes = cross(
        *(product(cuts(axis.out_size), cuts(axis.kernel)) for axis in (y, x)), [(0,), (1,)]
    )
    common = desc.dtype.itemsize, desc.size // (y.size * x.size)
    ways = _Tiles(
        *common, WindowTile(y, rows, row_taps), WindowTile(x, columns, column_taps), in_lanes
    )
    fields = rows, row_taps, columns, column_taps, in_lanes
    _, *found = best(fields, ways.is_allowed(stages), ways.cycles(stages, desc.nbytes))
    return _Tiles(*common, WindowTile(y, *found[:2]), WindowTile(x, *found[2:4]), found[4])


def lower(im2col: Im2col, step: Step, builder: Builder) -> Lowered:
    declared = builder.graph.tensors[step.inputs[0]].dtype
    # The kernel pads with bytes of 0, which would stand for 128 in a uint8 that is held as int8.
    dtype = declared if declared == UINT8 else builder.desc_of(step.inputs[0]).dtype
    source = builder.read(step.inputs[0], Layout.PLAIN, dtype)
    result = builder.write(step.outputs[0], Layout.PLAIN, dtype)
    height, width = (*builder.graph.tensors[step.inputs[0]].shape, 1)[2:4]
    tiling, memory = launch_im2col(builder, im2col.window, (height, width), source, result)
    return Lowered(f"Im2col {im2col.window.title}", tiling, {"UB": memory}, exact=True)


LOWERINGS = (Lowering(Im2col, lower),)
