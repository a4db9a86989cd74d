"""3-D convs and pools as 2-D ones, for which each slice of the depth is an item of the batch."""

from functools import partial, reduce

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.model import Emit, NodeContext, Unhandled, windows
from im2cube.model.windows import Slide

_SWAP = [0, 2, 1, 3]  # the channels and the depth of [N, C, D, pixels]


def _as_batch(emit: Emit, volume: str, shape: Shape) -> str:
    """Turns [N, C, D, pixels] into [N·D, C, H, W]. `shape` is the 5-D one."""
    batch, channels, depth, *plane = shape
    return emit("Reshape", emit("Transpose", volume, perm=_SWAP), (batch * depth, channels, *plane))


def _as_volume(emit: Emit, slices: str, shape: Shape) -> None:
    """Turns [N·D, C, H, W] into the 5-D `shape`."""
    batch, channels, depth, *plane = shape
    emit("Transpose", emit("Reshape", slices, (batch, depth, channels, *plane)), perm=[*_SWAP, 4])


def slices_read(slide: Slide, size: int, transposed: bool = False) -> Array:
    """The input's slice under each tap of each output slice, or `size` for one of zeros."""
    outputs, taps = np.arange(slide.count), np.arange(slide.kernel)[:, np.newaxis] * slide.dilation
    if transposed:
        at, between = np.divmod(outputs + slide.before - taps, slide.stride)
        at = np.where(between == 0, at, -1)
    else:
        at = outputs * slide.stride + taps - slide.before
    return np.where((at >= 0) & (at < size), at, size)


def conv_by_slices(context: NodeContext, emit: Emit) -> None:
    """Emits a 3-D Conv or ConvTranspose.

    The slices under the depth's taps become the channels of one 2-D conv. With groups, that would
    interleave them, so each tap has a conv of its own, which adds to the one before.
    """
    shape, groups = context.shape(), windows.conv_groups(context)
    if len(shape) != 5 or not context.has_constant_weights:
        raise Unhandled
    transposed = context.node.op_type == "ConvTranspose"
    depth, *plane = (windows.transposed_slides if transposed else windows.conv_slides)(context)
    result = context.tensors[context.node.outputs[0]].shape
    weights, bias = (
        np.moveaxis(context.value(1), 2, 0),
        [context.value(2)] if context.has(2) else [],
    )
    volume = emit("Reshape", context.node.inputs[0], (*shape[:3], -1))

    def conv(x: str, sizes: Shape, slides: list[Slide], *constants: Array) -> str:
        attributes = windows.attributes(slides)
        if transposed:  # zeros extend the result, where the pads do not crop it
            attributes["output_padding"] = [
                each.count + each.before + each.after - (size - 1) * each.stride - each.span
                for each, size in zip(slides, sizes, strict=True)
            ]
        return emit(context.node.op_type, x, *constants, group=groups, **attributes)

    def taken(indices: Array) -> str:
        if np.array_equal(indices, np.arange(shape[2])):
            return volume
        has_zeros = indices.max() == shape[2]
        padded = emit("Pad", volume, (0, 0, 0, 0, 0, 0, 1, 0)) if has_zeros else volume
        return emit("Gather", padded, indices, axis=2)

    def of_slices(reads: Array, *constants: Array) -> str:
        parts = [taken(indices) for indices in reads]
        stacked = emit("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        own = (shape[0], len(parts) * shape[1], reads.shape[1], *shape[3:])
        return conv(_as_batch(emit, stacked, own), shape[3:], plane, *constants)

    if plane == [Slide(count=size) for size in shape[3:]]:  # then nothing need be copied
        sizes = shape[2], shape[3] * shape[4]
        y = conv(volume, sizes, [depth, Slide(count=sizes[1])], context.value(1)[..., 0], *bias)
        emit("Reshape", y, result)
        return
    reads, taps = slices_read(depth, shape[2], transposed), depth.kernel
    if groups > 1:
        parts = (of_slices(reads[at : at + 1], weights[at], *bias[at:]) for at in range(taps))
        y = reduce(partial(emit, "Add"), parts)
    elif transposed and depth == Slide(taps, taps, count=shape[2] * taps):
        # Each tap makes a slice of its own, as further output channels.
        biases = (np.tile(each, taps) for each in bias)
        y = of_slices(np.arange(shape[2])[np.newaxis], np.concatenate(weights, axis=1), *biases)
    else:
        y = of_slices(reads, np.concatenate(weights, axis=0 if transposed else 1), *bias)
    _as_volume(emit, y, result)


def pool_by_slices(context: NodeContext, emit: Emit) -> None:
    """Emits a 3-D pool as a pool along the depth, and then one of each slice.

    PyTorch spells LRN with a pool of the depth alone.
    """
    shape, slides = context.shape(), windows.pool_slides(context)
    if len(slides) != 3 or context.has_extra_outputs:
        raise Unhandled
    is_max = "Max" in context.node.op_type
    names = ("ceil_mode",) if is_max else ("ceil_mode", "count_include_pad")
    attributes = {name: context.attribute(name, 0) for name in names}

    def pool(x: str, *over: Slide) -> str:
        return emit(
            "MaxPool" if is_max else "AveragePool", x, **windows.attributes(over), **attributes
        )

    depth, *plane = slides
    between = (*shape[:2], depth.count, *shape[3:])
    x = emit("Reshape", context.node.inputs[0], (*shape[:3], -1))
    if depth != Slide(count=shape[2]):
        x = pool(x, depth, Slide())
    if plane == [Slide(count=size) for size in shape[3:]]:
        emit("Reshape", x, between)
    else:
        result = (*between[:3], *(slide.count for slide in plane))
        _as_volume(emit, pool(_as_batch(emit, x, between), *plane), result)
