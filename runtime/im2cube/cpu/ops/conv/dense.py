"""A conv as a matrix product, a strip of pixels at a time."""

from im2cube.common.arrays import BFLOAT16, FLOAT32, Array, DType
from im2cube.common.integers import ceil_div, round_up
from im2cube.cpu.ops.conv.integer import CpuIntegerConv
from im2cube.cpu.ops.conv.problem import MIN_LINE, TILE_ROWS, TILE_VECTORS, CpuConv, pack
from im2cube.cpu.plan.builder import cut
from im2cube.cpu.plan.program import NO_BUFFER, CpuBuffer, Image, Piece, Range, RowAccess, Rowwise
from im2cube.cpu.plan.tensors import MAX_PLANES, Tensors
from im2cube.cpu.target import CACHE_LINE, L2_BYTES, MACS_PER_ELEMENT
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv

STRIP_UNIT = 4 * TILE_ROWS  # pixels; also whole tiles of 4 rows, which AVX2 uses
UNFOLDED_OUTPUTS = 48  # of a group; fewer do not repay writing im2col for a small plane
LEFT_STRIP_BYTES = 256 * 1024  # of the left matrix, which stays in L2 while the weights are read
STREAMED_STRIP_BYTES = 48 * 1024  # of one that is prefetched while the strip before it runs
TASK_PIXELS, TASK_VECTORS = 196, 9  # a smaller task slows the micro-kernel
THREAD_PIXELS = 64  # with so many each, threads keep to their own pixels from layer to layer
PAIRED_DEPTH = 12  # for each vector of outputs; with less, adding up pairs costs more than padding


def source_of(op: Conv, step: Step, tensors: Tensors) -> Image | CpuBuffer:
    """A conv's input. A bare buffer has ONNX's layout, which suits a photo's few channels."""
    name = step.inputs[0]
    if op.groups == 1 and op.weight.shape[1] <= MAX_PLANES and not tensors.has_image(name):
        return (tensors.any_plain(name) if step.is_quantized else tensors.plain(name)).buffer
    return tensors.image(name)


def _columns(conv: CpuConv) -> str:
    """Where the kernel finds the rows of its left matrix, if the source is an image."""
    if conv.phase:
        return "windows_of_pixels"
    if conv.op.is_pointwise:
        return "in_place"
    is_small = max(conv.slide.out_height, conv.slide.out_width) < MIN_LINE
    repays = is_small and conv.group_outputs >= UNFOLDED_OUTPUTS
    return "unfolded" if repays or conv.step.types.weight != FLOAT32 else "windows_of_pixels"


def _halves(conv: CpuConv) -> int:
    """The half vectors of outputs, if multiplying in pairs spares one of padding; or 0."""
    lanes, depth = conv.builder.lanes, conv.depth
    halves = ceil_div(2 * len(conv.op.weight), lanes)
    if conv.op.groups > 1 or depth % 2 or conv.step.types.weight != FLOAT32:
        return 0
    saves = halves % 2 and depth >= PAIRED_DEPTH * ceil_div(halves, 2)
    return halves if saves and conv.slide.out_height * conv.slide.out_width >= 2 * STRIP_UNIT else 0


