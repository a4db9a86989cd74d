"""Vector instructions that move values between lanes: broadcasts, gathers and transposes."""

from dataclasses import dataclass
from itertools import combinations, pairwise, product

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, WHOLE_UB_BYTES
from im2cube.common.arrays import FLOAT16, Array
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions.base import (
    Access,
    BadData,
    Breaches,
    Mode,
    Operand,
    multiple_of,
    one_of,
)
from im2cube.sim.instructions.vector import REPEAT_DATABLOCKS, LaneLayout, Masked, VectorInstruction
from im2cube.sim.numerics import INT16, TWO_OR_FOUR_BYTES, UINT16, UINT32, poison

_LIST = 16  # addresses in each list of TransDataTo5HD


@dataclass(eq=False)
class Shuffle(VectorInstruction):
    src: Operand

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.src]

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the type", self.dst.dtype, TWO_OR_FOUR_BYTES)

    def execute(self, *views: Array) -> None:
        target, source = views
        target[...] = source


@dataclass(eq=False)
class Brcb(Shuffle):
    """A broadcast, in which each element of the source fills one datablock."""

    calls = ("Brcb",)

    repeat_times: int
    block_stride: int
    repeat_stride: int

    @property
    def repeats(self) -> int:
        return self.repeat_times

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(0, 255, "repeat_times")
        yield from self.within(1, 65535, "block_stride")
        yield from self.within(0, 65535, "repeat_stride")
        if not self.idle and Access.overlaps(*self.accesses):
            yield "the source and the target overlap"

    def footprint(self) -> list[Access]:
        return [
            self.datablocks(self.dst, Mode.WRITE, self.block_stride, self.repeat_stride),
            self.src.span(Mode.READ, self.repeats, REPEAT_DATABLOCKS, 1),
        ]


@dataclass(eq=False)
class VectorTranspose(Shuffle):
    calls = ("Transpose",)

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the type", self.dst.dtype, (FLOAT16, INT16, UINT16))
        if self.dst.address != self.src.address and Access.overlaps(*self.accesses):
            yield "the source and the target overlap in part"

    def footprint(self) -> list[Access]:
        return [
            self.dst.span(Mode.WRITE, 16, 16),
            self.src.access(Mode.READ, (16, 16), (2, DATABLOCK)),
        ]


@dataclass(eq=False)
class TransposeImages(Shuffle):
    """Transpose between NCHW and NHWC, which CANN builds from several instructions."""

    calls = ("TransposeImages",)

    work: Operand  # ends up undefined
    images: int
    channels: int
    pixels: int
    to_channels_last: bool

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.src, self.work]

    @property
    def repeats(self) -> int:
        """As many as TransDataTo5HD needs, at 16 datablocks each, to transpose there and back."""
        nbytes = self.channels * self.pixels * self.dst.dtype.itemsize
        return 2 * self.images * ceil_div(nbytes, _LIST * DATABLOCK)

    def rules(self) -> Breaches:
        yield from VectorInstruction.rules(self)
        yield from one_of("the element size", self.dst.dtype.itemsize, (1, 2, 4))
        yield from self.within(0, 4095, "channels", "pixels")
        yield from multiple_of("hSize × wSize", self.pixels, c0_of(self.dst.dtype))
        if not self.idle and any(a.overlaps(b) for a, b in combinations(self.accesses, 2)):
            yield "its three tensors overlap"

    def footprint(self) -> list[Access]:
        sides = (self.channels, self.pixels)[:: 1 if self.to_channels_last else -1]
        tiles = self.channels + 2 if self.to_channels_last else 2 * self.channels + 1
        return [
            self.dst.span(Mode.WRITE, self.images, *sides[::-1]),
            self.src.span(Mode.READ, self.images, *sides),
            self.work.span(Mode.WRITE, tiles * max(c0_of(self.dst.dtype), _LIST) * DATABLOCK),
        ]

    def execute(self, *views: Array) -> None:
        views[0][...] = views[1].swapaxes(1, 2)
        poison(views[2])


@dataclass(eq=False)
class Gatherb(Shuffle):
    """Picks datablocks by byte offset. Like Gather, it counts as reading all the source."""

    calls = ("Gatherb",)

    offsets: Operand
    repeat_times: int
    block_stride: int
    repeat_stride: int

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.src, self.offsets]

    @property
    def repeats(self) -> int:
        return self.repeat_times

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the type", self.dst.dtype, (UINT16, UINT32))
        yield from self.within(0, 255, "repeat_times", "block_stride", "repeat_stride")
        if self.dst.address == self.src.address:
            yield "it cannot work in place"

    def footprint(self) -> list[Access]:
        count = (min(self.src.limit, WHOLE_UB_BYTES) - self.src.address) // DATABLOCK
        return [
            self.datablocks(self.dst, Mode.WRITE, self.block_stride, self.repeat_stride),
            self.src.span(Mode.READ, max(count, 1), c0_of(self.src.dtype)),
            self.offsets.span(Mode.READ, self.repeats, REPEAT_DATABLOCKS),
        ]

    def execute(self, *views: Array) -> None:
        target, table, offsets = views
        target[...] = table[_indices(offsets, DATABLOCK, len(table))]


