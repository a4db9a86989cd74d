"""Changes of layout and type, by the kernels `relayout` and `cast`, and zeroing of unused lanes."""

from dataclasses import dataclass, replace

from im2cube.a2.moves.pieces import contiguous
from im2cube.a2.stages import StageList, Stored, element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of, quantizer_fields, shift
from im2cube.a2.tiling.splits import Split, buffer_splits, by_planes, is_vector
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, INT8, DType, Shape, is_float
from im2cube.common.integers import ceil_div, round_up
from im2cube.model import Quantization

_MAX_TILE_PIXELS = 2000  # 255 repeats of eight fp32 pixels, with room to make the pitch odd
_MOST_OWN = 4096  # elements of a vector that one core converts


def convert(
    stages: StageList,
    source: Stored,
    desc: TensorDesc,
    quantization: Quantization | None = None,
    room: Stored | None = None,
) -> Stored:
    """Converts a tensor to another descriptor. If the shape changes, row-major order is kept.

    Between floats and integers it needs the `quantization` of the integers as they are held. Planes
    that become plain in one stage are written into any `room`: some channels of a wider tensor.
    """
    old = source.desc
    if source.whole_planes:
        source = contiguous(stages, source)
    if old.layout is Layout.C04 and (desc.layout, desc.dtype) != (Layout.C04, INT8):
        # A pixel's four lanes are the first of a datablock.
        planar = replace(old, layout=Layout.PLANAR)
        rows = old.size // old.c0
        source, old = _Change(stages, source, planar).cast(rows, old.c0, planar.c0), planar
        _note_zeros(stages, source)
    if old.dtype == desc.dtype and _same_order(old, desc):
        return replace(source, desc=desc)
    change, types = _Change(stages, source, desc, quantization), {old.dtype, desc.dtype}
    floats = {dtype for dtype in types if is_float(dtype)}
    can_cast = len(types) == 1 or FLOAT32 in types or BFLOAT16 not in types
    if can_cast and _same_order(old, desc):
        return change.cast(1, old.size, old.size)
    if can_cast and old.layout is Layout.PLAIN:
        return _note_zeros(stages, change.across(planar=desc))
    if can_cast and desc.layout is Layout.PLAIN:
        return replace(change, room=room if old.pixels > 1 else None).across(planar=old)
    if {old.c0, desc.c0} == {16, 32} and can_cast and old.nchw == desc.nchw:
        return change.relayout("regroup", old.nchw, 32, 16)
    through = FLOAT32 if floats and len(types) > 1 else old.dtype
    between = convert(stages, source, TensorDesc(Layout.PLAIN, through, old.nchw), quantization)
    return convert(stages, between, desc, quantization)


def _note_zeros(stages: StageList, result: Stored) -> Stored:
    if is_float(result.desc.dtype):
        stages.lanes[result] = "zeros"
    return result


def _is_plain_order(desc: TensorDesc) -> bool:
    return desc.layout is Layout.PLAIN or (desc.pixels == 1 and desc.nchw[1] % desc.c0 == 0)


def _same_order(one: TensorDesc, other: TensorDesc) -> bool:
    alike = (one.c0, one.nchw[:2]) == (other.c0, other.nchw[:2])
    return alike or (_is_plain_order(one) and _is_plain_order(other))


