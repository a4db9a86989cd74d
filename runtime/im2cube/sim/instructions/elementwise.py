"""Vector instructions that work lane by lane."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from im2cube.a2.target.sizes import DATABLOCK, WHOLE_UB_BYTES
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from im2cube.sim import numerics
from im2cube.sim.instructions.base import Access, Breaches, Control, Mode, Unsimulated, one_of
from im2cube.sim.instructions.vector import Masked
from im2cube.sim.numerics import INT4, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, RoundMode


class Operation(NamedTuple):
    function: Callable[..., Any]  # takes the target if it is updated, the sources, and any scalar
    types: Collection[DType]
    scalar: bool = False
    updates: bool = False


_REAL = (FLOAT16, FLOAT32)
_SIGNED = (*_REAL, INT16, INT32)
_WORDS = (INT16, UINT16)
_INTEGERS = (*_WORDS, INT32, UINT32)

OPERATIONS = {
    "Add": Operation(np.add, _SIGNED),
    "Sub": Operation(np.subtract, _SIGNED),
    "Mul": Operation(np.multiply, _SIGNED),
    "Div": Operation(np.divide, _REAL),
    "Max": Operation(np.maximum, _SIGNED),
    "Min": Operation(np.minimum, _SIGNED),
    "Adds": Operation(np.add, _SIGNED, scalar=True),
    "Muls": Operation(np.multiply, _SIGNED, scalar=True),
    "Maxs": Operation(np.maximum, _SIGNED, scalar=True),
    "Mins": Operation(np.minimum, _SIGNED, scalar=True),
    "Relu": Operation(lambda x: np.maximum(x, 0), (*_REAL, INT32)),
    "LeakyRelu": Operation(lambda x, slope: np.where(x < 0, x * slope, x), _REAL, scalar=True),
    "Abs": Operation(np.abs, _REAL),
    "Exp": Operation(lambda x: np.where(np.isnan(x), x, np.exp(x)), _REAL),
    "Ln": Operation(lambda x: np.where(np.isnan(x), x, np.log(x)), _REAL),
    "Sqrt": Operation(np.sqrt, _REAL),
    "Reciprocal": Operation(np.reciprocal, _REAL),
    "Rsqrt": Operation(lambda x: 1 / np.sqrt(x), _REAL),
    "AddRelu": Operation(lambda x, y: np.maximum(x + y, 0), (*_REAL, INT16)),
    "SubRelu": Operation(lambda x, y: np.maximum(x - y, 0), (*_REAL, INT16)),
    "FusedMulAdd": Operation(lambda total, x, y: x * total + y, _REAL, updates=True),
    **dict.fromkeys(
        ("MulAddRelu", "FusedMulAddRelu"),
        Operation(lambda total, x, y: np.maximum(x * total + y, 0), _REAL, updates=True),
    ),
    "MulAddDst": Operation(lambda total, x, y: total + x * y, _REAL, updates=True),
    "Axpy": Operation(lambda total, x, a: total + x * a, _REAL, scalar=True, updates=True),
    "And": Operation(np.bitwise_and, _WORDS),
    "Or": Operation(np.bitwise_or, _WORDS),
    "Not": Operation(np.invert, _WORDS),
    "ShiftLeft": Operation(np.left_shift, _INTEGERS, scalar=True),
    "ShiftRight": Operation(np.right_shift, _INTEGERS, scalar=True),
}

# These alone may read, as their second source, what an earlier repeat wrote.
_ACCUMULATING = ("Add", "Sub", "Mul", "Max", "Min")


@dataclass(eq=False)
class Elementwise(Masked):
    """An instruction that works lane by lane.

    Its footprint is the target and the sources of each piece in turn.
    """

    @property
    def updates(self) -> bool:
        return False

    @property
    def largest_strides(self) -> tuple[int, int]:
        return 255 if len(self.sources) == 2 else 65535, 255

    def compute(self, target: Array, *sources: Array) -> Array:
        raise NotImplementedError

    def rules(self) -> Breaches:
        yield from super().rules()
        if self.block_strides[0] == 0:
            yield "a target's block stride of 0 is undefined"
        if self.idle:
            return
        if self.updates and self._follows(0):
            yield "a repeat may not update what an earlier repeat wrote"
        for index in range(1, len(self.operands)):
            if self._overlaps_partly(index):
                yield "a source and the target overlap in part of a repeat"
            if self._follows(index) and not (index == 2 and self._accumulates):
                yield "a repeat reads what an earlier repeat wrote"

    @cached_property
    def _saturates(self) -> bool:
        is_short = self.dst.dtype in (FLOAT16, BFLOAT16)
        return is_short and Control.KEEPS_INFINITIES not in self.control

    def _within_range(self, result: Array) -> Array:
        if not self._saturates:
            return result
        return numerics.saturate(result.astype(FLOAT32), self.dst.dtype)

    @property
    def _accumulates(self) -> bool:
        standing = 0 in (self.repeat_strides[0], self.repeat_strides[2])
        return self.name in _ACCUMULATING and self.dst.dtype != INT16 and standing

    def _apart(self, index: int) -> bool:
        """Whether an operand is plainly disjoint from the target, or is exactly the target."""
        width = len(self.operands)
        target, other = self.lane_accesses[::width], self.lane_accesses[index::width]
        if max(each.end for each in other) <= self.dst.address:
            return True
        if max(each.end for each in target) <= self.operands[index].address:
            return True
        layout = self.layouts[0]
        spread = (
            self.repeats == 1 or layout.offset(self.lanes - 1) < layout.repeat_stride * DATABLOCK
        )
        same = (self.operands[index].address, self.layouts[index]) == (self.dst.address, layout)
        return spread and same

    def _elements(self, index: int) -> tuple[Array, Array]:
        """The address of each element that an operand touches, and its repeat."""
        addresses, repeats = [], []
        for piece, access in zip(
            self.pieces, self.lane_accesses[index :: len(self.operands)], strict=True
        ):
            place = np.indices(access.shape).reshape(3, -1)
            addresses.append(access.address + np.array(access.strides) @ place)
            repeats.append(piece.repeat + place[0])
        return np.concatenate(addresses), np.concatenate(repeats)

    def _overlaps_partly(self, index: int) -> bool:
        if self._apart(index):
            return False
        (written, repeat), (read, _) = self._elements(0), self._elements(index)
        shared = np.isin(
            read // DATABLOCK * self.repeats + repeat, written // DATABLOCK * self.repeats + repeat
        )
        return bool(np.isin(repeat[written != read], repeat[shared]).any())

    def _follows(self, index: int) -> bool:
        if self._apart(index):
            return False
        (written, repeat), (read, _) = self._elements(0), self._elements(index)
        first_write = np.full(max(written.max(), read.max()) + 1, self.repeats)
        np.minimum.at(first_write, written, repeat)
        return bool((first_write[read] < repeat).any())

    @cached_property
    def _in_order(self) -> bool:
        return any(self._follows(index) for index in range(len(self.operands)))

    def footprint(self) -> list[Access]:
        return self.lane_accesses

    @cached_property
    def lane_accesses(self) -> list[Access]:
        modes = [Mode.UPDATE if self.updates else Mode.WRITE] + [Mode.READ] * len(self.sources)
        return [
            piece.access(*each)
            for piece in self.pieces
            for each in zip(self.operands, modes, self.layouts, strict=True)
        ]

    def execute(self, *views: Array) -> None:
        width = 1 + len(self.sources)
        pieces = [views[first : first + width] for first in range(0, len(views), width)]
        if self._in_order:
            for repeat in (repeat for piece in pieces for repeat in zip(*piece, strict=True)):
                numerics.store(repeat[0], self.compute(*repeat))
        else:
            for piece, result in [(piece, self.compute(*piece)) for piece in pieces]:
                numerics.store(piece[0], result)


def _bound(name: str, scalar_bits: int, dtype: DType) -> Callable[..., Array]:
    function, scalar = OPERATIONS[name].function, np.array(numerics.from_bits(scalar_bits, dtype))
    scalars = [numerics.widen(scalar)] if OPERATIONS[name].scalar else []
    return lambda *values: function(*map(numerics.widen, values), *scalars)


@lru_cache(maxsize=256)
def _table(name: str, scalar_bits: int) -> Array:
    """A lookup table of the operation's result for every fp16 value."""
    return _bound(name, scalar_bits, FLOAT16)(numerics.EVERY_FLOAT16).astype(FLOAT16)


