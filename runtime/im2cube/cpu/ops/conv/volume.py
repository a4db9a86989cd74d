"""A 3-D conv on its slices where they lie: a 2-D conv for each tap, which adds to the one before.

Any that it refuses is decomposed, which copies the slices, but lets all taps share Winograd's
transforms.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import ceil_div
from im2cube.cpu.ops import arguments
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.conv import dense, direct, winograd
from im2cube.cpu.ops.conv.problem import MIN_LINE, CpuConv
from im2cube.cpu.plan.builder import chunks, cut
from im2cube.cpu.plan.program import NO_IMAGE, CpuBuffer, Image, Piece, Range
from im2cube.cpu.plan.tensors import MAX_PLANES, Tensors
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import VolumeConv
from im2cube.graph.ops.volume import slices_read
from im2cube.lowering import Lowered, Verdict
from im2cube.model import Tensor
from im2cube.model.windows import Slide

BAND_BYTES = 192 * 1024  # of the rows under all taps, which stay in L2 for the next slice
MOST_LAYERS = 1024  # one for each tap of each slice; this bounds the time that planning takes


@dataclass(frozen=True)
class _TapConv(CpuConv):
    """The conv of one tap. The layers of all slices share its constants."""

    stored: dict[str, CpuBuffer] = field(default_factory=dict)

    def store(self, make: Callable[..., Array], *arguments: object, role: str = "") -> CpuBuffer:
        if role not in self.stored:
            self.stored[role] = super().store(make, *arguments, role=role)
        return self.stored[role]


def is_flat(op: VolumeConv) -> bool:
    """Whether each slice of the result comes from the same slice of the input alone."""
    return op.depth == Slide(count=op.depth.count)


def accepts(op: VolumeConv, step: Step, graph: Graph) -> Verdict:
    source, result = (graph.tensors[name].shape for name in (step.inputs[0], step.outputs[0]))
    plane, channels = op.at_tap(0), op.weight.shape[:2]
    if is_flat(op):
        return (plane.is_pointwise or source[1] > MAX_PLANES) and floats(op, step, graph)
    is_transformed = op.window.kernel == (3, 3) and (
        op.window.strides == (1, 1) or min(channels) >= winograd.MIN_STRIDED_CHANNELS
    )
    is_large = max(result[3:]) >= MIN_LINE
    is_direct = op.groups == 1 and source[1] > MAX_PLANES and is_large and not is_transformed
    reads = slices_read(op.depth, source[2])
    fits = source[0] * reads.size <= MOST_LAYERS and bool((reads < source[2]).any(axis=0).all())
    return (plane.is_depthwise or is_direct) and fits and floats(op, step, graph)


def conv_of(op: VolumeConv, step: Step, tensors: Tensors, batch: int) -> CpuConv:
    """The conv of the first tap, on a `batch` of slices."""
    ends = (tensors[name].shape for name in (step.inputs[0], step.outputs[0]))
    slide = arguments.slide(op.window, *(Tensor((1, 1, *each[3:]), FLOAT32) for each in ends))
    return CpuConv(tensors.builder, op.at_tap(0), slide, batch, step)


def lower(op: VolumeConv, step: Step, tensors: Tensors) -> Lowered:
    builder, first = tensors.builder, conv_of(op, step, tensors, 1)
    source, target = tensors.image(step.inputs[0]), tensors.new_image(step.outputs[0])
    slide, (batch, _, depth, *_) = first.slide, tensors[step.inputs[0]].shape
    row_bytes = slide.stride_y * slide.width * source.pitch * FLOAT32.itemsize
    least = max(ceil_div(2 * dense.STRIP_UNIT, slide.out_width), direct.rows_together(first))
    band = min(max(BAND_BYTES // (op.depth.span * row_bytes), least), slide.out_height)
    sums = [builder.image(band * slide.out_width, first.outputs, per_thread=True) for _ in range(2)]
    convs: dict[int, CpuConv] = {}

    def add_layer(tap: int, is_last: bool, read: Image, added: Image, written: Image) -> int:
        if (part := 2 * tap + is_last) not in convs:
            own = op.at_tap(tap)
            if not is_last:
                own = replace(own, bias=np.zeros_like(own.bias), activation=None)
            convs[part] = _TapConv(builder, own, slide, 1, step, part=part)
        conv = replace(convs[part], residual=added)
        if conv.op.is_depthwise:
            return direct.add_depthwise_layer(conv, read, written)
        return dense.add_layer(conv, read, written)[0]

    slices: list[list[int]] = []  # the layers of each, in order
    for image in range(batch):
        for reads in slices_read(op.depth, depth).T:
            taps, added, layers = np.flatnonzero(reads < depth).tolist(), NO_IMAGE, []
            for tap in taps:
                read = _slice(source, image * depth + int(reads[tap]), slide.height * slide.width)
                is_last = tap == taps[-1]
                written = _slice(target, len(slices), first.pixels) if is_last else sums[tap % 2]
                layers.append(add_layer(tap, is_last, read, added, written))
                added = written
            slices.append(layers)
    unit = 1 if first.op.is_depthwise else slide.out_width
    work = [(rows, each) for rows in chunks(0, slide.out_height, band) for each in slices]

    def pieces(share: Range) -> Iterator[Piece]:
        for (top, bottom), layers in work[share[0] : share[1]]:
            yield from ((each, (top * unit, bottom * unit), (0, first.outputs)) for each in layers)

    tasks = builder.task_count(target.pixels * target.channels * op.depth.kernel)
    builder.add_stage(map(pieces, cut(len(work), tasks)))
    return Lowered(op.title, f"{band}-row bands of slices")


def _slice(volume: Image, index: int, pixels: int) -> Image:
    return replace(volume.slice(index * pixels * volume.pitch, volume.channels), pixels=pixels)
