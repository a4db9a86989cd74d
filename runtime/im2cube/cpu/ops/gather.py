"""Concat, Split, Slice, Pad and their kin: on images where that can be, else in ONNX's layout."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import FLOAT32, QUANTIZED_TYPES, Array, DType
from im2cube.cpu import abi
from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.ops.resize import resample
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import NO_BUFFER, CpuBuffer, Image, RowAccess
from im2cube.cpu.plan.tensors import Plain, Tensors, flip
from im2cube.errors import DeviceError
from im2cube.graph import Step
from im2cube.graph.ops.gather import Gather, find_runs
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.lowering import Lowered, Lowering
from im2cube.model.indexing import with_size

_IN_PLACE = -2  # an index that no source has, so that nothing is copied
_MOST_LANES = abi.constants()["kMostLanes"]
_MEAN_RUN = 2  # vectors; longer runs are quicker to copy


class _IndexedRows(NamedTuple):
    """Rows that start `pitch` elements apart, each with `size` positions to index."""

    buffer: CpuBuffer
    pitch: int
    size: int


def _lower(op: Gather, step: Step, tensors: Tensors) -> Lowered:
    first = tensors[step.inputs[0]]
    on_images = any(map(tensors.is_image, step.inputs))
    is_spatial = min(op.by_axis()) >= 2 and len(first.shape) <= 4
    stages = len(tensors.builder.program.stages)
    if on_images and op.is_on_channels:
        _on_channels(op, step, tensors)
    elif on_images and is_spatial and len(step.inputs) == len(step.outputs) == 1:
        _on_pixels(op, step, tensors)
    else:
        _on_arrays(op, step, tensors)
    tiling = "in place" if stages == len(tensors.builder.program.stages) else ""
    return Lowered(op.title_of(step, tensors.graph), tiling, exact=True)


def _on_channels(op: Gather, step: Step, tensors: Tensors) -> None:
    builder, images = tensors.builder, [tensors.image(name) for name in step.inputs]
    sizes = [tensors[name].nchw[1] for name in step.inputs]
    sources = list(map(_channels, images, sizes))
    for name, indices in zip(step.outputs, op.indices, strict=True):
        runs = find_runs(indices, sizes)
        # Where the result would begin, if a run lay in its place.
        starts = [
            _address(images[r.source], r.start - r.to) if r.source >= 0 else None for r in runs
        ]
        source, start, *_ = runs[0]
        if tensors.in_place and set(starts) == {starts[0]} - {None} and start % builder.lanes == 0:
            tensors.add(name, images[source].slice(start, builder.padded(len(indices))))
            continue
        image, missing = tensors.new_image(name), indices.copy()
        for run, address in zip(runs, starts, strict=True):
            if address == _address(image, 0):
                missing[run.to : run.to + run.length] = _IN_PLACE
        if _suits_shuffle(builder, images, missing):
            _shuffle(builder, images, sizes, image, missing)
            continue
        target = _channels(image, len(indices))
        fill = op.fill + flip(tensors[name].dtype)
        _gather(builder, sources, target, missing, image.pixels, dtype=image.dtype, fill=fill)


def _address(image: Image, channel: int) -> tuple[CpuBuffer, int]:
    buffer = image.buffer
    return buffer.root, buffer.offset + channel * image.dtype.itemsize


def _on_pixels(op: Gather, step: Step, tensors: Tensors) -> None:
    source, by_axis = tensors[step.inputs[0]], op.by_axis()
    plane = [by_axis.get(axis, np.arange(n)) for axis, n in enumerate(source.shape) if axis >= 2]
    rows, columns = [np.arange(1), *plane][-2:]
    if source.dtype not in QUANTIZED_TYPES:
        resample(Resize(Taps.at(rows), Taps.at(columns)), step, tensors, op.fill)
        return
    image, target = tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0])
    _, channels, _, width = source.nchw
    origins = np.add.outer(rows * width, columns) * image.pitch
    origins[np.minimum.outer(rows, columns) < 0] = -1
    fill = op.fill + flip(source.dtype)
    gather_pixels(tensors.builder, image, target, origins.ravel(), channels, fill)


def _on_arrays(op: Gather, step: Step, tensors: Tensors) -> None:
    inputs = [tensors.any_plain(name) for name in step.inputs]
    if len({each.dtype for each in inputs}) > 1:
        inputs = [tensors.plain(name) for name in step.inputs]
    dtype = inputs[0].dtype
    fill = np.array(op.fill).astype(tensors[step.inputs[0]].dtype)
    for output, name in enumerate(step.outputs):
        arrays = [(x.buffer, tensors[n].shape) for x, n in zip(inputs, step.inputs, strict=True)]
        for axis, indices in op.by_axis(output).items():
            shape = with_size(arrays[0][1], axis, len(indices))
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
            result = CpuBuffer(math.prod(shape) * dtype.itemsize)
            sources = [_IndexedRows(buffer, own[axis] * inner, own[axis]) for buffer, own in arrays]
            target = _IndexedRows(result, len(indices) * inner, len(indices))
            _gather(tensors.builder, sources, target, indices, outer, inner, dtype, fill)
            arrays = [(result, shape)]
        tensors.add(name, Plain(arrays[0][0], dtype))


def gather_channels(
    builder: CpuBuilder, source: Image, target: Image, indices: Array, pixels: int
) -> None:
    """Adds a stage that gives channel j of the target channel indices[j] of the source."""
    if _suits_shuffle(builder, [source], indices):
        _shuffle(builder, [source], [source.channels], target, indices)
        return
    sources = [_channels(source, source.channels)]
    _gather(builder, sources, _channels(target, len(indices)), indices, pixels)


def gather_pixels(
    builder: CpuBuilder,
    source: Image,
    target: Image,
    origins: Array,
    channels: int,
    fill: float = 0,
) -> None:
    """Adds stages that move the pixels of 8-bit images.

    In each image, pixel j of the target gets the elements from origins[j] on, or else `fill`.
    """
    batch = target.pixels // len(origins)
    whole, result = (
        _IndexedRows(x.buffer, x.pixels // batch * x.pitch, 0) for x in (source, target)
    )
    if max(whole.pitch, result.pitch) >= 2**31:
        raise DeviceError("the cpu device moves the pixels of 8-bit images only below 2 GiB")
    for rows, chosen in ((whole, origins >= 0), (_IndexedRows(NO_BUFFER, 0, 0), origins < 0)):
        if len(places := np.flatnonzero(chosen)):
            runs = origins[places], places * target.pitch, np.full(len(places), channels)
            layer = _add_layer(builder, rows, result, runs, target.dtype, fill)
            builder.spread(layer, batch, len(places) * channels)


def _channels(image: Image, count: int) -> _IndexedRows:
    return _IndexedRows(image.buffer, image.pitch, count)


def _gather(
    builder: CpuBuilder,
    sources: Sequence[_IndexedRows],
    target: _IndexedRows,
    indices: Array,
    rows: int,
    inner: int = 1,
    dtype: DType = FLOAT32,
    fill: float | Array = 0,
) -> None:
    """Copies the indexed positions of each row, with a stage for each source that gives any.

    A position is `inner` elements.
    """
    first = -1  # the index -1 is the one position of a source that holds the fill value
    for source in [_IndexedRows(NO_BUFFER, 0, 1), *sources]:
        places = np.flatnonzero((indices >= first) & (indices < first + source.size))
        origins, step = indices[places] - first, int(first >= 0)
        first += source.size
        if not len(places):
            continue
        starts = np.flatnonzero(np.r_[True, (np.diff(places) != 1) | (np.diff(origins) != step)])
        runs = origins[starts], places[starts], np.diff(starts, append=len(places))
        layer = _add_layer(builder, source, target, [each * inner for each in runs], dtype, fill)
        accesses = (
            RowAccess(x.buffer, x.pitch * dtype.itemsize, width=x.size * inner * dtype.itemsize)
            for x in (target, source)
            if x.buffer is not NO_BUFFER
        )
        builder.spread_rows(layer, rows, len(places) * inner, *accesses)


def _add_layer(
    builder: CpuBuilder,
    source: _IndexedRows,
    target: _IndexedRows,
    runs: Sequence[Array],  # where each begins in the source, and in the target, and its length
    dtype: DType,
    fill: float | Array,
) -> int:
    bits = np.zeros(8 // dtype.itemsize, dtype)
    bits[:] = fill
    origins, places, lengths = runs
    first = np.cumsum(lengths) - lengths
    table = abi.table("GatherRun", source=origins, target=places, first=first, length=lengths)
    return builder.layer(
        "Gather",
        source=source.buffer,
        target=target.buffer,
        source_pitch=source.pitch,
        target_pitch=target.pitch,
        runs=builder.constant(table),
        run_count=len(table),
        element_size=dtype.itemsize,
        fill=int(bits.view(np.int64)[0]),
    )


def _suits_shuffle(builder: CpuBuilder, sources: Sequence[Image], indices: Array) -> bool:
    """Whether the runs of channels are so short that vector permutations beat copies."""
    runs = 1 + np.count_nonzero(np.diff(indices) != 1)
    return bool(
        sources[0].dtype == FLOAT32
        and len(sources) < abi.constants()["kShuffleImages"]
        and indices.min() >= 0
        and len(indices) <= runs * _MEAN_RUN * builder.lanes
    )


def _shuffle(
    builder: CpuBuilder,
    sources: Sequence[Image],
    sizes: Sequence[int],
    target: Image,
    indices: Array,
) -> None:
    """Permutes vectors so that channel j of the target is channel indices[j] of the sources.

    The sources' channels are numbered end to end, and `sizes` has their counts.
    """
    lanes, permutes = builder.lanes, []
    origins = [(image, at) for image, size in enumerate(sizes, 1) for at in range(size)]
    for channel in range(0, len(indices), lanes):
        wanted = [origins[index] for index in indices[channel : channel + lanes].tolist()]
        vectors: list[tuple[int, int]] = []  # the fewest that hold them all
        for image, at in sorted(wanted):
            if not vectors or (image, at) >= (vectors[-1][0], vectors[-1][1] + lanes):
                vectors.append((image, min(at, sources[image - 1].channels - lanes)))
        left, chosen = vectors[0], [(at - vectors[0][1]) % lanes for _, at in wanted]
        for right in vectors[1:] or vectors:
            for lane, (image, at) in enumerate(wanted):
                if image == right[0] and 0 <= at - right[1] < lanes:
                    chosen[lane] = lanes + at - right[1]
            permutes.append((channel, *left, *right, chosen + [0] * (_MOST_LANES - len(chosen))))
            left, chosen = (0, channel), list(range(len(wanted)))
    fields = "channel", "left_image", "left_channel", "right_image", "right_channel", "lanes"
    columns = dict(zip(fields, map(np.array, zip(*permutes, strict=True)), strict=True))
    table = builder.constant(abi.table("Permute", **columns))
    layer = builder.layer(
        "Shuffle", images=[target, *sources], permutes=table, permute_count=len(permutes)
    )
    accesses = map(RowAccess.pixels, [target, *sources])
    builder.spread_rows(layer, target.pixels, 1, *accesses, cost=len(permutes) * lanes)


LOWERINGS = (Lowering(Gather, _lower, any_type),)