@dataclass(eq=False)
class Arithmetic(Elementwise):
    """One of `OPERATIONS`.

    fp16 is computed in fp32 and rounded once. For +, −, × and ÷ that is exact.
    """

    calls = tuple(OPERATIONS)

    @property
    def updates(self) -> bool:
        return OPERATIONS[self.name].updates

    @cached_property
    def _function(self) -> Callable[..., Array]:
        dtype = self.sources[0].dtype
        if dtype == FLOAT16 and len(self.sources) == 1 and not self.updates:
            name, scalar = self.name, self.scalar_bits
            return lambda values: _table(name, scalar).take(values.view(UINT16), mode="wrap")
        return _bound(self.name, self.scalar_bits, dtype)

    def rules(self) -> Breaches:
        source = self.sources[0].dtype
        yield from one_of("the type", source, OPERATIONS[self.name].types)
        yield from one_of("the target's type", self.dst.dtype, dict.fromkeys([source, FLOAT32]))
        if self.name.startswith("Shift"):
            yield from self.within(0, 8 * source.itemsize, "scalar_bits")
        yield from super().rules()

    def compute(self, target: Array, *sources: Array) -> Array:
        operands = (target, *sources) if self.updates else sources
        return self._within_range(self._function(*operands))


_DIRECTED = (RoundMode.RINT, RoundMode.FLOOR, RoundMode.CEIL, RoundMode.ROUND, RoundMode.TRUNC)
_CASTS: dict[tuple[DType, DType], Collection[RoundMode]] = {
    **dict.fromkeys(
        [(INT8, FLOAT16), (UINT8, FLOAT16), (INT16, FLOAT32), (FLOAT16, FLOAT32)], (RoundMode.NONE,)
    ),
    **dict.fromkeys(
        [(BFLOAT16, FLOAT32), (INT32, INT16), (INT32, INT64), (INT64, INT32)], (RoundMode.NONE,)
    ),
    **dict.fromkeys(
        [(INT16, FLOAT16), (FLOAT16, INT8), (FLOAT16, UINT8), (INT32, FLOAT32)],
        (RoundMode.NONE, *_DIRECTED),
    ),
    **dict.fromkeys(
        [(FLOAT16, INT16), (FLOAT16, INT32), (BFLOAT16, INT32), (INT64, FLOAT32)], _DIRECTED
    ),
    **{(FLOAT32, target): _DIRECTED for target in (BFLOAT16, FLOAT32, INT16, INT32, INT64)},
    (FLOAT32, FLOAT16): tuple(RoundMode),
}


