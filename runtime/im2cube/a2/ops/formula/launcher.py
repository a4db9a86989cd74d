"""Tiles for the passes of a formula and their launches, and quantizers as formulas."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from im2cube.a2.ops.formula.program import MAX_VALUE_DATABLOCKS, TileProgram, row_unit
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import UB_BYTES
from im2cube.a2.tiling.splits import Split, buffer_splits
from im2cube.common.arrays import FLOAT32, INT8, Shape
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import terms
from im2cube.graph.terms import Term
from im2cube.lowering.formulas import MemoryPass, View, launch_passes
from im2cube.model import Quantization
from im2cube.model.indexing import with_size

TILE_AXES = 3
_LOOKAHEAD = constant("TABLE_LOOKAHEAD")
_LARGEST_TILE = 12_288  # elements: about what UB holds of the simplest formula
_TILE_OVERHEAD = 1536  # the elements that take as long as a tile's latencies do
_MOST_PARTIALS = 2048  # elements: to reduce more in each tile takes longer than a barrier


class Owners(NamedTuple):
    """A split, and the axis of the passes that it divides. That axis is never reduced."""

    split: Split
    axis: int

    def size(self, work: MemoryPass) -> int:
        return min(self.split.size, work.shape[self.axis])

    def part(self, work: MemoryPass) -> MemoryPass:
        """The work of the first group of cores."""

        def cut(term: Term) -> Any:
            if not isinstance(term, View) or not term.spans(self.axis):
                return term
            return replace(
                term, shape=with_size(term.shape, len(term.shape) + self.axis, self.size(work))
            )

        return MemoryPass(terms.rewrite(work.result, cut), cut(work.target))

    def fitted(self, tile: Shape, work: MemoryPass) -> Shape:
        """The tile, cut down along the split's axis so that no two groups share one."""
        size = max(n for n in range(1, tile[self.axis] + 1) if self.size(work) % n == 0)
        return with_size(tile, len(tile) + self.axis, size)

    def splits(self, work: MemoryPass) -> dict[Stored, Hashable]:
        views = (*work.sources, work.target)
        whole = work.shape[self.axis]
        return buffer_splits(
            *((v.place, self.split if v.shape[self.axis] == whole else None) for v in views)
        )


