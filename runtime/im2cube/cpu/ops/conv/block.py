"""Expand, depthwise and project as one step, on bands that stay in cache.

Either neighbour of the depthwise conv may be missing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from im2cube.common.integers import ceil_div, round_up
from im2cube.cpu.ops.accepts import floats, integers
from im2cube.cpu.ops.conv import dense, direct
from im2cube.cpu.ops.conv.integer import CpuIntegerConv, is_direct
from im2cube.cpu.ops.conv.problem import TILE_VECTORS, CpuConv
from im2cube.cpu.plan.builder import TASKS_PER_THREAD, chunks, cut
from im2cube.cpu.plan.program import NO_IMAGE, CpuBuffer, Image, Piece, Range, RowAccess
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Graph, Step
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered

BAND_BYTES = 384 * 1024  # of expanded and filtered rows together
STRIP_ROWS = 7  # with fewer, too much is expanded twice where two threads' strips meet
ALIASED_BYTES = 2048  # rows that lie a multiple of this apart share their sets of the L1 cache
SMALL_PLANE = 14 * 14  # pixels; such layers have more weights than activations


@dataclass(frozen=True)
class BlockSchedule:
    """How a block's rows and channels are cut into tasks and bands."""

    strips: int  # ranges of an image's rows, which different threads may take
    band: int  # output rows at a time
    chunk: int  # channels at a time
    by_channel: bool  # each chunk is a task, so the projection has to wait for them all


