"""Changes of layout and type, by the kernels `relayout` and `cast`."""

from dataclasses import replace

from im2cube.a2.ops.pieces import contiguous
from im2cube.a2.stages import StageList, Stored, float_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.arrays import FLOAT32
from im2cube.common.integers import ceil_div, round_up

_MAX_TILE_PIXELS = 2000  # 255 repeats of eight fp32 pixels, with room to make the pitch odd


def convert(stages: StageList, source: Stored, desc: TensorDesc) -> Stored:
    """The same elements with another descriptor. If the shape changes, row-major order is kept."""
    old = source.desc
    if source.whole_planes:
        source = contiguous(stages, source)
    if old.layout is Layout.C04:  # a pixel's four lanes are the first of a block
        blocked = replace(old, layout=Layout.BLOCKED)
        rows = old.size // old.c0
        source, old = _cast(stages, source, blocked, rows, old.c0, blocked.c0), blocked
        stages.lanes[source] = "zeros"
    if old.dtype == desc.dtype and _same_order(old, desc):
        return replace(source, desc=desc)
    types = {old.dtype, desc.dtype}
    can_cast = len(types) == 1 or FLOAT32 in types
    if can_cast and _same_order(old, desc):
        return _cast(stages, source, desc, 1, old.size, old.size)
    if can_cast and old.layout is Layout.PLAIN:
        result = _across(stages, source, desc, blocked=desc)
        stages.lanes[result] = "zeros"
        return result
    if can_cast and desc.layout is Layout.PLAIN:
        return _across(stages, source, desc, blocked=old)
    between = TensorDesc(Layout.PLAIN, old.dtype if len(types) == 1 else FLOAT32, old.nchw)
    return convert(stages, convert(stages, source, between), desc)


def _is_plain_order(desc: TensorDesc) -> bool:
    return desc.layout is Layout.PLAIN or (desc.pixels == 1 and desc.nchw[1] % desc.c0 == 0)


def _same_order(one: TensorDesc, other: TensorDesc) -> bool:
    alike = (one.c0, one.nchw[:2]) == (other.c0, other.nchw[:2])
    return alike or (_is_plain_order(one) and _is_plain_order(other))


def _across(stages: StageList, source: Stored, desc: TensorDesc, blocked: TensorDesc) -> Stored:
    batch, channels, _, _ = blocked.nchw
    if blocked.pixels == 1:
        padded = blocked.c1 * blocked.c0
        columns = (channels, padded) if blocked is desc else (padded, channels)
        return _cast(stages, source, desc, batch, *columns)

    if blocked.layout is Layout.C04:
        direction, least_channels, least_pixels = "to_four_channels", 4, 256
    else:
        direction = "to_blocked" if blocked is desc else "to_plain"
        least_channels, least_pixels = 16, 16
    queued = source.desc.dtype.itemsize + desc.dtype.itemsize
    working = blocked.dtype.itemsize * (2 if blocked.layout is Layout.C04 else 1)
    size = batch * round_up(channels, least_channels) * blocked.pixels
    room = largest_tile(stages, queued, working)
    wanted = stream_tile(stages, size, queued, working)
    limit = min(wanted // least_channels, room // least_channels - least_pixels, _MAX_TILE_PIXELS)
    pixels = even_tile(blocked.pixels, limit + least_pixels - 1, least_pixels)
    # Sixteen rows that lie an odd number of blocks apart fall in sixteen groups of UB banks.
    if pixels // least_pixels % 2 == 0 and (pixels + least_pixels) * least_channels <= room:
        pixels += least_pixels
    tile_channels = even_tile(channels, wanted // pixels, least_channels)
    tiles = batch * ceil_div(channels, tile_channels) * ceil_div(blocked.pixels, pixels)
    return _launch(
        stages,
        "relayout",
        source,
        desc,
        tiles,
        direction=direction,
        batch=batch,
        channels=channels,
        pixels=blocked.pixels,
        tileChannels=tile_channels,
        tilePixels=pixels,
    )


def _cast(
    stages: StageList,
    source: Stored,
    desc: TensorDesc,
    rows: int,
    in_columns: int,
    out_columns: int,
) -> Stored:
    queued = source.desc.dtype.itemsize + desc.dtype.itemsize
    wanted = max(stream_tile(stages, rows * round_up(out_columns, 16), queued), 256)
    columns = even_tile(out_columns, wanted, 16)
    tile_rows = even_tile(rows, min(wanted // columns, constant("MAX_BURSTS")))
    tiles = ceil_div(rows, tile_rows) * ceil_div(out_columns, columns)
    return _launch(
        stages,
        "cast",
        source,
        desc,
        tiles,
        rows=rows,
        inColumns=in_columns,
        outColumns=out_columns,
        tileRows=tile_rows,
        tileColumns=columns,
    )


def _launch(
    stages: StageList,
    kernel: str,
    source: Stored,
    desc: TensorDesc,
    tiles: int,
    **fields: int | str,
) -> Stored:
    result = stages.scratch(desc)
    types = {"inType": float_type(source), "outType": float_type(result)}
    stages.launch_tiles(kernel, tiles, input=source, output=result, **types, **fields)
    return result
