"""The host's half of the stencil template, `stencil.h`: it finds a tile and fills the tiling."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from im2cube.a2.stages import TYPE_CODES, StageList, Stored
from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.layouts import lanes
from im2cube.a2.target.sizes import BLOCK, UB_BYTES
from im2cube.a2.tiling.search import cross, cuts
from im2cube.a2.tiling.traffic import Bursts, stream_cycles
from im2cube.a2.tiling.window_tiles import Sweep
from im2cube.a2.tiling.windows import Axis
from im2cube.common.integers import round_up
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered
from im2cube.graph.windows import Pair


def _heights(size: int, multiple: int) -> list[int]:
    """Odd multiples too, which keep a function that works across rows clear of bank conflicts."""
    return cuts(size) + [(rows // multiple | 1) * multiple for rows in cuts(size, multiple)]


@dataclass(frozen=True)
class Needs:
    """What a function asks for to work on one tile, or on each of an array of tiles."""

    in_pitch: Numbers  # of rows in UB, in elements: whole blocks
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
    def needs(self, y: Sweep, x: Sweep) -> Needs: ...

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
        """The halo holds `outside` beyond the plane. A tile is searched if none is given."""
        y, x = self._best(stages, tile)
        needs, form = self.needs(y, x), self.source.form
        cores = min(self._planes * y.bands * x.bands, stages.chip.vector_cores)
        word = np.full(4 // form.dtype.itemsize, outside, form.dtype).view(np.uint32)
        stencil = {
            "input": self.source,
            "output": self.result,
            "type": TYPE_CODES[form.dtype],
            "planes": self._planes,
            "cell": form.c0,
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
        return self.source.form.size // (self.y.size * self.x.size * self.source.form.c0)

    def _memory(self, stages: StageList, y: Sweep, needs: Needs) -> Numbers:
        queued = y.extent * needs.in_pitch + needs.out_rows * needs.out_pitch
        queued *= stages.options.buffers * self.source.form.dtype.itemsize
        return queued + sum(needs.work_bytes) + BLOCK

    def _best(self, stages: StageList, tile: Pair | None) -> tuple[Sweep, Sweep]:
        form = self.source.form
        in_block = lanes(form.dtype) // form.c0
        heights = [tile[0]] if tile else _heights(self.y.out_size, in_block)
        widths = [round_up(tile[1], in_block)] if tile else cuts(self.x.out_size, in_block)
        rows, row_taps, columns, column_taps = cross(
            product(heights, self.tap_groups(self.y)), product(widths, self.tap_groups(self.x))
        )
        y, x = Sweep(self.y, rows, row_taps), Sweep(self.x, columns, column_taps)
        needs, cell = self.needs(y, x), form.c0 * form.dtype.itemsize
        load = Bursts.of_rows(y.inside, x.inside * cell, self.x.size * cell)
        store = Bursts.of_rows(rows, columns * cell, self.x.out_size * cell)
        tiles, parts = self._planes * y.bands * x.bands, y.tap_groups * x.tap_groups
        cycles = parts * stream_cycles(stages, tiles, load, needs.cycles, store, form.nbytes)
        fits = self._memory(stages, y, needs) <= UB_BYTES
        if not fits.any():
            raise ValueError(f"a tile of {tile} does not fit UB")
        best = int(np.argmin(np.where(fits, cycles, np.inf)))
        return y.pick(best), x.pick(best)
