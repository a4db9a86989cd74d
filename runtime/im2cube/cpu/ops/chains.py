"""Expand, depthwise and project as one step, on bands that stay in cache.

Either neighbour of the depthwise conv may be missing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from im2cube.common.arrays import FLOAT32
from im2cube.cpu.builder import TASKS_PER_THREAD, chunks, cut
from im2cube.cpu.ops.conv import convolution, dense_source
from im2cube.cpu.ops.convolution import TILE_VECTORS, Convolution, is_depthwise, is_pointwise
from im2cube.cpu.program import Piece
from im2cube.cpu.tensors import Tensors
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Step

BAND_BYTES = 384 * 1024  # of expanded and filtered rows together
STRIP_ROWS = 7  # with fewer, too much is expanded twice where two threads' strips meet
SMALL_PLANE = 14 * 14  # pixels; such layers have more weights than activations


@dataclass(frozen=True)
class Schedule:
    strips: int  # ranges of an image's rows, which different threads may take
    band: int  # output rows at a time
    chunk: int  # channels at a time
    by_channel: bool  # each chunk is a task, so the projection has to wait for them all


def _schedule(depthwise: Convolution, expand: Convolution | None) -> Schedule:
    builder, slide, channels = depthwise.builder, depthwise.slide, depthwise.outputs
    threads, batch, panel = builder.threads, depthwise.batch, TILE_VECTORS * builder.lanes
    wanted = 1 if batch >= TASKS_PER_THREAD * threads else threads // math.gcd(batch, threads)
    strips = max(min(wanted, slide.out_height // STRIP_ROWS), 1)
    rows, by_channel = -(-slide.out_height // strips), strips * batch < threads
    chunk = channels
    if by_channel:
        chunk = max(channels * strips * batch // (TASKS_PER_THREAD * threads * panel), 1) * panel
    row_pixels = slide.out_width + (slide.stride_y * slide.width if expand else 0)
    band = max(BAND_BYTES // (row_pixels * chunk * FLOAT32.itemsize), 1)
    if rows * slide.out_width <= SMALL_PLANE:
        # One band, so that the weights are read once. Its channels go a chunk at a time instead.
        band = rows
        if expand and is_pointwise(expand.op):
            panels = BAND_BYTES // (row_pixels * rows * panel * FLOAT32.itemsize)
            chunk = min(max(panels, 1) * panel, chunk)
    return Schedule(strips, min(band, rows), min(chunk, channels), by_channel)


class Chain:
    """The layers of a chain, and the buffers between them."""

    def __init__(self, tensors: Tensors, steps: Sequence[Step], precisions: Sequence[str]) -> None:
        self.builder = builder = tensors.builder
        convs = [
            convolution(tensors, step, step.op, precision)
            for step, precision in zip(steps, precisions, strict=True)
            if isinstance(step.op, Conv)
        ]
        expand = None if is_depthwise(convs[0].op) else convs[0]
        self.project = None if is_depthwise(convs[-1].op) else convs[-1]
        self.depthwise = depthwise = convs[1 if expand else 0]
        self.schedule = schedule = _schedule(depthwise, expand)
        slide, add_layer = depthwise.slide, builder.program.add_layer

        self.expanding = self.projecting = None
        if expand:
            rows = (schedule.band - 1) * slide.stride_y + depthwise.op.window.span[0]
            pixels = min(rows, slide.height) * slide.width
            expanded = builder.image(pixels, schedule.chunk, per_thread=True)
            source = dense_source(tensors, steps[0], expand.op)
            self.expanding = add_layer(expand.dense(source, expanded))
        else:
            expanded = tensors.image(steps[0].inputs[0])
        self.filtered = self.target = tensors.new_image(steps[-1].outputs[0])
        if self.project and not schedule.by_channel:
            pixels = schedule.band * slide.out_width
            self.filtered = builder.image(pixels, depthwise.outputs, per_thread=True)
        elif self.project:
            self.filtered = builder.image(depthwise.pixels, depthwise.outputs)
        self.filtering = add_layer(depthwise.depthwise(expanded, self.filtered))
        if self.project and not schedule.by_channel:
            self.projecting = add_layer(self.project.dense(self.filtered, self.target))

    def add_stages(self) -> str:
        schedule = self.schedule
        channels = chunks(0, self.depthwise.outputs, schedule.chunk)
        self.builder.program.add_stage(
            list(self._pieces(image, strip, share))
            for share in ([[chunk] for chunk in channels] if schedule.by_channel else [channels])
            for image in range(self.depthwise.batch)
            for strip in cut(self.depthwise.slide.out_height, schedule.strips)
        )
        if self.project and schedule.by_channel:
            self.project.add_dense_stage(self.filtered, self.target)
        return f"{schedule.band}-row bands, {schedule.chunk} channels at a time"

    def _pieces(
        self, image: int, strip: tuple[int, int], channels: Sequence[tuple[int, int]]
    ) -> Iterator[Piece]:
        """Rows that two bands share are expanded once: the band buffer is a ring."""
        slide, span = self.depthwise.slide, self.depthwise.op.window.span[0]
        above, out_above, expanded = image * slide.height, image * slide.out_height, 0
        for begin, end in chunks(*strip, self.schedule.band):
            first = max(begin * slide.stride_y - slide.top, expanded)
            expanded = max(min((end - 1) * slide.stride_y - slide.top + span, slide.height), 0)
            pixels = (above + first) * slide.width, (above + expanded) * slide.width
            rows = out_above + begin, out_above + end
            for chunk in channels:
                if self.expanding is not None and first < expanded:
                    yield Piece(self.expanding, *pixels, *chunk)
                yield Piece(self.filtering, *rows, *chunk)
            if self.project and self.projecting is not None:
                pixels = rows[0] * slide.out_width, rows[1] * slide.out_width
                yield Piece(self.projecting, *pixels, 0, self.project.outputs)