@dataclass(eq=False)
class Cast(Elementwise):
    calls = ("Cast",)

    def rules(self) -> Breaches:
        source, target = self.sources[0].dtype, self.dst.dtype
        if (source, target) == (INT32, FLOAT16):
            yield Unsimulated("the scaling cast from int32 to float16")
        if (source, target) not in _CASTS:
            yield f"the A2 has no cast from {source} to {target}"
        yield from one_of("the rounding", RoundMode(self.option), _CASTS[source, target])
        yield from super().rules()

    def compute(self, target: Array, *sources: Array) -> Array:
        wraps = Control.WRAPS_INTEGERS in self.control
        result = numerics.convert(sources[0], target.dtype, RoundMode(self.option), wraps=wraps)
        return self._within_range(result)


@dataclass(eq=False)
class CastInt4(Elementwise):
    """Cast between fp16 and int4. A lane here is two of the call's, whose int4s share a byte."""

    calls = ("CastInt4",)

    def __post_init__(self) -> None:
        self._types = self.sources[0].dtype, self.dst.dtype
        self.dst, source = (
            each._replace(dtype=UINT8 if each.dtype == INT4 else UINT32) for each in self.operands
        )
        self.sources = (source,)
        if self.counter_mode:
            self.mask_low, odd = divmod(self.mask_low, 2)
            self._splits_a_byte = bool(odd)
        else:
            first, second = (
                sum((self.mask >> 2 * pair + lane & 1) << pair for pair in range(64))
                for lane in (0, 1)
            )
            self.mask_low, self.mask_high, self._splits_a_byte = first, 0, first != second

    def rules(self) -> Breaches:
        yield from one_of("the types", self._types, [(FLOAT16, INT4), (INT4, FLOAT16)])
        directed = _DIRECTED if self._types[1] == INT4 else ()
        yield from one_of("the rounding", RoundMode(self.option), (RoundMode.NONE, *directed))
        if self._splits_a_byte:
            yield "the mask or the count must take both int4s of a byte, or neither"
        yield from super().rules()

    def compute(self, target: Array, *sources: Array) -> Array:
        pairs = sources[0][..., None]
        if self._types[0] == INT4:
            signed = (pairs << np.array([4, 0], UINT8)).view(INT8) >> 4
            return np.ascontiguousarray(signed, FLOAT16).view(UINT32)[..., 0]
        wraps = Control.WRAPS_INTEGERS in self.control
        whole = numerics.convert(pairs.view(FLOAT16), INT8, RoundMode(self.option), wraps=wraps)
        low = (whole if wraps else whole.clip(-8, 7)).view(UINT8) & 15
        return np.asarray(low[..., 0] | low[..., 1] << 4)


