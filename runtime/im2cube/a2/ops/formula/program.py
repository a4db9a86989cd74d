"""The program that `formula.asc` runs on a tile: its copies, its instructions and its use of UB.

A tile has three axes, the last of which is padded to whole datablocks. A value that is the same
along that axis fills one datablock, which an instruction then reads with a stride of 0.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from im2cube.a2.ops.formula.strided import Level, merged, pieces
from im2cube.a2.stages import type_code
from im2cube.a2.target.abi import constant, headers
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.a2.tiling.epilogue import scratch_tiles
from im2cube.common.arrays import BOOL, INT8, Shape
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import terms
from im2cube.graph.ops.activation import Activation
from im2cube.graph.terms import Activate, Apply, Number, Reduce, Term
from im2cube.lowering.formulas import MemoryPass, View

_LANES = 8  # floats in a datablock
_REPEAT = 8  # datablocks
MAX_VALUE_DATABLOCKS = constant("MAX_REPEATS") * _REPEAT
_WITH_SCALAR = ("add", "sub", "mul", "max", "min")
_NEUTRAL = {"add": 0.0, "max": -math.inf}


@dataclass(frozen=True)
class Value:
    """Floats in the working buffer. Offsets, strides and the shape's last axis count datablocks."""

    region: range
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    lanes: int | None  # those in use along the last axis; None if each datablock is one value

    def part(self, axis: int, first: int, count: int) -> "Value":
        shape = tuple(count if a == axis else size for a, size in enumerate(self.shape))
        return replace(self, offset=self.offset + first * self.strides[axis], shape=shape)

    @property
    def repeats(self) -> int:
        return len(self.region) // _REPEAT


