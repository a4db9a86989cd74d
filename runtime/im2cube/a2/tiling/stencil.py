"""The host's half of the stencil template, `stencil.h`: it finds a tile and fills the tiling."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from im2cube.a2.stages import StageList, Stored, element_type
from im2cube.a2.target.cycles import CycleModel, Numbers
from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, UB_BYTES
from im2cube.a2.tiling.search import best, cross, cuts
from im2cube.a2.tiling.streaming import Bursts, stream_cycles
from im2cube.a2.tiling.windows import Axis, WindowTile
from im2cube.common.integers import round_up
from im2cube.common.wording import counted
from im2cube.lowering import Lowered
from im2cube.model.windows import Pair


def _heights(size: int, multiple: int) -> list[int]:
    """Tile heights to try. Odd multiples avoid bank conflicts in a function that transposes."""
    return cuts(size) + [(rows // multiple | 1) * multiple for rows in cuts(size, multiple)]


@dataclass(frozen=True)
class Needs:
    """The room and the time that a stencil's function needs for a tile, or for each of many."""

    in_pitch: Numbers  # of rows in UB, in elements: whole datablocks
    out_pitch: Numbers
    out_rows: Numbers
    work_bytes: tuple[Numbers, Numbers]
    cycles: Numbers  # a rough count, to choose among tiles


@dataclass(frozen=True)
class Stencil(ABC):
    """A window over every plane of a tensor. The pads of `y` and `x` are the halo."""

    source: Stored
    result: Stored
    y: Axis
    x: Axis

    @abstractmethod
    def needs(self, y: WindowTile, x: WindowTile, model: CycleModel) -> Needs: ...

    def tap_groups(self, axis: Axis) -> list[int]:
        """How many taps the function can take at once."""
        return [axis.kernel]

    def launch(
        self,
        stages: StageList,
        kernel: str,
        operator: str,
        outside: float = 0.0,
        tile: Pair | None = None,
        **fields: Any,
    ) -> Lowered:
        """Adds the stencil's stage. A tile is searched if none is given.

        The halo holds `outside` beyond the plane.
        """
        y, x = self._best(stages, tile)
        needs, desc = self.needs(y, x, stages.chip.model), self.source.desc
        cores = min(self._planes * y.bands * x.bands, stages.chip.vector_cores)
        word = np.full(4 // desc.dtype.itemsize, outside, desc.dtype).view(np.uint32)
        stencil = {
            "input": self.source,
            "output": self.result,
            "type": element_type(self.source, self.result),
            "planes": self._planes,
            "cell": desc.c0,
            "y": y.fields(),
            "x": x.fields(),
            "inPitch": needs.in_pitch,
            "outPitch": needs.out_pitch,
            "inRows": y.extent,
            "outRows": needs.out_rows,
            "workBytes": needs.work_bytes,
            "outside": word.item(),
            "cores": cores,
            "buffers": stages.options.buffers,
        }
        stages.launch(kernel, cores, stencil=stencil, **fields)
        memory = {"UB": self._memory(stages, y, needs)}
        return Lowered(operator, f"tile {y.band}×{x.band}, {counted(cores, 'core')}", memory)

    @property
    def _planes(self) -> int:
        return self.source.desc.size // (self.y.size * self.x.size * self.source.desc.c0)

    def _memory(self, stages: StageList, y: WindowTile, needs: Needs) -> Numbers:
        queued = y.extent * needs.in_pitch + needs.out_rows * needs.out_pitch
        queued *= stages.options.buffers * self.source.desc.dtype.itemsize
        return queued + sum(needs.work_bytes) + DATABLOCK

    def _best(self, stages: StageList, tile: Pair | None) -> tuple[WindowTile, WindowTile]:
        desc = self.source.desc
        in_datablock = c0_of(desc.dtype) // desc.c0
        heights = [tile[0]] if tile else _heights(self.y.out_size, in_datablock)
        widths = [round_up(tile[1], in_datablock)] if tile else cuts(self.x.out_size, in_datablock)
        rows, row_taps, columns, column_taps = cross(
            product(heights, self.tap_groups(self.y)), product(widths, self.tap_groups(self.x))
        )
        y, x = WindowTile(self.y, rows, row_taps), WindowTile(self.x, columns, column_taps)
        needs, cell = self.needs(y, x, stages.chip.model), desc.c0 * desc.dtype.itemsize
        load = Bursts.of_rows(y.inside, x.inside * cell, self.x.size * cell)
        store = Bursts.of_rows(rows, columns * cell, self.x.out_size * cell)
        tiles, parts = self._planes * y.bands * x.bands, y.tap_groups * x.tap_groups
        cycles = parts * stream_cycles(stages, tiles, load, needs.cycles, store, desc.nbytes)
        fits = self._memory(stages, y, needs) <= UB_BYTES
        found = best((rows, row_taps, columns, column_taps), fits, cycles)
        if not found:
            raise ValueError(f"a tile of {tile} does not fit UB")
        return WindowTile(self.y, *found[1:3]), WindowTile(self.x, *found[3:])