@dataclass(eq=False)
class Copy(Elementwise):
    """Copy, which has a source, and Duplicate, which has none and repeats the scalar."""

    calls = ("Copy", "Duplicate")

    def __post_init__(self) -> None:
        # Copy alone takes a count for the length of each repeat, and keeps its number of repeats.
        self._is_long = bool(self.sources) and self.counter_mode
        if self._is_long:
            self.lanes, self.counter_mode = max(self.mask_low, 0), False

    @property
    def mask(self) -> int:
        return (1 << min(self.lanes, WHOLE_UB_BYTES)) - 1 if self._is_long else super().mask

    @property
    def largest_strides(self) -> tuple[int, int]:
        return (65535, 4095) if self.sources else super().largest_strides

    def rules(self) -> Breaches:
        if self.lanes * self.dst.dtype.itemsize > WHOLE_UB_BYTES:
            yield f"the count is out of range; got {self.mask_low}"
        yield from one_of("the type", self.dst.dtype, numerics.TWO_OR_FOUR_BYTES)
        yield from super().rules()

    def compute(self, target: Array, *sources: Array) -> Array:
        if sources:
            return sources[0].copy()
        return np.array(numerics.from_bits(self.scalar_bits, target.dtype))


@dataclass(eq=False)
class CreateVecIndex(Elementwise):
    """Numbers the lanes from the scalar on. CANN builds it from several calls."""

    calls = ("CreateVecIndex",)

    def rules(self) -> Breaches:
        yield from one_of("the type", self.dst.dtype, _SIGNED)
        yield from super().rules()

    def execute(self, *views: Array) -> None:
        first = numerics.from_bits(self.scalar_bits, self.dst.dtype).item()
        for piece, target in zip(self.pieces, views, strict=True):
            target[...] = first + self.numbers(piece)
