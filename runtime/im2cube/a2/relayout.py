"""Changes of layout and type, by the kernels `relayout` and `cast`."""

from dataclasses import replace
from enum import IntEnum

from im2cube.a2.stages import TYPE_CODES, StageList, Stored
from im2cube.a2.target.layouts import Form, Layout
from im2cube.a2.tiling.streaming import even_tile, largest_tile, stream_tile
from im2cube.common.arrays import FLOAT32
from im2cube.common.integers import ceil_div, round_up

_MAX_BURSTS = 4095
_MAX_TILE_PIXELS = 2000  # 255 repeats of eight fp32 pixels, with room to make the pitch odd


class _Direction(IntEnum):
    TO_BLOCKED = 0
    TO_PLAIN = 1
    TO_FOUR_CHANNELS = 2


def convert(stages: StageList, source: Stored, form: Form) -> Stored:
    """The same elements in another form. Between two shapes, they keep their plain order."""
    old = source.form
    if _same_bytes(old, form):
        return replace(source, form=form)
    types = {old.dtype, form.dtype}
    can_cast = len(types) == 1 or FLOAT32 in types
    if can_cast and _same_order(old, form):
        return _cast(stages, source, form, 1, old.size, old.size)
    if can_cast and old.layout is Layout.PLAIN:
        return _across(stages, source, form, blocked=form)
    if can_cast and form.layout is Layout.PLAIN:
        return _across(stages, source, form, blocked=old)
    between = Form(Layout.PLAIN, old.dtype if len(types) == 1 else FLOAT32, old.nchw)
    return convert(stages, convert(stages, source, between), form)


def _is_plain_order(form: Form) -> bool:
    return form.layout is Layout.PLAIN or (form.pixels == 1 and form.nchw[1] % form.c0 == 0)


def _same_order(one: Form, other: Form) -> bool:
    alike = (one.c0, one.nchw[:2]) == (other.c0, other.nchw[:2])
    return alike or (_is_plain_order(one) and _is_plain_order(other))


def _same_bytes(one: Form, other: Form) -> bool:
    return one.dtype == other.dtype and _same_order(one, other)


def _across(stages: StageList, source: Stored, form: Form, blocked: Form) -> Stored:
    batch, channels, _, _ = blocked.nchw
    if blocked.pixels == 1:
        padded = blocked.c1 * blocked.c0
        columns = (channels, padded) if blocked is form else (padded, channels)
        return _cast(stages, source, form, batch, *columns)

    if blocked.layout is Layout.C04:
        direction, least_channels, least_pixels = _Direction.TO_FOUR_CHANNELS, 4, 256
    else:
        direction = _Direction.TO_BLOCKED if blocked is form else _Direction.TO_PLAIN
        least_channels, least_pixels = 16, 16
    queued = source.form.dtype.itemsize + form.dtype.itemsize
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
        form,
        tiles,
        direction=direction,
        batch=batch,
        channels=channels,
        pixels=blocked.pixels,
        tileChannels=tile_channels,
        tilePixels=pixels,
    )


def _cast(
    stages: StageList, source: Stored, form: Form, rows: int, in_columns: int, out_columns: int
) -> Stored:
    queued = source.form.dtype.itemsize + form.dtype.itemsize
    wanted = max(stream_tile(stages, rows * round_up(out_columns, 16), queued), 256)
    columns = even_tile(out_columns, wanted, 16)
    tile_rows = even_tile(rows, min(wanted // columns, _MAX_BURSTS))
    tiles = ceil_div(rows, tile_rows) * ceil_div(out_columns, columns)
    return _launch(
        stages,
        "cast",
        source,
        form,
        tiles,
        rows=rows,
        inColumns=in_columns,
        outColumns=out_columns,
        tileRows=tile_rows,
        tileColumns=columns,
    )


def _launch(
    stages: StageList, kernel: str, source: Stored, form: Form, tiles: int, **fields: int
) -> Stored:
    result = stages.scratch(form)
    cores = min(tiles, stages.chip.vector_cores)
    stages.launch(
        kernel,
        cores,
        input=source,
        output=result,
        inType=TYPE_CODES[source.form.dtype],
        outType=TYPE_CODES[form.dtype],
        cores=cores,
        buffers=stages.options.buffers,
        **fields,
    )
    return result