def _stream_step(conv: CpuConv, source: Image) -> int:
    """How fast to prefetch the source, in bytes a step. 0 leaves the prefetches to the weights."""
    pitch, slide = source.pitch * FLOAT32.itemsize, conv.slide
    weights = conv.outputs * conv.depth * FLOAT32.itemsize
    held = source.pixels * pitch + conv.pixels * conv.outputs * FLOAT32.itemsize
    if source.buffer.per_thread or held < L2_BYTES or weights > min(L2_BYTES * 2 // 3, held // 4):
        return 0
    vectors = conv.outputs // conv.builder.lanes
    is_tall = vectors == 1 or (vectors in (2, 4) and conv.builder.lanes == 16)
    rows = TILE_ROWS * (2 if is_tall else 1)
    steps = conv.depth * ceil_div(vectors, TILE_VECTORS)
    return min(ceil_div(rows * slide.stride_y * slide.stride_x * pitch, steps), CACHE_LINE)


def _packed(weight: Array, groups: int, lanes: int, dtype: DType, in_pairs: bool) -> Array:
    return pack(weight.reshape(groups, -1, weight[0].size), lanes, dtype, in_pairs)


def add_layer(conv: CpuConv, source: Image | CpuBuffer, target: Image) -> tuple[int, int]:
    """Adds a conv's layer. Returns it, and the number of pixels that it multiplies at a time."""
    if isinstance(conv, CpuIntegerConv):
        return conv.dense_layer(source, target)
    op, depth, lanes, dtype = conv.op, conv.depth, conv.builder.lanes, conv.step.types.weight
    slide, inputs = conv.slide, op.weight.shape[1]
    weight, columns, fresh = op.weight.transpose(0, 2, 3, 1), _columns(conv), depth
    if isinstance(source, CpuBuffer):
        source, weight, columns = Image(source, inputs), op.weight, "windows_of_planes"
    if has_windows := columns.startswith("windows"):
        fresh = min(inputs * slide.stride_y * slide.stride_x, depth)  # what each output adds
    stream_step = 0 if columns == "windows_of_planes" else _stream_step(conv, source)
    budget = STREAMED_STRIP_BYTES if stream_step else LEFT_STRIP_BYTES
    strip = max(budget // (fresh * FLOAT32.itemsize * STRIP_UNIT), 2) * STRIP_UNIT
    if has_windows and slide.out_height > 1:
        strip = round_up(max(strip, TASK_PIXELS), slide.out_width)
    strip = min(strip, conv.pixels)
    halves = _halves(conv) if columns == "in_place" else 0
    unfolded = CpuBuffer((strip * depth + lanes) * FLOAT32.itemsize, per_thread=True)
    narrowed = CpuBuffer(strip * round_up(depth, 2 * lanes) * BFLOAT16.itemsize, per_thread=True)
    layer = conv.builder.layer(
        "Conv",
        **conv.fields(source, target, op.groups),
        weights=conv.store(_packed, weight, op.groups, lanes, dtype, halves > 0),
        placement=conv.placement,
        halves=halves,
        group_inputs=inputs,
        group_outputs=conv.group_outputs,
        columns=columns,
        strip=strip,
        stream_step=stream_step,
        unfolded=unfolded if columns == "unfolded" else NO_BUFFER,
        narrowed=narrowed if dtype == BFLOAT16 else NO_BUFFER,
    )
    return layer, strip


def add_stage(conv: CpuConv, source: Image | CpuBuffer, target: Image) -> str:
    builder, (layer, strip) = conv.builder, add_layer(conv, source, target)
    # With few pixels, the time goes on reading the weights.
    work = max(conv.pixels // MACS_PER_ELEMENT, 1) * conv.outputs * conv.depth
    tasks = builder.task_count(work + conv.pixels * conv.outputs)
    is_ready = _columns(conv) != "unfolded" and conv.step.types.input == FLOAT32
    pixel_parts, channel_parts = _split(conv, tasks, is_ready)
    by_row = not conv.op.is_pointwise and conv.slide.out_height >= 2 * pixel_parts
    pieces = (
        [(layer, pixels, channels)]
        for pixels in cut(conv.pixels, pixel_parts, conv.slide.out_width if by_row else TILE_ROWS)
        for channels in cut(conv.outputs, channel_parts, builder.lanes)
    )
    builder.add_stage(pieces, _rowwise(conv, layer, source, target))
    return f"{strip}-pixel strips, {pixel_parts}×{channel_parts} tasks"


def _rowwise(conv: CpuConv, layer: int, source: Image | CpuBuffer, target: Image) -> Rowwise | None:
    slide = conv.slide
    if conv.op.is_pointwise or slide.height == slide.out_height == slide.kernel_height == 1:
        conv = conv.upright()
    width = conv.slide.out_width

    def pieces(rows: Range, _: bool) -> list[Piece]:
        return [(layer, (rows[0] * width, rows[1] * width), (0, conv.outputs))]

    reads = [RowAccess.windows(source, conv.slide)] if isinstance(source, Image) else []
    return conv.rowwise(pieces, reads, target, 2 * STRIP_UNIT)


def _split(conv: CpuConv, tasks: int, left_is_ready: bool) -> tuple[int, int]:
    """Into how many parts to cut the pixels, and the channels.

    Threads divide the larger matrix among them, and each reads all of the smaller.
    """
    threads = min(tasks, conv.builder.threads)
    vectors = conv.outputs // conv.builder.lanes
    if conv.pixels >= min(conv.outputs, THREAD_PIXELS * threads):
        return threads * max(min(tasks, conv.pixels // TASK_PIXELS) // threads, 1), 1
    if vectors < 2 * threads:
        channel_parts = max(vectors // 2, 1)
        return threads // channel_parts, channel_parts
    # Otherwise, each part of the channels would unfold or round the left matrix again.
    wanted = min(tasks, vectors // TASK_VECTORS) // threads if left_is_ready else 1
    return 1, threads * max(wanted, 1)