def _indices(offsets: Array, unit: int, count: int) -> Array:
    index, misaligned = np.divmod(offsets, unit)
    if misaligned.any() or index.max() >= count:
        raise BadData("an offset is misaligned or outside the source")
    return np.asarray(index)


@dataclass(eq=False)
class GatherMask(Shuffle):
    """Packs every `step`th lane of each repeat, from `first`."""

    calls = ("GatherMask",)

    pattern: int
    first: int
    step: int
    lanes: int
    repeat_times: int
    block_stride: int
    repeat_stride: int

    @property
    def repeats(self) -> int:
        return self.repeat_times if self.lanes > self.first else 0

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(1, 7, "pattern")
        yield from self.within(0, 255, "block_stride")
        yield from self.within(0, 65535, "repeat_times", "repeat_stride")

    def footprint(self) -> list[Access]:
        count = ceil_div(self.lanes, c0_of(self.src.dtype))
        return [
            self.dst.span(Mode.WRITE, self.repeats, ceil_div(self.lanes - self.first, self.step)),
            self.datablocks(self.src, Mode.READ, self.block_stride, self.repeat_stride, count),
        ]

    def execute(self, *views: Array) -> None:
        target, source = views
        target[...] = source.reshape(self.repeats, -1)[:, self.first : self.lanes : self.step]


@dataclass(eq=False)
class VectorGather(Masked):
    """Picks elements by byte offset.

    The offsets are data, so it counts as reading all the source.
    """

    calls = ("Gather",)

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the type", self.dst.dtype, TWO_OR_FOUR_BYTES)
        yield from multiple_of("the base offset", self.scalar_bits, self.dst.dtype.itemsize)
        if self.dst.address == self.sources[0].address:
            yield "it cannot work in place"

    def footprint(self) -> list[Access]:
        table, offsets = self.sources[0], self.sources[1]._replace(dtype=UINT32)
        count = (min(table.limit, WHOLE_UB_BYTES) - table.address) // table.dtype.itemsize
        packed = LaneLayout(UINT32.itemsize, 1, self.lanes * UINT32.itemsize // DATABLOCK)
        accesses = [table.span(Mode.READ, max(count, 1))]
        for piece in self.pieces:
            accesses.append(piece.access(self.dst, Mode.WRITE, self.layouts[0]))
            accesses.append(piece.access(offsets, Mode.READ, packed))
        return accesses

    def execute(self, *views: Array) -> None:
        table = views[0]
        for target, offsets in zip(views[1::2], views[2::2], strict=True):
            index = _indices(offsets + np.uint32(self.scalar_bits), table.itemsize, len(table))
            target[...] = table.take(index)


@dataclass(eq=False)
class TransDataTo5HD(VectorInstruction):
    """A transpose of 16 datablocks into 16 others in each repeat.

    Each has an address of its own.
    """

    calls = ("TransDataTo5HD",)

    others: tuple[Operand, ...]  # the rest of the targets, then the sources
    dst_high_half: bool
    src_high_half: bool
    repeat_times: int
    dst_repeat_stride: int
    src_repeat_stride: int

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, *self.others]

    @property
    def repeats(self) -> int:
        return self.repeat_times

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the element size", self.dst.dtype.itemsize, (1, 2, 4))
        yield from self.within(0, 255, "repeat_times")
        yield from self.within(0, 65535, "dst_repeat_stride", "src_repeat_stride")
        addresses = [operand.address for operand in self.operands]
        if addresses[:_LIST] != addresses[_LIST:] and any(
            target.overlaps(source)
            for target, source in product(self.accesses, repeat=2)
            if (target.mode, source.mode) == (Mode.WRITE, Mode.READ)
        ):
            yield "the sources and the targets overlap in part"

    def _list(self, operands: list[Operand], mode: Mode, stride: int, high: bool) -> list[Access]:
        """The accesses of one list of addresses: one if they are evenly spaced, else one each."""
        size = self.dst.dtype.itemsize
        width = _LIST if size == 1 else DATABLOCK // size
        offset = (stride * DATABLOCK if self.repeats == 1 else 0) + (
            _LIST if size == 1 and high else 0
        )
        steps = {after.address - before.address for before, after in pairwise(operands)}
        if len(steps) == 1 and (step := steps.pop()) > 0:
            shape, strides = (self.repeats, _LIST, width), (stride * DATABLOCK, step, size)
            limit = operands[-1].limit
            return [operands[0]._replace(limit=limit).access(mode, shape, strides, offset=offset)]
        shape, strides = (self.repeats, 1, width), (stride * DATABLOCK, 0, size)
        return [operand.access(mode, shape, strides, offset=offset) for operand in operands]

    def footprint(self) -> list[Access]:
        targets, sources = self.operands[:_LIST], self.operands[_LIST:]
        return [
            *self._list(targets, Mode.WRITE, self.dst_repeat_stride, self.dst_high_half),
            *self._list(sources, Mode.READ, self.src_repeat_stride, self.src_high_half),
        ]

    def execute(self, *views: Array) -> None:
        count = _LIST // views[0].shape[1]
        datablocks = np.concatenate(views[count:], axis=1).swapaxes(1, 2)
        parts = datablocks.reshape(self.repeats, count, _LIST // count, -1)
        for index, target in enumerate(views[:count]):
            target[...] = parts[:, index]