def _schedule(middle: CpuConv, expand: CpuConv | None) -> BlockSchedule:
    builder, slide, channels = middle.builder, middle.slide, middle.outputs
    threads, batch, panel = builder.threads, middle.batch, TILE_VECTORS * builder.lanes
    wanted = 1 if batch >= TASKS_PER_THREAD * threads else threads // math.gcd(batch, threads)
    # In 8 bits, a row takes less time to expand again than to pass from one core to another.
    least = STRIP_ROWS // 2 if middle.step.is_quantized else STRIP_ROWS
    strips = max(min(wanted, slide.out_height // least), 1)
    rows, by_channel = ceil_div(slide.out_height, strips), strips * batch < threads
    chunk = channels
    if by_channel:
        chunk = max(channels * strips * batch // (TASKS_PER_THREAD * threads * panel), 1) * panel
    row_pixels = slide.out_width + (slide.stride_y * slide.width if expand else 0)
    band = max(BAND_BYTES // (row_pixels * chunk * middle.dtype.itemsize), 1)
    band = round_up(band, direct.rows_together(middle))
    if rows * slide.out_width <= SMALL_PLANE:
        # One band, so that the weights are read once. Its channels go a chunk at a time instead.
        band = rows
        if expand and expand.op.is_pointwise:
            panels = BAND_BYTES // (row_pixels * rows * panel * middle.dtype.itemsize)
            chunk = min(max(panels, 1) * panel, chunk)
    return BlockSchedule(strips, min(band, rows), min(chunk, channels), by_channel)


def _ring(middle: CpuConv, rows: int, channels: int) -> Image:
    """The scratch for a band's expanded rows."""
    width, size = middle.slide.width, middle.dtype.itemsize
    ring = middle.builder.image(rows * width, channels, middle.dtype, per_thread=True)
    if direct.rows_together(middle) == 1 or width * ring.pitch * size % ALIASED_BYTES:
        return ring
    # A tall window would crowd into a few sets of the L1 cache, which costs more than misalignment.
    pitch = ring.channels + 1
    buffer = CpuBuffer(ring.pixels * pitch * size, per_thread=True)
    return replace(ring, buffer=buffer, pitch=pitch)


def lower(op: Block, step: Step, tensors: Tensors) -> Lowered:
    builder, problem = tensors.builder, CpuIntegerConv if step.is_quantized else CpuConv
    convs = [problem.of(cast(Conv, part.op), part, tensors) for part in step.parts]
    expand = None if convs[0].op.is_depthwise else convs[0]
    project = None if convs[-1].op.is_depthwise else convs[-1]
    middle = convs[1 if expand else 0]
    schedule, slide, span = _schedule(middle, expand), middle.slide, middle.op.window.span[0]

    expanding = projecting = None
    if expand:
        rows = min((schedule.band - 1) * slide.stride_y + span, slide.height)
        expanded = _ring(middle, rows, schedule.chunk)
        source = dense.source_of(expand.op, expand.step, tensors)
        expanding, _ = dense.add_layer(expand, source, expanded)
    else:
        source = expanded = tensors.image(step.inputs[0])
    filtered = target = tensors.new_image(step.outputs[0])
    if project:
        pixels = middle.pixels if schedule.by_channel else schedule.band * slide.out_width
        filtered = builder.image(
            pixels, middle.outputs, problem.dtype, per_thread=not schedule.by_channel
        )
    filtering = direct.add_depthwise_layer(middle, expanded, filtered)
    if project and not schedule.by_channel:
        projecting, _ = dense.add_layer(project, filtered, target)

    def pieces(
        image: int, strip: Range, channels: Sequence[Range], resumes: bool = False
    ) -> Iterator[Piece]:
        """The pieces that compute one strip of an image's rows, band by band.

        Rows that two bands share are expanded once: the band buffer is a ring.
        """
        above, out_above, done = image * slide.height, image * slide.out_height, 0
        if resumes and strip[0]:
            done = max(min((strip[0] - 1) * slide.stride_y - slide.top + span, slide.height), 0)
        for begin, end in chunks(*strip, schedule.band):
            first = max(begin * slide.stride_y - slide.top, done)
            done = max(min((end - 1) * slide.stride_y - slide.top + span, slide.height), 0)
            pixels = (above + first) * slide.width, (above + done) * slide.width
            rows = out_above + begin, out_above + end
            for chunk in channels:
                if expanding is not None and first < done:
                    yield expanding, pixels, chunk
                yield filtering, rows, chunk
            if project and projecting is not None:
                pixels = rows[0] * slide.out_width, rows[1] * slide.out_width
                yield projecting, pixels, (0, project.outputs)

    channels = chunks(0, middle.outputs, schedule.chunk)

    def any_rows(rows: Range, resumes: bool) -> Iterator[Piece]:
        height = slide.out_height
        for image in range(rows[0] // height, ceil_div(rows[1], height)):
            strip = max(rows[0] - image * height, 0), min(rows[1] - image * height, height)
            yield from pieces(image, strip, channels, resumes)

    rowwise = None
    # Otherwise, a source's rows are not those of the depthwise conv.
    is_plain = all(conv.residual is NO_IMAGE for conv in convs[:-1]) and (
        not isinstance(source, Image) or not expand or expand.op.is_pointwise
    )
    if is_plain and len(channels) == 1 and not schedule.by_channel:
        reads = [RowAccess.windows(source, slide)] if isinstance(source, Image) else []
        least = max(2 * dense.STRIP_UNIT, direct.rows_together(middle) * slide.out_width)
        rowwise = convs[-1].rowwise(any_rows, reads, target, least)
    tasks = (
        pieces(image, strip, share)
        for share in ([[chunk] for chunk in channels] if schedule.by_channel else [channels])
        for image in range(middle.batch)
        for strip in cut(slide.out_height, schedule.strips)
    )
    builder.add_stage(tasks, rowwise)
    if project and schedule.by_channel:
        dense.add_stage(project, filtered, target)
    title = op.join_titles(*(conv.op.brief_title for conv in convs))
    return Lowered(title, f"{schedule.band}-row bands, {schedule.chunk} channels at a time")


def accepts(op: Block, step: Step, graph: Graph) -> bool:
    if step.is_quantized:
        has_kernel = any(is_direct(cast(Conv, part.op)) for part in step.parts)
        return has_kernel and all(integers(part.op, part, graph) for part in step.parts)
    return all(floats(part.op, part, graph) for part in step.parts)