@dataclass(frozen=True)
class _Change:
    """One launch that converts `source` to a new tensor with the descriptor `desc`."""

    stages: StageList
    source: Stored
    desc: TensorDesc
    quantization: Quantization | None = None
    room: Stored | None = None

    def across(self, planar: TensorDesc) -> Stored:
        """Converts between the plain layout and `planar`, the source's or the result's."""
        batch, channels, _, _ = planar.nchw
        to_planar = planar is self.desc
        if planar.pixels == 1:
            padded = planar.c1 * planar.c0
            return self.cast(batch, *((channels, padded) if to_planar else (padded, channels)))
        if planar.layout is Layout.C04:
            return self.relayout("to_four_channels", planar.nchw, 4, 256)
        plain = self.source.desc if to_planar else self.desc
        direction = "to_planar" if to_planar else "to_plain"
        return self.relayout(direction, planar.nchw, _unit(planar), _unit(plain))

    def relayout(
        self, direction: str, nchw: Shape, least_channels: int, least_pixels: int
    ) -> Stored:
        batch, channels, height, width = nchw
        rows = self.source.desc if direction == "to_plain" else self.desc
        working = max(rows.dtype.itemsize, 2) * (2 if rows.layout is Layout.C04 else 1)
        needs = self._queued, working + self._scratch
        size = batch * round_up(channels, least_channels) * height * width
        room, wanted = largest_tile(self.stages, *needs), stream_tile(self.stages, size, *needs)
        limit = min(
            wanted // least_channels, room // least_channels - least_pixels, _MAX_TILE_PIXELS
        )
        pixels = even_tile(height * width, limit + least_pixels - 1, least_pixels)
        # Sixteen rows an odd number of datablocks apart fall in sixteen groups of UB banks.
        if pixels // least_pixels % 2 == 0 and (pixels + least_pixels) * least_channels <= room:
            pixels += least_pixels
        tile_channels = even_tile(channels, wanted // pixels, least_channels)
        return self._launch(
            "relayout",
            batch * ceil_div(channels, tile_channels) * ceil_div(height * width, pixels),
            direction=direction,
            batch=batch,
            channels=channels,
            outputChannels=self.room.image_planes if self.room else channels,
            pixels=height * width,
            tileChannels=tile_channels,
            tilePixels=pixels,
        )

    def cast(self, rows: int, in_columns: int, out_columns: int) -> Stored:
        unit = max(_unit(self.source.desc), _unit(self.desc))
        size = rows * round_up(out_columns, unit)
        wanted = max(stream_tile(self.stages, size, self._queued, self._scratch), 256)
        columns = even_tile(out_columns, wanted, unit)
        split = None
        if is_vector(old := self.source.desc) and self.desc.layout is Layout.PLAIN:
            # Each group converts the planes that it has computed, so no other need wait for it.
            split = by_planes(old, self.stages.chip)
            own = split.size * old.c0
            split, columns = (
                (split, own) if own % unit == 0 and own <= _MOST_OWN else (None, columns)
            )
        tile_rows = even_tile(rows, min(wanted // columns, constant("MAX_BURSTS")))
        return self._launch(
            "cast",
            ceil_div(rows, tile_rows) * ceil_div(out_columns, columns),
            split,
            groupTiles=int(split is not None),
            rows=rows,
            inColumns=in_columns,
            outColumns=out_columns,
            tileRows=tile_rows,
            tileColumns=columns,
        )

    @property
    def _types(self) -> tuple[DType, DType]:
        return self.source.desc.dtype, self.desc.dtype

    @property
    def _queued(self) -> int:
        return sum(dtype.itemsize for dtype in self._types)

    @property
    def _scratch(self) -> int:
        """The bytes that a `Converter` takes for each element."""
        return 0 if all(map(is_float, self._types)) else 6 if FLOAT16 in self._types else 2

    def _launch(
        self, kernel: str, tiles: int, split: Split | None = None, **fields: int | str
    ) -> Stored:
        result = self.room or self.stages.scratch(self.desc)
        given = Quantization(1.0, -shift(*self._types))
        if len({*map(is_float, self._types)}) > 1:
            assert self.quantization, "only a quantizer goes between floats and integers"
            given = self.quantization
        self.stages.launch_tiles(
            kernel,
            tiles,
            buffer_splits((self.source, split)) if split else None,
            input=self.source,
            output=result,
            inType=element_type(self.source),
            outType=element_type(result),
            quantizer=quantizer_fields(given),
            **fields,
        )
        return result


def _unit(desc: TensorDesc) -> int:
    """The elements that tiles are a multiple of: a transpose's 16, or a datablock."""
    return max(16, c0_of(desc.dtype))


def zeroed(stages: StageList, source: Stored) -> Stored:
    """The tensor with zeros in its unused lanes. A copy, since they may belong to a wider one.

    The last plane's lanes past the last channel may hold anything, NaN included, and a kernel that
    treats each lane alone need not care. One that mixes lanes must leave them out or read zeros
    there: a weight of 0 is not enough, since 0 × Inf is NaN.
    """
    if not source.desc.unused_lanes or stages.lanes.get(source) == "zeros":
        return source
    plain = convert(stages, source, replace(source.desc, layout=Layout.PLAIN))
    return convert(stages, plain, source.desc)
