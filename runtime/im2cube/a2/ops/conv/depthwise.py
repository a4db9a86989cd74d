"""Depthwise conv on the Vector cores."""

from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv.problem import input_split, is_channelwise
from im2cube.a2.stages import element_type
from im2cube.a2.target.abi import constant
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.cycles import CycleModel, Numbers, requests
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import DATABLOCK, UB_BYTES
from im2cube.a2.tiling.epilogue import activation_fields, float_passes, scratch_tiles, stays_narrow
from im2cube.a2.tiling.search import best, cross, cuts, searched
from im2cube.a2.tiling.splits import Items, Split, buffer_splits
from im2cube.a2.tiling.windows import Axis, window_axes
from im2cube.common.arrays import FLOAT16, FLOAT32, Array, DType
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered

_REPEAT_BYTES = constant("REPEAT_BYTES")
_REPEAT_FLOATS = constant("REPEAT_FLOATS")
_MAX_STRIDE = 127


@dataclass(frozen=True)
class DepthwiseProblem:
    """The sizes of a depthwise conv, and the activations before and after it."""

    dtype: DType
    batch: int
    planes: int
    y: Axis
    x: Axis
    before: Activation | None
    after: Activation | None

    @property
    def c0(self) -> int:
        return DATABLOCK // self.dtype.itemsize

    @property
    def operand(self) -> DType:
        return FLOAT16 if self.dtype == FLOAT16 else FLOAT32

    @property
    def weight_bytes(self) -> int:
        """The bytes of one plane's biases and weights."""
        return _REPEAT_BYTES + self.y.kernel * self.x.kernel * self.c0 * self.operand.itemsize


def depthwise_problem(
    conv: Conv, before: Activation | None, source: TensorDesc, result: TensorDesc
) -> DepthwiseProblem:
    y, x = window_axes(conv.window, source.nchw[2:], result.nchw[2:])
    return DepthwiseProblem(result.dtype, source.nchw[0], source.c1, y, x, before, conv.activation)


