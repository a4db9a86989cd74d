"""A conv as a matrix product, with im2col written a block of pixels at a time."""

from im2cube.common.arrays import BFLOAT16, FLOAT32
from im2cube.common.integers import round_up
from im2cube.cpu.builder import cut
from im2cube.cpu.ops.conv.problem import TILE_ROWS, ConvProblem
from im2cube.cpu.program import NO_BUFFER, Buffer, Image
from im2cube.cpu.tensors import MAX_PLANES, Tensors
from im2cube.graph.ops.conv import Conv
from im2cube.graph.steps import Step

BLOCK_UNIT = 4 * TILE_ROWS  # pixels; also whole tiles of 4 rows, which AVX2 uses
PLANES_BLOCK = 4 * BLOCK_UNIT  # pixels of a photo, whose im2col rows stay in L1
LEFT_BLOCK_BYTES = 256 * 1024  # of the left matrix, which stays in L2 while the weights are read
TASK_PIXELS, TASK_VECTORS = 196, 9  # a smaller task slows the micro-kernel
MACS_PER_ELEMENT = 16  # multiply-adds that take as long as moving one float


def source_of(op: Conv, step: Step, tensors: Tensors) -> Image | Buffer:
    """A conv's input. A bare buffer has ONNX's layout, which suits a photo's few channels."""
    name = step.inputs[0]
    if op.groups == 1 and op.weight.shape[1] <= MAX_PLANES and not tensors.has_image(name):
        return tensors.plain(name).buffer
    return tensors.image(name)


def add_layer(conv: ConvProblem, source: Image | Buffer, target: Image) -> tuple[int, int]:
    """Returns the layer, and the number of pixels that it multiplies at a time."""
    op, depth, lanes, dtype = conv.op, conv.depth, conv.builder.lanes, conv.step.types.weight
    columns = "in_place" if op.is_pointwise else "from_pixels"
    block = LEFT_BLOCK_BYTES // (depth * FLOAT32.itemsize)
    if isinstance(source, Buffer):
        source, columns, block = Image(source), "from_planes", PLANES_BLOCK
    block = min(max(block // BLOCK_UNIT, 2) * BLOCK_UNIT, conv.pixels)
    unfolded = Buffer((block * depth + lanes) * FLOAT32.itemsize, per_thread=True)
    narrowed = Buffer(block * round_up(depth, 2 * lanes) * BFLOAT16.itemsize, per_thread=True)
    layer = conv.builder.layer(
        "Conv",
        **conv.fields(source, target, op.groups),
        weights=conv.weights(op.weight.transpose(0, 2, 3, 1).reshape(op.groups, -1, depth), dtype),
        group_inputs=op.weight.shape[1],
        group_outputs=conv.group_outputs,
        columns=columns,
        block=block,
        unfolded=NO_BUFFER if columns == "in_place" else unfolded,
        narrowed=narrowed if dtype == BFLOAT16 else NO_BUFFER,
    )
    return layer, block


def add_stage(conv: ConvProblem, source: Image | Buffer, target: Image) -> str:
    builder, (layer, block) = conv.builder, add_layer(conv, source, target)
    # With few pixels, the time goes on reading the weights.
    work = max(conv.pixels // MACS_PER_ELEMENT, 1) * conv.outputs * conv.depth
    tasks = builder.task_count(work + conv.pixels * conv.outputs)
    in_place = isinstance(source, Image) and conv.op.is_pointwise
    pixel_parts, channel_parts = _split(conv, tasks, in_place and conv.step.types.input == FLOAT32)
    builder.program.add_stage(
        [(layer, pixels, channels)]
        for pixels in cut(conv.pixels, pixel_parts, TILE_ROWS)
        for channels in cut(conv.outputs, channel_parts, builder.lanes)
    )
    return f"{block}-pixel blocks, {pixel_parts}×{channel_parts} tasks"


def _split(conv: ConvProblem, tasks: int, left_is_ready: bool) -> tuple[int, int]:
    """Into how many parts to cut the pixels, and the channels.

    Threads divide the larger matrix among them, and each reads all of the smaller.
    """
    threads = min(tasks, conv.builder.threads)
    vectors = conv.outputs // conv.builder.lanes
    if conv.pixels >= conv.outputs:
        return threads * max(min(tasks, conv.pixels // TASK_PIXELS) // threads, 1), 1
    if vectors < 2 * threads:
        channel_parts = max(vectors // 2, 1)
        return threads // channel_parts, channel_parts
    # Otherwise, each part of the channels would unfold or round the left matrix again.
    wanted = min(tasks, vectors // TASK_VECTORS) // threads if left_is_ready else 1
    return 1, threads * max(wanted, 1)