def row_unit(work: MemoryPass) -> int:
    """The elements that rows are padded to, so that each starts on a datablock in every type."""
    return max(_LANES, *(DATABLOCK // view.dtype.itemsize for view in (*work.sources, work.target)))


class TileProgram:
    """The program for tiles of one `size`. `axes` are the tile's three; `tile` is the largest.

    `channels`, if given, is the pass's axis that counts the planes of a planar tensor, and how many
    lanes its last plane uses. Tiles go along `walk`, innermost first.
    """

    def __init__(
        self,
        work: MemoryPass,
        axes: Sequence[int],
        tile: Shape,
        size: Shape,
        channels: tuple[int, int] | None,
        walk: Sequence[int],
    ) -> None:
        self.input_bytes = self.result_bytes = self.work_bytes = self.longest = 0
        self._work, self._axes, self._tile, self._size = work, list(axes), tile, size
        self._channels, self._walk, self._unit = channels, walk, row_unit(work)
        self._transfers: list[dict[str, Any]] = []
        self._instructions: list[dict[str, Any]] = []
        self._regions: list[range] = []
        self._values: dict[Term, Value] = {}
        order = terms.in_order(work.result)
        self._uses = Counter(operand for term in order for operand in term.operands)
        for term in (term for term in order if not isinstance(term, Number)):
            self._uses.subtract(term.operands)
            self._values[term] = self._compute(term)
            self._regions = [
                v.region for t, v in self._values.items() if self._uses[t] or t is term
            ]
        self._store(self._values[work.result], work.target)
        self._emit("end")

    def encode(self) -> bytes:
        pack = headers().pack
        transfers = (pack("TransferTiling", fields) for fields in self._transfers)
        return b"".join([*transfers, *(pack("InstructionTiling", f) for f in self._instructions)])

    def _compute(self, term: Term) -> Value:
        if isinstance(term, View):
            return self._load(term)
        if isinstance(term, Reduce):
            return self._reduce(term)
        if isinstance(term, Activate):
            return self._activate(term)
        assert isinstance(term, Apply)
        kind, operands, scalar = term.kind, list(term.operands), 0.0
        if kind not in ("sub", "div"):
            operands.sort(key=lambda operand: isinstance(operand, Number))
        if (
            len(operands) == 2
            and isinstance(number := operands[1], Number)
            and kind in _WITH_SCALAR
        ):
            kind, scalar = ("adds", -number.value) if kind == "sub" else (f"{kind}s", number.value)
            del operands[1]
        values = [self._value(operand) for operand in operands]
        shape = np.broadcast_shapes(*(value.shape for value in values))
        lanes = max((value.lanes for value in values if value.lanes), default=None)
        dying = (v for t, v in zip(operands, values, strict=True) if not self._uses[t])
        reusable = (v for v in dying if (v.shape, v.strides) == (shape, _dense(shape)))
        target = replace(next(reusable, None) or self._new(shape, lanes), lanes=lanes)
        if all(
            v.shape == (1, 1, 1) or (v.shape, v.strides) == (shape, target.strides) for v in values
        ):
            # Running on into the filler, up to a whole repeat, spares a second instruction.
            flat, *values = (_flat(value) for value in (target, *values))
            self._strided(kind, flat, *values, scalar=scalar)
        else:
            self._strided(kind, target, *values, scalar=scalar)
        return target

    def _value(self, term: Term) -> Value:
        if not isinstance(term, Number):
            return self._values[term]
        value = self._new((1, 1, 1), None)
        self._strided("fill", value, scalar=term.value)
        return value

    def _activate(self, term: Activate) -> Value:
        value = source = self._value(term.operands[0])
        if self._uses[term.operands[0]]:
            value = self._new(source.shape, source.lanes)
            self._strided("copy", value, source)
        scratch = self._reserve(scratch_tiles(Activation(term.kind)) * len(value.region))
        code = headers().enum("ActivationKind")[term.kind]
        settings = {"activation": code, "alpha": term.alpha, "beta": term.beta}
        self._contiguous("activate", value.repeats, value.offset, 0, scratch.start, **settings)
        return value

    def _reduce(self, term: Reduce) -> Value:
        value = source = self._value(term.operands[0])
        if -1 in term.axes:
            self._fill_padding(value, _NEUTRAL[term.kind])
        for axis in map(self._axes.index, term.axes):
            while (count := value.shape[axis]) > 1:
                # Down to a power of two at once, so that every later fold is one instruction.
                half = 1 << count.bit_length() - 2
                folded = self._new(value.part(axis, 0, half).shape, value.lanes)
                self._strided(term.kind, folded, *(value.part(axis, at, half) for at in (0, half)))
                for at in range(2 * half, count, half):
                    rest = min(half, count - at)
                    first = folded.part(axis, 0, rest)
                    self._strided(term.kind, first, first, value.part(axis, at, rest))
                if value is not source:
                    self._regions.remove(value.region)
                value = folded
        if -1 in term.axes and value.lanes:
            return self._spread(self._pack(term.kind, value), value.shape, value.strides)
        if value is source:  # a tile of one row, whose source others may still read
            value = self._new(source.shape, source.lanes)
            self._strided("copy", value, source)
        return value

    def _fill_padding(self, value: Value, number: float) -> None:
        """Overwrites the lanes that are no part of the tensor."""
        if value.lanes is None:
            return
        self._fill_from(value, value.lanes, number)  # beside 16-bit rows, fp32 planes are padded
        if self._channels:
            planes, lanes = self._axes.index(self._channels[0]), self._channels[1]
            self._fill_from(value.part(planes, value.shape[planes] - 1, 1), lanes, number)

    def _fill_from(self, value: Value, lanes: int, number: float) -> None:
        whole, rest = divmod(lanes, _LANES)
        if rest:
            self._strided("fill", value.part(2, whole, 1), scalar=number, lanes=256 - (1 << rest))
        if unused := value.shape[2] - (first := ceil_div(lanes, _LANES)):
            self._strided("fill", value.part(2, first, unused), scalar=number)

    def _pack(self, kind: str, value: Value) -> range:
        """Reduces each datablock of a value, and lays the results side by side."""
        packed = self._reserve(value.repeats)
        self._contiguous(f"block_{kind}", value.repeats, packed.start, value.offset)
        return packed

    def _spread(self, packed: range, shape: Shape, strides: tuple[int, ...]) -> Value:
        region = self._reserve(shape[0] * strides[0])
        self._contiguous("spread", len(region) // _REPEAT, region.start, packed.start)
        return Value(region, region.start, shape, strides, None)

    def _load(self, view: View) -> Value:
        (outer, rows, length), local = self._extents(view), self.input_bytes
        pitch, count = self._transfer(view, local)
        self.input_bytes += round_up(count, _LANES * _REPEAT) * view.dtype.itemsize
        region = self._reserve(count // _LANES)
        self._convert("from", view, len(region) // _REPEAT, region.start, local // DATABLOCK)
        if self._is_packed(view):
            return self._spread(region, (outer, rows, 1), (pitch, 1, 1))
        shape = outer, rows, pitch // _LANES
        return Value(region, region.start, shape, _dense(shape), length)

    def _store(self, value: Value, view: View) -> None:
        (outer, rows, _), (pitch, count) = self._extents(view), self._transfer(view, 0)
        is_packed = self._is_packed(view)
        shape = (outer, pitch, 1) if is_packed else (outer, rows, pitch // _LANES)
        is_ready = (value.shape, value.strides) == (shape, _dense(shape))
        if not (is_ready or (is_packed and outer == 1)):
            laid_out = self._new(shape, value.lanes)
            self._strided("copy", laid_out.part(1, 0, rows), value)
            value = laid_out
        region = self._pack("max", value) if is_packed else value.region
        self.result_bytes = round_up(count, _LANES * _REPEAT) * view.dtype.itemsize
        self._convert("to", view, ceil_div(count, _LANES * _REPEAT), 0, region.start)

    def _convert(self, way: str, view: View, repeats: int, *offsets: int) -> None:
        dtype = INT8 if view.dtype == BOOL else view.dtype
        if dtype == INT8:
            offsets += (self._reserve(repeats * _REPEAT // 2).start,)
        self._contiguous(f"{way}_{type_code(dtype)}", repeats, *offsets)

    def _extents(self, view: View) -> list[int]:
        writes = view is self._work.target
        return [
            self._size[a] if view.spans(a) else 1 if writes else view.shape[a] for a in self._axes
        ]

    def _is_packed(self, view: View) -> bool:
        """Whether a view has one value for each row of the tile. They lie side by side."""
        return not view.spans(-1) and self._extents(view)[2] == 1

    def _transfer(self, view: View, local: int) -> tuple[int, int]:
        """Adds the copy of a view's tile. Returns the elements in UB of one row, and of all."""
        extents, strides = self._extents(view), [view.strides[axis] for axis in self._axes]
        if self._is_packed(view):
            extents, strides = [1, *extents[:2]], [0, *strides[:2]]
        (outer, rows, length), size = extents, view.dtype.itemsize
        pitch = round_up(length, self._unit)
        local_strides = (rows * pitch * size, pitch * size)
        levels = merged(
            [Level(extents[a], (strides[a] * size, local_strides[a])) for a in range(2)]
        )
        if levels and levels[-1].strides == (length * size, length * size):
            length *= levels.pop().size
        once = Level(1, (0, 0))
        loops, runs = [once, once, *levels][-2:]
        if loops.size > runs.size and min(loops.strides) > 0:  # each loop is a call
            loops, runs = runs, loops
        self._transfers.append(
            {
                "steps": [self._work.steps(view, self._tile)[axis] for axis in self._walk],
                "elementBytes": size,
                "local": local,
                "loops": loops.size,
                "loopPitch": loops.strides[0],
                "localLoopPitch": loops.strides[1],
                "runs": runs.size,
                "length": length * size,
                "pitch": runs.strides[0],
                "localPitch": runs.strides[1],
            }
        )
        return pitch, outer * rows * pitch

    def _new(self, shape: Shape, lanes: int | None) -> Value:
        region = self._reserve(math.prod(shape))
        return Value(region, region.start, shape, _dense(shape), lanes)

    def _reserve(self, datablocks: int) -> range:
        """Takes the first gap of the working buffer that is large enough, in whole repeats."""
        start, datablocks = 0, round_up(datablocks, _REPEAT)
        for region in sorted(self._regions, key=lambda region: region.start):
            if region.start - start >= datablocks:
                break
            start = max(start, region.stop)
        self._regions.append(range(start, start + datablocks))
        self.work_bytes = max(self.work_bytes, (start + datablocks) * DATABLOCK)
        return self._regions[-1]

    def _strided(
        self, opcode: str, target: Value, *sources: Value, scalar: float = 0.0, lanes: int = 255
    ) -> None:
        values = (target, *sources)
        absent = (0,) * (2 - len(sources))
        nest = tuple(
            Level(size, (*(v.strides[axis] * (v.shape[axis] > 1) for v in values), *absent))
            for axis, size in enumerate(target.shape)
        )
        for piece in pieces(nest):
            starts = (*(value.offset for value in values), *absent)
            operands = {
                name: {
                    "offset": starts[index] + piece.offsets[index],
                    "loopStride": piece.loops.strides[index],
                    "blockStride": piece.datablocks.strides[index],
                    "repeatStride": piece.repeats.strides[index],
                }
                for index, name in enumerate(("target", "left", "right"))
            }
            sizes = {"datablocks": piece.datablocks.size, "repeats": piece.repeats.size}
            self._emit(
                opcode, alpha=scalar, lanes=lanes, loops=piece.loops.size, **sizes, **operands
            )

    def _contiguous(self, opcode: str, repeats: int, *offsets: int, **settings: Any) -> None:
        self.longest = max(self.longest, repeats * _REPEAT)
        operands = {
            name: {"offset": offset, "loopStride": 0, "blockStride": 0, "repeatStride": 0}
            for name, offset in zip(("target", "left", "right"), offsets, strict=False)
        }
        self._emit(opcode, repeats=repeats, **operands, **settings)

    def _emit(self, opcode: str, **fields: Any) -> None:
        numbers = dict.fromkeys(
            ("alpha", "beta", "activation", "lanes", "datablocks", "repeats", "loops"), 0
        )
        operands = dict.fromkeys(("target", "left", "right"))
        self._instructions.append({"opcode": opcode, **numbers, **operands, **fields})


def _flat(value: Value) -> Value:
    datablocks = math.prod(value.shape)
    return replace(value, shape=(1, 1, round_up(datablocks, _REPEAT) if datablocks > 1 else 1))


def _dense(shape: Shape) -> tuple[int, ...]:
    return shape[1] * shape[2], shape[2], 1
