"""One conv on its way to a layer: its weights, its kernel, and its share of the threads."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import BFLOAT16, FLOAT32, Array, DType
from im2cube.common.integers import round_up
from im2cube.cpu import layers
from im2cube.cpu.builder import Builder, cut
from im2cube.cpu.layers import NO_IMAGE, Buffer, Columns, Image
from im2cube.cpu.ops import arguments
from im2cube.cpu.program import Piece
from im2cube.graph.ops.conv import Conv

TILE_VECTORS = 3  # the width of the micro-kernel's widest tile
TILE_ROWS = 7  # the height of its tallest
BLOCK_UNIT = 4 * TILE_ROWS  # pixels; also whole tiles of 4 rows, which AVX2 uses
PLANES_BLOCK = 4 * BLOCK_UNIT  # pixels of a photo, whose im2col rows stay in L1
LEFT_BLOCK_BYTES = 256 * 1024  # of the left matrix, which stays in L2 while weights pass by
TASK_PIXELS, TASK_VECTORS = 196, 9  # a smaller task slows the micro-kernel
MACS_PER_ELEMENT = 16  # multiply-adds that take as long as moving one float


def is_depthwise(op: Conv) -> bool:
    return op.groups > 1 and op.weight.shape[:2] == (op.groups, 1)


def is_pointwise(op: Conv) -> bool:
    window = op.window
    return window.kernel == window.strides == (1, 1) and not any(window.pads)


def pack(matrices: Array, lanes: int, dtype: DType = FLOAT32) -> Array:
    """[group, output, depth] as [group, vector of outputs, depth, lane], padded with zeros.

    In bfloat16, a lane holds two neighbours along the depth.
    """
    groups, outputs, depth = matrices.shape
    pair = 2 if dtype == BFLOAT16 else 1
    matrices = matrices.astype(dtype, copy=False)
    if outputs % lanes or depth % pair:
        matrices = np.pad(matrices, [(0, 0), (0, -outputs % lanes), (0, -depth % pair)])
    return matrices.reshape(groups, -1, lanes, -(-depth // pair), pair).swapaxes(2, 3)


@dataclass(frozen=True)
class Convolution:
    builder: Builder
    op: Conv
    slide: layers.Slide
    batch: int
    nodes: tuple[str, ...]
    precision: str = "fp32"
    residual: Image = NO_IMAGE

    @property
    def group_outputs(self) -> int:
        """Padded to whole vectors."""
        return self.builder.padded(len(self.op.weight) // self.op.groups)

    @property
    def outputs(self) -> int:
        """The columns of this conv's pieces."""
        if is_depthwise(self.op):
            return self.builder.padded(self.op.groups)
        return self.op.groups * self.group_outputs

    @property
    def pixels(self) -> int:
        return self.batch * self.slide.out_height * self.slide.out_width

    @property
    def depth(self) -> int:
        return int(self.op.weight[0].size)

    def finish(self, groups: int = 1) -> layers.Finish:
        packed = pack(self.op.bias.reshape(groups, -1, 1), self.builder.lanes)
        bias = self.builder.weights((self.nodes, "bias"), packed)
        return layers.Finish(bias, self.residual, arguments.activation(self.op.activation))

    def weights(self, matrices: Array, dtype: DType = FLOAT32) -> Buffer:
        return self.builder.weights(self.nodes, pack(matrices, self.builder.lanes, dtype))

    def depthwise(self, source: Image, target: Image) -> layers.Depthwise:
        weights = self.weights(self.op.weight.reshape(1, self.op.groups, self.depth))
        return layers.Depthwise(source, target, self.slide, self.finish(), weights)

    def dense(self, source: Image | Buffer, target: Image) -> layers.Conv:
        """A source that is a bare buffer has ONNX's layout."""
        op, depth, lanes = self.op, self.depth, self.builder.lanes
        columns = Columns.in_place if is_pointwise(op) else Columns.from_pixels
        block = LEFT_BLOCK_BYTES // (depth * FLOAT32.itemsize)
        if isinstance(source, Buffer):
            source, columns = NO_IMAGE._replace(buffer=source), Columns.from_planes
            block = PLANES_BLOCK
        block = min(max(block // BLOCK_UNIT, 2) * BLOCK_UNIT, self.pixels)
        bfloat = self.precision == "bf16"
        matrices = op.weight.transpose(0, 2, 3, 1).reshape(op.groups, -1, depth)
        gathered = Buffer((block * depth + lanes) * FLOAT32.itemsize, per_thread=True)
        narrowed = Buffer(block * round_up(depth, 2 * lanes) * BFLOAT16.itemsize, per_thread=True)
        return layers.Conv(
            source,
            target,
            self.slide,
            self.finish(op.groups),
            self.weights(matrices, BFLOAT16 if bfloat else FLOAT32),
            op.weight.shape[1],
            self.group_outputs,
            columns,
            block,
            None if columns == Columns.in_place else gathered,
            narrowed if bfloat else None,
        )

    def add_dense_stage(self, source: Image | Buffer, target: Image) -> str:
        builder, layer = self.builder, self.dense(source, target)
        number = builder.program.add_layer(layer)
        # With few pixels, the time goes on reading the weights.
        work = max(self.pixels // MACS_PER_ELEMENT, 1) * self.outputs * self.depth
        tasks = builder.task_count(work + self.pixels * self.outputs)
        pixel_parts, channel_parts = self._split(tasks, bool(layer.gathered or layer.narrowed))
        builder.program.add_stage(
            [Piece(number, *pixels, *channels)]
            for pixels in cut(self.pixels, pixel_parts, TILE_ROWS)
            for channels in cut(self.outputs, channel_parts, builder.lanes)
        )
        return f"{layer.block}-pixel blocks, {pixel_parts}×{channel_parts} tasks"

    def _split(self, tasks: int, prepares_left: bool) -> tuple[int, int]:
        """Parts of the pixels, and of the channels.

        Threads divide the larger matrix among them, and each reads all of the smaller.
        """
        threads = min(tasks, self.builder.threads)
        vectors = self.outputs // self.builder.lanes
        if self.pixels >= self.outputs:
            return threads * max(min(tasks, self.pixels // TASK_PIXELS) // threads, 1), 1
        if vectors < 2 * threads:
            channel_parts = max(vectors // 2, 1)
            return threads // channel_parts, channel_parts
        # Each part of the channels would gather or round the left matrix again.
        wanted = 1 if prepares_left else min(tasks, vectors // TASK_VECTORS) // threads
        return 1, threads * max(wanted, 1)