class Launcher:
    """The A2's `PassLauncher`: it tiles and launches passes. `channels` is as in `TileProgram`."""

    def __init__(
        self, stages: StageList, channels: tuple[int, int] | None, owners: Owners | None = None
    ) -> None:
        self._stages, self._channels, self._owners = stages, channels, owners

    def scratch(self, shape: Shape) -> Stored:
        return self._stages.scratch(TensorDesc(Layout.PLAIN, FLOAT32, (1, 1, 1, math.prod(shape))))

    def rereads(self, partials: View) -> bool:
        assert partials.partial_axis
        width = 1 if partials.partial_axis == -1 else round_up(partials.shape[-1], 16)
        return partials.shape[partials.partial_axis] * width <= _MOST_PARTIALS

    def tile(self, work: MemoryPass) -> Shape | None:
        if len(axes := _tile_axes(work)) > TILE_AXES:
            return None
        # Partial results along the last axis are not side by side from row to row.
        order = axes[-1:] if work.target.partial_axis == -1 else axes[::-1]
        order.sort(key=lambda axis: (axis != -1, axis not in work.reduced))
        unit, owners = row_unit(work), self._owners
        part, cores = (owners.part(work), 2) if owners else (work, self._stages.chip.vector_cores)

        def sized(most: int) -> Shape:
            tile = part.tile(order, most, unit)
            return owners.fitted(tile, work) if owners else tile

        def elements(tile: Shape) -> int:
            return math.prod(tile[:-1]) * round_up(tile[-1], unit)

        def time(tile: Shape) -> int:
            return ceil_div(math.prod(part.counts(tile)), cores) * (elements(tile) + _TILE_OVERHEAD)

        most, smallest = _LARGEST_TILE, sized(1)
        while elements(smallest) <= 2 * _LARGEST_TILE:
            tile = min((sized(most * n // 16) for n in range(1, 17)), key=time)
            if (load := self._load(self._programs(work, tile))) <= 1:
                return tile
            if tile == smallest:
                break
            most = min(int(elements(tile) / load), most * 7 // 8)
        return None

    def launch(self, work: MemoryPass, tile: Shape) -> None:
        programs, counts = self._programs(work, tile), work.counts(tile)
        encoded = [program.encode() for program in programs]
        pitch = round_up(max(map(len, encoded)), 4)
        table = b"".join(each.ljust(pitch, b"\0") for each in encoded) + bytes(_LOOKAHEAD)
        ragged = [axis for axis in work.axes if work.shape[axis] % tile[axis]]
        further = {axis: pitch << bit for bit, axis in enumerate(reversed(ragged))}
        input_bytes, result_bytes, work_bytes = _sizes(programs)
        tiles, owners = math.prod(counts), self._owners
        self._stages.launch_tiles(
            "formula",
            tiles,
            owners.splits(work) if owners else None,
            program=self._stages.constant(np.frombuffer(table, np.uint8)),
            sources=len(work.sources),
            rank=len(tile),
            tiles=tiles,
            groupTiles=math.prod(owners.part(work).counts(tile)) if owners else 0,
            inputBytes=input_bytes,
            resultBytes=result_bytes,
            workBytes=work_bytes,
            axes=[{"tiles": counts[a], "lastProgram": further.get(a, 0)} for a in self._walk(work)],
            arrays=[view.place for view in (*work.sources, work.target)],
        )

    def _walk(self, work: MemoryPass) -> list[int]:
        """The order of tiles, innermost axis first. A group's must be consecutive."""
        outermost = self._owners and self._owners.axis
        return sorted(work.axes, key=lambda axis: (axis == outermost, -axis))

    def _programs(self, work: MemoryPass, tile: Shape) -> list[TileProgram]:
        """A program for each size of tile: whole or short along each axis, the last fastest."""
        sizes = (
            [n, total % n] if total % n else [n] for n, total in zip(tile, work.shape, strict=True)
        )
        axes, walk = _tile_axes(work), self._walk(work)
        return [
            TileProgram(work, axes, tile, s, self._channels, walk)
            for s in itertools.product(*sizes)
        ]

    def _load(self, programs: list[TileProgram]) -> float:
        """The share that programs need of UB or of an instruction's repeats. Up to 1 fits."""
        input_bytes, result_bytes, work_bytes = _sizes(programs)
        needed = self._stages.options.buffers * (input_bytes + result_bytes) + work_bytes
        return max(
            needed / UB_BYTES, *(program.longest / MAX_VALUE_DATABLOCKS for program in programs)
        )


def _tile_axes(work: MemoryPass) -> list[int]:
    axes = work.reduced | {-2, -1}
    return sorted(axes if len(axes) >= TILE_AXES else axes | {-3})


def _sizes(programs: list[TileProgram]) -> list[int]:
    sizes = ((p.input_bytes, p.result_bytes, p.work_bytes) for p in programs)
    return [max(each) for each in zip(*sizes, strict=True)]


def dequantized(integers: Term, quantization: Quantization) -> Term:
    """The term for the real values of integers. It follows ONNX's order, so ties stay ties."""
    steps = integers - quantization.zero_point if quantization.zero_point else integers
    return steps if quantization.scale == 1 else steps * quantization.scale


def quantized(values: Term, quantization: Quantization) -> Term:
    """The term for the integers of real values, in ONNX's order. The store saturates them."""
    steps = terms.apply("rint", values / quantization.scale)
    return steps + quantization.zero_point if quantization.zero_point else steps


def requantize(
    stages: StageList, source: Stored, old: Quantization, new: Quantization, result: Stored
) -> Stored:
    """Gives int8 values another scale and zero point. Both tensors are contiguous and alike."""
    before, after = (View.dense(t, INT8, (1, 1, source.desc.size)) for t in (source, result))
    launch_passes(
        Launcher(stages, None), MemoryPass(quantized(dequantized(before, old), new), after)
    )
    return result
