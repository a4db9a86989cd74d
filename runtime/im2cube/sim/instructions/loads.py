"""Loads into L0A and L0B: whole fractals, and windows of an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL, FRACTAL_ROWS
from im2cube.common.arrays import Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    CAPACITY,
    Access,
    Breaches,
    Memory,
    Mode,
    Operand,
    Pipe,
    Unsimulated,
    multiple_of,
    one_of,
)
from im2cube.sim.instructions.copies import Move

_FROM_L1 = {(Memory.L1, Memory.L0A): Pipe.MTE1, (Memory.L1, Memory.L0B): Pipe.MTE1}
_FROM_GM = {(Memory.GM, Memory.L0A): Pipe.MTE2, (Memory.GM, Memory.L0B): Pipe.MTE2}


@dataclass(eq=False)
class Load2D(Move):
    calls = ("Load2D",)
    paths: ClassVar = _FROM_L1 | _FROM_GM

    start_index: int
    repeat_times: int
    src_stride: int
    dst_gap: int
    transpose: bool
    descending: bool

    @property
    def idle(self) -> bool:
        return not self.repeat_times

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(0, 255, "repeat_times")
        yield from self.within(0, 65535, "start_index", "src_stride", "dst_gap")
        yield from self.type_rules()

    def type_rules(self) -> Breaches:
        if self.transpose and (self.src.memory is Memory.GM or self.src.dtype.itemsize != 2):
            yield "only 16-bit fractals from L1 can be transposed"

    def source(self, unit: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Access:
        """The access to the source: an array of `shape` for each repeat, lowest address first."""
        first = self.start_index - self.descending * (self.repeat_times - 1) * self.src_stride
        strides = (self.src_stride * unit, *strides)
        return self.src.access(Mode.READ, (self.repeat_times, *shape), strides, None, first * unit)

    def footprint(self) -> list[Access]:
        size = self.dst.dtype.itemsize
        shape = (FRACTAL_ROWS, DATABLOCK // size)
        into = ((1 + self.dst_gap) * FRACTAL, DATABLOCK, size)
        return [
            self.dst.access(Mode.WRITE, (self.repeat_times, *shape), into),
            self.source(FRACTAL, shape, (size, DATABLOCK) if self.transpose else (DATABLOCK, size)),
        ]

    def execute(self, *views: Array) -> None:
        target, source = views
        target[...] = source[::-1] if self.descending else source


@dataclass(eq=False)
class Load2DTransposed(Load2D):
    """Transposes squares: one fractal of 16-bit data, or two of 8-bit or 32-bit data."""

    calls = ("LoadDataWithTranspose",)
    paths: ClassVar = _FROM_L1

    dst_fractal_gap: int

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(0, 65535, "dst_fractal_gap")

    def type_rules(self) -> Breaches:
        return one_of("the element size", self.dst.dtype.itemsize, (1, 2, 4))

    def footprint(self) -> list[Access]:
        size = self.dst.dtype.itemsize
        if size == 2:
            return super().footprint()
        shape = (2, FRACTAL_ROWS, DATABLOCK // size)
        into = ((1 + self.dst_gap) * FRACTAL, (1 + self.dst_fractal_gap) * FRACTAL, DATABLOCK, size)
        return [
            self.dst.access(Mode.WRITE, (self.repeat_times, *shape), into),
            self.source(2 * FRACTAL, shape, (FRACTAL, DATABLOCK, size)),
        ]

    def execute(self, *views: Array) -> None:
        target, source = views
        if source.itemsize == 1:  # one fractal above the other
            source = source.reshape(-1, DATABLOCK, DATABLOCK).swapaxes(1, 2).reshape(target.shape)
        elif source.itemsize == 4:  # side by side
            halves = source.reshape(-1, 2, 2, 8, 8)
            source = halves.transpose(0, 2, 1, 4, 3).reshape(target.shape)
        super().execute(target, source)


def sparse_indices(b: Operand) -> Operand:
    """Where the Cube keeps the indices of a sparse B: two bits for each of its elements."""
    return Operand(Memory.SPARSE, numerics.UINT8, b.address // 4, b.limit // 4)


@dataclass(eq=False)
class LoadSparse(Load2D):
    """Loads the kept half of a B that has two zeros in every four, with their indices."""

    calls = ("LoadDataWithSparse",)
    paths: ClassVar = {(Memory.L1, Memory.L0B): Pipe.MTE1}

    indices: Operand

    @property
    def operands(self) -> list[Operand]:
        return [*super().operands, self.indices]

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the indices' memory", self.indices.memory, [Memory.L1])

    def footprint(self) -> list[Access]:
        first, count = self.start_index * FRACTAL // 4, self.repeat_times * FRACTAL // 4
        return [
            *super().footprint(),
            sparse_indices(self.dst).span(Mode.WRITE, count),
            self.indices.access(Mode.READ, (count,), (1,), offset=first),
        ]

    def execute(self, *views: Array) -> None:
        super().execute(*views[:2])
        views[2][...] = views[3]


class _WindowAxis(NamedTuple):
    """How the window slides along the image's height or width."""

    size: int
    before: int
    after: int
    stride: int
    taps: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def stops(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1


@lru_cache(maxsize=4096)
def _window(
    down: _WindowAxis,
    across: _WindowAxis,
    rows: range,
    pixels: range,
    per_datablock: int,
    band: range,
) -> tuple[Array, Array, Array]:
    """The index in `band` of the source pixel of each pixel-sized piece of the Zz target.

    Also returns the pieces that are padding, and those past the matrix's last row or column.
    """
    m = rows.start + np.arange(round_up(len(rows), FRACTAL_ROWS)).reshape(-1, 1, FRACTAL_ROWS, 1)
    k = pixels.start + np.arange(round_up(len(pixels), per_datablock)).reshape(-1, 1, per_datablock)
    plane, tap = np.divmod(k, down.taps * across.taps)
    h = m // across.stops * down.stride + tap // across.taps * down.dilation - down.before
    w = m % across.stops * across.stride + tap % across.taps * across.dilation - across.before
    index = (plane * len(band) + h - band.start) * across.size + w
    padding = (h < 0) | (h >= down.size) | (w < 0) | (w >= across.size)
    undefined = (m >= rows.stop) | (k >= pixels.stop)
    index[padding | undefined] = 0
    return index.ravel(), np.flatnonzero(padding), np.flatnonzero(undefined)


@dataclass(eq=False)
class Load3D(Move):
    """Loads part of the im2col matrix of a [C1][H][W][C0] image: a row for each output pixel.

    Row m is ho·Wo + wo, and column k is ((c1·Kh + kh)·Kw + kw)·C0 + c0.
    """

    calls = ("Load3D",)
    paths: ClassVar = _FROM_L1

    height: int
    width: int
    pad_left: int
    pad_right: int
    pad_top: int
    pad_bottom: int
    channels: int
    k_extension: int
    m_extension: int
    k_start: int
    m_start: int
    stride_w: int
    stride_h: int
    filter_w: int
    filter_h: int
    dilation_w: int
    dilation_h: int
    transpose: bool
    padding_bits: int
    repeats: int
    boundary: int  # unless 0, the address at which reads go on from the start of L1

    @property
    def idle(self) -> bool:
        sizes = (self.height, self.width, self.channels, self.filter_h, self.filter_w)
        return not (all(sizes) and self.k_extension and self.m_extension and self.repeats)

    @cached_property
    def down(self) -> _WindowAxis:
        pads = self.pad_top, self.pad_bottom
        return _WindowAxis(self.height, *pads, self.stride_h, self.filter_h, self.dilation_h)

    @cached_property
    def across(self) -> _WindowAxis:
        pads = self.pad_left, self.pad_right
        return _WindowAxis(self.width, *pads, self.stride_w, self.filter_w, self.dilation_w)

    @property
    def out_width(self) -> int:
        return self.across.stops

    @cached_property
    def transposed(self) -> bool:
        return self.transpose or self.dst.memory is Memory.L0B

    def rules(self) -> Breaches:
        c0 = c0_of(self.dst.dtype)
        yield from super().rules()
        yield from one_of("the element size", self.dst.dtype.itemsize, (1, 2, 4)[self.transposed :])
        yield from self.within(0, 32767, "height", "width", "m_start")
        yield from self.within(0, 65535, "channels", "k_start", "k_extension", "m_extension")
        yield from self.within(0, 255, "pad_left", "pad_right", "pad_top", "pad_bottom")
        if self.idle:
            return
        if self.repeats > 1:
            yield Unsimulated("Load3D of more than one repeat")
        yield from self.within(1, 63, "stride_w", "stride_h")
        yield from self.within(1, 255, "dilation_w", "dilation_h")
        yield from multiple_of("k_start", self.k_start, c0)
        if (rest := self.channels % c0) not in (0, 4, 8, 16):
            yield f"channels must be a multiple of {c0}, plus 0, 4, 8 or 16; got {self.channels}"
        if 0 < rest < self.channels:
            yield Unsimulated(f"Load3D of whole datablocks plus {rest} channels")
        if min(self.down.stops, self.across.stops) < 1:
            yield "the window is larger than the padded image"
        rows, columns = self._matrix
        if self.dst.dtype.itemsize == 4:
            yield from _extent("m", self.m_start, self.m_extension, rows, FRACTAL_ROWS, 1)
        else:
            yield from _extent(
                "m", self.m_start, self.m_extension, rows, FRACTAL_ROWS, FRACTAL_ROWS
            )
        yield from _extent("k", self.k_start, self.k_extension, columns, c0, c0)
        if self.boundary:
            yield from self._boundary_rules()

    def _boundary_rules(self) -> Breaches:
        yield from self.within(1024, CAPACITY[Memory.L1], "boundary")
        if self.src.address >= self.boundary:
            yield f"the image must start below the boundary of {self.boundary}"
        if self.boundary % DATABLOCK:
            yield Unsimulated("a boundary within a datablock")
        if self._image.end > 2 * self.boundary:
            yield "it passes the boundary twice, which the manual leaves open"

    @property
    def _matrix(self) -> tuple[int, int]:
        return self.down.stops * self.across.stops, self.filter_h * self.filter_w * self.channels

    @cached_property
    def _part(self) -> tuple[range, range, range, range]:
        """The ranges that are loaded: matrix rows, matrix columns, C1 planes and image rows.

        Columns are counted in pixels, from the first of those planes.
        """
        rows, columns = self._matrix
        depth, taps = min(self.channels, c0_of(self.dst.dtype)), self.filter_h * self.filter_w
        m = range(self.m_start, min(self.m_start + self.m_extension, rows))
        first = self.k_start // depth
        last = (min(self.k_start + self.k_extension, columns) - 1) // depth
        planes = range(first // taps, last // taps + 1)
        top = m[0] // self.out_width * self.stride_h - self.pad_top
        bottom = m[-1] // self.out_width * self.stride_h - self.pad_top + self.down.reach
        top = min(max(top, 0), self.height - 1)
        band = range(top, min(max(bottom, top + 1), self.height))
        return m, range(first % taps, last + 1 - planes.start * taps), planes, band

    def footprint(self) -> list[Access]:
        step = FRACTAL_ROWS if self.transposed else c0_of(self.dst.dtype)
        count = round_up(self.m_extension, FRACTAL_ROWS) * round_up(self.k_extension, step)
        image = self._image
        parts = _wrapped(image, self.boundary) if self.boundary else [image]
        return [self.dst.span(Mode.WRITE, count), *parts]

    @property
    def _image(self) -> Access:
        """The pixels that are read of each plane, as if there were no boundary."""
        _, _, planes, band = self._part
        size, c0 = self.dst.dtype.itemsize, c0_of(self.dst.dtype)
        pixel = np.dtype((np.void, min(self.channels, c0) * size))
        line = self.width * pixel.itemsize
        return self.src.access(
            Mode.READ,
            (len(planes), len(band) * self.width),
            (self.height * line, pixel.itemsize),
            pixel,
            (planes.start * self.height + band.start) * line,
        )

    @cached_property
    def _plan(self) -> tuple[Array, list[tuple[Array, np.void]]]:
        """Where each piece comes from, and the pieces that hold a fixed value instead."""
        m, pixels, _, band = self._part
        nbytes = self.accesses[1].dtype.itemsize
        index, *fixed = _window(self.down, self.across, m, pixels, DATABLOCK // nbytes, band)
        values = self._filled(nbytes, self.padding_bits), self._filled(nbytes, -1)
        return index, [each for each in zip(fixed, values, strict=True) if len(each[0])]

    def execute(self, *views: Array) -> None:
        target, (index, fixed) = views[0], self._plan
        image = np.concatenate(views[1:]) if self.boundary else views[1]
        pieces = image.take(index)
        for where, value in fixed:
            pieces[where] = value
        if self.transposed:
            self._transpose(target, pieces.view(target.dtype))
        elif pieces.nbytes == target.nbytes:
            target[...] = pieces.view(target.dtype)
        else:
            numerics.poison(target)
            target.view(pieces.dtype)[: len(pieces)] = pieces

    def _filled(self, nbytes: int, pattern: int) -> np.void:
        size = max(self.dst.dtype.itemsize, 2)  # for 8-bit data the register holds two
        return np.void(pattern.to_bytes(8, "little", signed=True)[:size] * (nbytes // size))

    def _transpose(self, target: Array, fractals: Array) -> None:
        c0, k1 = c0_of(target.dtype), ceil_div(self.k_extension, c0_of(target.dtype))
        loaded = fractals.reshape(-1, k1, FRACTAL_ROWS, c0).swapaxes(1, 2).reshape(-1, k1 * c0)
        matrix = np.empty_like(target).reshape(-1, round_up(self.k_extension, FRACTAL_ROWS))
        numerics.poison(matrix)
        matrix[: len(loaded), : k1 * c0] = loaded
        tiles = matrix.reshape(-1, c0, matrix.shape[1] // FRACTAL_ROWS, FRACTAL_ROWS)
        order = (0, 2, 3, 1) if self.dst.memory is Memory.L0B else (2, 0, 3, 1)
        target[...] = tiles.transpose(order).ravel()


def _wrapped(image: Access, boundary: int) -> Iterator[Access]:
    """An image's runs of pixels in order, with those past the boundary at the start of L1."""
    (planes, pixels), (pitch, size) = image.shape, image.strides
    for plane in range(planes):
        start = image.address + plane * pitch
        below = min(max(boundary - start, 0) // size, pixels)
        run = image._replace(strides=(size,))
        if below:
            yield run._replace(address=start, shape=(below,))
        if below < pixels:
            again = start + below * size - boundary
            yield run._replace(address=again, shape=(pixels - below,), limit=boundary)


def _extent(axis: str, start: int, extension: int, total: int, fractal: int, step: int) -> Breaches:
    """The breaches of a load's extent along one axis of the matrix.

    It may not pass the last fractal, and must be aligned unless it ends within that one.
    """
    if start >= total or start + extension >= total + fractal:
        yield f"{axis} runs from {start} to {start + extension}, in a matrix that has {total}"
    elif start + extension <= round_up(total, fractal) - fractal:
        yield from multiple_of(f"{axis}_extension", extension, step)
