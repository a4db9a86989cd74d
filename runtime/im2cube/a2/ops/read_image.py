"""ReadImage and CastBytes: uint8 to floats. An image gets the layout that its first conv reads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.ops.quantize import wanted_layout
from im2cube.a2.stages import Stored, element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import DATABLOCK, KIB, UB_BYTES
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.arrays import Array, Shape
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.read_image import CastBytes, ReadImage
from im2cube.lowering import Lowered, Lowering

_REPEAT = constant("REPEAT_FLOATS")
_LONGEST_TILE = constant("MAX_REPEATS") * _REPEAT
_SPREAD_GRAIN = 16 * 16 * constant("IMAGE_LANES")  # a datablock of pixels for each of 16 segments
_WORKING_BYTES = 11  # for an element of the result: a half, two floats, and the tables' share


def lower_cast(_: CastBytes, step: Step, builder: Builder) -> Lowered:
    source = _read(step, builder)
    result = builder.write(step.outputs[0], Layout.PLAIN, step.types.output)
    size = source.desc.size
    tile = _tile(builder, result, size, _REPEAT)
    fields = {"inLength": size, "inTile": tile, "outLength": size, "outTile": tile}
    tables = _affine(np.ones(1), np.zeros(1), lanes=1)
    _launch(builder, source, result, "flat", 1, ceil_div(size, tile), tables, fields)
    return Lowered("Cast")


def lower(op: ReadImage, step: Step, builder: Builder) -> Lowered:
    source, shape = _read(step, builder), builder.graph.tensors[step.inputs[0]].shape
    result = builder.write(step.outputs[0], _layout(step, builder), step.types.output)
    builder.lanes[result] = "zeros"
    channels, height, width = op.input_sizes(shape)
    keeps_all = op.rows.is_identity(height) and op.columns.is_identity(width)
    if result.desc.c0 == 4 and keeps_all:
        return Lowered("ReadImage", _spread(op, builder, source, result, channels))
    for columns in _strips(op, builder, result, shape):
        _sample(op, builder, source, result, shape, columns)
    return Lowered("ReadImage", f"by rows, {counted(len(builder.stages), 'strip')}")


def _read(step: Step, builder: Builder) -> Stored:
    return builder.read(step.inputs[0], Layout.PLAIN, builder.graph.tensors[step.inputs[0]].dtype)


def _layout(step: Step, builder: Builder) -> Layout:
    is_stem = wanted_layout(step.outputs[0], step.types.output, builder) is Layout.C04
    return Layout.C04 if is_stem else Layout.PLANAR


def _tile(builder: Builder, result: Stored, length: int, grain: int) -> int:
    """The elements of a tile, when runs of `length` are cut.

    An odd number of grains keeps transposes free of bank conflicts.
    """
    queued = 1 + result.desc.dtype.itemsize
    most = min(largest_tile(builder, queued, _WORKING_BYTES), _LONGEST_TILE) // grain
    wanted = stream_tile(builder, result.desc.size, queued, _WORKING_BYTES)
    return min(even_tile(length, wanted + grain - 1, grain) // grain | 1, (most - 1) | 1) * grain


def _spread(op: ReadImage, builder: Builder, source: Stored, result: Stored, channels: int) -> str:
    """Launches the method that widens each pixel to four lanes, and describes its tiling.

    An unused lane reads some channel too, and its scale of 0 clears it.
    """
    desc = result.desc
    tile = _tile(builder, result, desc.pixels * desc.c0, _SPREAD_GRAIN)
    pixels, in_a_run = tile // desc.c0, channels if op.channels_last else 1
    run_datablocks = pixels * in_a_run // 16 + 4  # so that four pixels of each run use other banks
    fields = {
        "runs": channels // in_a_run,
        "runPitch": desc.pixels,
        "inLength": desc.pixels * in_a_run,
        "inTile": pixels * in_a_run,
        "outLength": desc.pixels * desc.c0,
        "outTile": tile,
        "runDatablocks": run_datablocks,
        "pixelDatablocks": in_a_run,
        "laneDatablocks": (
            np.resize(op.channels, 4) * (1 if op.channels_last else run_datablocks)
        ).tolist(),
    }
    tables, tiles = _affine(op.scale, op.shift, desc.c0), ceil_div(desc.pixels, pixels)
    cores = _launch(builder, source, result, "spread", desc.nchw[0], tiles, tables, fields)
    return f"{counted(pixels, 'pixel')} a tile, {counted(cores, 'core')}"


def _strips(op: ReadImage, builder: Builder, result: Stored, shape: Shape) -> Iterator[slice]:
    """Ranges of output columns, each as wide as UB allows: the tables are for one range."""
    buffers, desc = builder.options.buffers, result.desc
    for_source = op.input_sizes(shape)[0] * 2 * (buffers + 6)
    for_result = desc.c0 * (buffers * desc.dtype.itemsize + 20)
    low, high = np.sort([op.columns.low, op.columns.high], axis=0)
    first = 0
    while first < len(low):
        ahead = slice(first, first + _LONGEST_TILE // desc.c0)
        spans = np.maximum.accumulate(high[ahead]) - np.minimum.accumulate(low[ahead]) + DATABLOCK
        needs = spans * for_source + np.arange(1, len(spans) + 1) * for_result
        count = int(np.searchsorted(needs, UB_BYTES - 4 * KIB))
        assert count, "neighbouring columns are all that one output column reads"
        yield slice(first, first + count)
        first += count


def _sample(
    op: ReadImage, builder: Builder, source: Stored, result: Stored, shape: Shape, columns: slice
) -> None:
    desc, (channel_pitch, row_pitch, pixel_pitch) = result.desc, op.input_strides(shape)
    low, high, weight = (each[columns] for each in vars(op.columns).values())
    first, last = min(low.min(), high.min()), max(low.max(), high.max())
    length = int(last + 1 - first) * pixel_pitch
    in_tile, out_tile = round_up(length, DATABLOCK), round_up(len(low) * desc.c0, _REPEAT)
    lanes = np.resize(op.channels, desc.c0) * (1 if op.channels_last else in_tile)

    def table(values: Array, dtype: type) -> Array:
        return np.resize(np.broadcast_to(values, (len(low), desc.c0)), out_tile).astype(dtype)

    offsets = (4 * ((each[:, None] - first) * pixel_pitch + lanes) for each in (low, high))
    tables = [
        _affine(op.scale, op.shift, desc.c0),
        *(table(each, np.uint32).view(np.float32) for each in offsets),
        table(weight[:, None], np.float32),
    ]
    rows = zip(op.rows.low * row_pitch, op.rows.high * row_pitch, op.rows.weight, strict=True)
    fields = {
        "input": replace(source, offset=source.offset + int(first) * pixel_pitch),
        "output": replace(
            result, offset=result.offset + columns.start * desc.plane_bytes // desc.pixels
        ),
        "rows": builder.table("ImageRowTiling", rows),
        "runs": 1 if op.channels_last else shape[1],
        "runPitch": channel_pitch,
        "inLength": length,
        "inTile": in_tile,
        "outLength": len(low) * desc.c0,
        "outTile": out_tile,
        "outPitch": desc.nchw[3] * desc.c0,
        "blendsRows": bool(op.rows.weight.any()),
        "blendsColumns": bool(weight.any()),
    }
    batch, _, height, _ = desc.nchw
    _launch(builder, source, result, "sample", batch, height, np.concatenate(tables), fields)


def _affine(scale: Array, shift: Array, lanes: int) -> Array:
    """A repeat of scales and a repeat of shifts, with zeros for the unused lanes."""
    both = np.pad([scale, shift], ((0, 0), (0, lanes - len(scale))))
    return np.tile(both, _REPEAT // lanes).astype(np.float32).ravel()


def _launch(
    builder: Builder,
    source: Stored,
    result: Stored,
    method: str,
    batch: int,
    tiles: int,
    tables: Array,
    fields: dict[str, Any],
) -> int:
    unused = ("rows", "runPitch", "runDatablocks", "pixelDatablocks", "blendsRows", "blendsColumns")
    defaults = {
        "input": source,
        "output": result,
        "runs": 1,
        "laneDatablocks": [],
        **dict.fromkeys(unused, 0),
    }
    return builder.launch_tiles(
        "read_image",
        batch * tiles,
        tables=builder.constant(tables),
        type=element_type(result),
        method=method,
        batch=batch,
        imageTiles=tiles,
        inImage=source.desc.size // batch,
        outImage=result.desc.size // batch,
        **(defaults | {"outPitch": fields["outTile"]} | fields),
    )


LOWERINGS = (Lowering(CastBytes, lower_cast), Lowering(ReadImage, lower))