@dataclass(frozen=True)
class DepthwiseTiles:
    """A depthwise conv's tiling, or with arrays for fields, many candidates."""

    rows: Numbers
    columns: Numbers
    planes: Numbers

    def items(self, problem: DepthwiseProblem) -> Items:
        bands = ceil_div(problem.y.out_size, self.rows) * ceil_div(problem.x.out_size, self.columns)
        panels = ceil_div(problem.planes, self.planes)
        return Items(bands, self.rows * self.columns, panels, self.planes)

    def sizes(self, problem: DepthwiseProblem) -> dict[str, Any]:
        """The fields of `DepthwiseTiling` that size UB."""
        y, x = problem.y, problem.x
        band = np.minimum(y.extent(self.rows), y.size) * np.minimum(x.extent(self.columns), x.size)
        pitch = round_up(x.extent(self.columns), x.stride)
        sums = round_up(self.rows * pitch // x.stride, 8)
        in_fp16 = problem.dtype == FLOAT16 and stays_narrow(problem.before, problem.dtype)
        floats = np.maximum(
            band * (0 if in_fp16 else 1 + scratch_tiles(problem.before)),
            sums * (1 + scratch_tiles(problem.after)),
        )
        phase = ceil_div(y.extent(self.rows), y.stride) * pitch
        return {
            "bandPixels": band,
            "framePitch": pitch,
            "phasePixels": phase,
            # A tap's last repeat may run up to seven outputs past the end.
            "framePixels": np.minimum(y.stride, y.extent(self.rows)) * phase + 7 * x.stride,
            "sumPixels": sums,
            "floatCount": self.planes * floats * problem.c0,
        }

    def ub_bytes(self, problem: DepthwiseProblem, buffers: int) -> Numbers:
        sizes = self.sizes(problem)
        queued = (sizes["bandPixels"] + sizes["sumPixels"]) * DATABLOCK + problem.weight_bytes
        frame = sizes["framePixels"] * problem.c0 * problem.operand.itemsize
        return self.planes * (buffers * queued + frame) + 4 * sizes["floatCount"]


def best_depthwise_tiles(
    problem: DepthwiseProblem, chip: Chip, buffers: int, split: Split | None
) -> tuple[DepthwiseTiles, int] | None:
    """The fastest tiling and its estimated cycles. None if not even one window fits UB."""
    if max(problem.y.stride, problem.x.stride) > _MAX_STRIDE:
        return None
    return searched(DepthwiseTiles, _search, problem, chip, buffers, split)


def pack_depthwise(conv: Conv, problem: DepthwiseProblem) -> Array:
    """The kernel's constants: by plane, a repeat of biases, then a datablock for each tap."""
    padding = problem.planes * problem.c0 - conv.groups
    bias = np.pad(conv.bias, (0, padding)).reshape(problem.planes, problem.c0)
    biases = np.tile(bias.astype(np.float32), _REPEAT_FLOATS // problem.c0)
    weight = np.pad(conv.weight.reshape(conv.groups, -1), ((0, padding), (0, 0)))
    taps = weight.reshape(problem.planes, problem.c0, -1).swapaxes(1, 2).reshape(problem.planes, -1)
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        rounded = taps.astype(problem.dtype).astype(problem.operand, order="C")
    return np.hstack([biases.view(np.uint8), rounded.view(np.uint8)])


def _search(problem: DepthwiseProblem, chip: Chip, buffers: int, split: Split | None) -> list[int]:
    height, width = problem.y.out_size, problem.x.out_size
    planes = {*cuts(problem.planes), *(cuts(split.size) if split and split.by == "planes" else ())}
    rows = {*cuts(height), *(cuts(split.size // width) if split and split.by == "pixels" else ())}
    tiles = DepthwiseTiles(*cross(zip(sorted(rows)), zip(cuts(width)), zip(sorted(planes))))
    each_pair = tiles.items(problem).for_each_group(split, problem.batch, chip)
    is_valid = (
        (tiles.ub_bytes(problem, buffers) <= UB_BYTES)
        & (
            tiles.sizes(problem)["sumPixels"] * problem.c0
            <= constant("MAX_REPEATS") * _REPEAT_FLOATS
        )
        & (each_pair > 0)
        & ((tiles.columns == width) | (split is None or split.by != "pixels"))
    )
    cycles = _estimate(chip.model, problem, tiles, ceil_div(each_pair, 2), buffers)
    return best(astuple(tiles), is_valid, cycles)


def _estimate(
    model: CycleModel,
    problem: DepthwiseProblem,
    tiles: DepthwiseTiles,
    count: Numbers,
    buffers: int,
) -> Numbers:
    """Cycles of a core that works through `count` tiles."""
    sizes = tiles.sizes(problem)
    taps = problem.y.kernel * problem.x.kernel
    is_narrow = tiles.columns < problem.x.out_size
    bursts = np.where(is_narrow, problem.y.extent(tiles.rows), 1)
    size, asked = requests(sizes["bandPixels"] * DATABLOCK // bursts, DATABLOCK)
    load = model.transfer(
        tiles.planes * (bursts * size + problem.weight_bytes),
        tiles.planes * bursts * asked,
        model.vector_read_rate,
    )
    size, asked = requests(tiles.columns * DATABLOCK, DATABLOCK)
    store = tiles.planes * model.transfer(
        tiles.rows * size, tiles.rows * asked, model.vector_write_rate
    )
    band_repeats = tiles.planes * sizes["bandPixels"] * problem.c0 / _REPEAT_FLOATS
    sum_repeats = tiles.planes * sizes["sumPixels"] * problem.c0 / _REPEAT_FLOATS
    before, after = float_passes(problem.before), float_passes(problem.after)
    width = 1 if stays_narrow(problem.before, problem.dtype) and problem.dtype == FLOAT16 else 3
    compute = (
        np.maximum(
            model.vector("MulAddDst", sum_repeats, 4), model.estimated(30 + 20 * tiles.planes)
        )
        * taps
        + band_repeats * (2 + width * before / 2)
        + sum_repeats * (2 + 1.5 * after)
        + (taps + 4 + before + after) * model.vector_latency
    )
    whole = load + compute + store + 2 * model.latency()
    return whole + (count - 1) * np.maximum(np.maximum(load, compute), whole / buffers**2)


def offer_depthwise(
    context: OfferContext, index: int, step: Step, handed_over: Step | None = None
) -> list[Offer]:
    """A step's offers on the Vector cores, if any.

    `handed_over` is the activation of the step before, which the kernel then applies as it reads.
    """
    conv, options = step.op, context.options
    if not isinstance(conv, Conv) or not is_channelwise(conv) or options.depthwise == "cube":
        return []
    if step.is_quantized:  # the Vector cores have no 8-bit arithmetic
        return []
    rest: list[Step] = []
    if len(step.inputs) > 1:  # the kernel adds no residual
        step, *rest = step.parts
        conv = replace(conv, activation=None)
    before = None
    if handed_over and isinstance(handed_over.op, Activation):
        before = handed_over.op
        step = replace(step, inputs=handed_over.inputs, nodes=handed_over.nodes + step.nodes)
    step = replace(step, op=conv)
    source, result = planar_descs(step, context.graph)
    problem = depthwise_problem(conv, before, source, result)
    offers = []
    for split in context.splits(result):
        if found := best_depthwise_tiles(problem, context.chip, options.buffers, split):
            tiles, cycles = found
            own = Assignment(
                step, partial(lower, conv, step, problem, tiles, split), takes_image_pitch=True
            )
            offer = Offer(
                index,
                (own, *map(Assignment, rest)),
                cycles + len(rest) * context.barrier_cycles,
                reads={step.inputs[0]: input_split(conv, split)},
                writes=None if rest else split,
                takes_activation=before is not None,
            )
            offers.append(offer)
    return offers


def lower(
    conv: Conv,
    step: Step,
    problem: DepthwiseProblem,
    tiles: DepthwiseTiles,
    split: Split | None,
    builder: Builder,
) -> Lowered:
    buffers = builder.options.buffers
    source = builder.read(step.inputs[0], Layout.PLANAR, step.types.input)
    result = builder.write(step.outputs[0], Layout.PLANAR, step.types.output)
    items = tiles.items(problem)
    each_pair = int(items.for_each_group(split, problem.batch, builder.chip))
    cores = 2 * ceil_div(problem.batch * items.bands * items.panels, each_pair)
    builder.launch(
        "depthwise",
        cores,
        buffer_splits((source, input_split(conv, split)), (result, split)),
        input=source,
        weights=builder.constant(pack_depthwise(conv, problem)),
        output=result,
        type=element_type(source, result),
        batch=problem.batch,
        planes=problem.planes,
        inputPitch=source.image_planes,
        outputPitch=result.image_planes,
        y=problem.y.fields(tiles.rows),
        x=problem.x.fields(tiles.columns),
        before=activation_fields(problem.before),
        after=activation_fields(conv.activation),
        tilePlanes=tiles.planes,
        planesOuter=split is None or split.by == "planes",
        pairTiles=each_pair,
        buffers=buffers,
        **tiles.sizes(problem),
    )
    band = f"{tiles.rows}×{tiles.columns}"
    return Lowered(
        f"Depthwise {conv.window.title}",
        f"{counted(tiles.planes, 'plane')}, band {band}, {counted(cores, 'core')}",
        {"UB": int(tiles.ub_bytes(problem, buffers))},
    )
