"""GridSample and DeformConv's columns: formulas fill the tables, and a kernel gathers by them."""

import math

from im2cube.a2.builder import Builder
from im2cube.a2.ops.formula.launcher import Launcher
from im2cube.a2.ops.transpose import transposed
from im2cube.a2.stages import Stored, element_type
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import KIB, UB_BYTES
from im2cube.a2.tiling.streaming import even_tile
from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import ceil_div
from im2cube.graph import Graph, Step
from im2cube.graph.ops.sample import Arrangement, Sample
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.lowering.formulas import launch_passes
from im2cube.lowering.sampling import table_passes, table_shape

_LONGEST_CHUNK = 20_480  # floats: UB then has over half of its room left for the tables
# Every output is gathered from every chunk, so beyond this many the host is quicker.
_MOST_CHUNKS = 32
_TILE_UNIT = 16  # outputs that fill a datablock in any type


def accepts(op: Sample, step: Step, graph: Graph) -> Verdict:
    most = _MOST_CHUNKS * _LONGEST_CHUNK
    fits = math.prod(graph.tensors[step.inputs[0]].shape[2:]) <= most
    return fits or Refusal(f"an image of more than {most:,} pixels")


def lower(op: Sample, step: Step, builder: Builder) -> Lowered:
    places, weights = _tables(op, step, builder)
    source = builder.read(step.inputs[0], Layout.PLAIN, FLOAT32)
    result = builder.write(step.outputs[0], Layout.PLAIN, step.types.output)
    (batch, channels), taps = source.desc.nchw[:2], op.taps
    planes, size, count = batch * channels, source.desc.pixels, result.desc.pixels
    chunk = even_tile(size, _LONGEST_CHUNK, 8)
    # Each output has two tables and a result in the queues, and offsets, values and a sum beside.
    floats = (builder.options.buffers + 1) * (2 * taps + 1)
    room = ((UB_BYTES - KIB) // FLOAT32.itemsize - chunk) // floats
    share = ceil_div(count, ceil_div(builder.chip.vector_cores, planes))
    tile = even_tile(count, min(room, share), _TILE_UNIT)
    builder.launch_tiles(
        "sample",
        planes * ceil_div(count, tile),
        input=source,
        places=places,
        weights=weights,
        output=result,
        type=element_type(result),
        planes=planes,
        channels=channels // op.groups,
        inSize=size,
        outSize=count,
        taps=taps,
        chunk=chunk,
        tile=tile,
    )
    return Lowered(op.title, f"{tile} pixels a tile, from {chunk} at a time")


def _tables(op: Sample, step: Step, builder: Builder) -> list[Stored]:
    pairs = zip(step.inputs[1:], op.arrangements, strict=True)
    rows = [row for name, arrangement in pairs for row in _rows(builder, name, arrangement)]
    launcher = Launcher(builder, None)
    shape = table_shape(op, builder.graph.tensors[step.outputs[0]].shape)
    tables = [launcher.scratch(shape) for _ in range(2)]

    def constant(value: Array) -> Stored:
        return builder.pack(value, _floats(value.size))

    for work in table_passes(op, shape, rows, tables, constant):
        launch_passes(launcher, work)
    return tables


def _rows(builder: Builder, name: str, arrangement: Arrangement) -> list[Stored]:
    source = builder.read(name, Layout.PLAIN, FLOAT32)
    whole, _ = transposed(builder, source, arrangement.shape, arrangement.perm)
    row = _floats(source.desc.size // arrangement.rows)
    return [
        Stored(whole.buffer, row, whole.offset + at * row.nbytes) for at in range(arrangement.rows)
    ]


def _floats(count: int) -> TensorDesc:
    return TensorDesc(Layout.PLAIN, FLOAT32, (1, 1, 1, count))


LOWERINGS = (Lowering(Sample, lower, accepts),)
