"""A block as its kernel sees it, and whether the kernel can run it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from im2cube.a2.ops.block.scaling import BlockEpilogue, ScaledConvs, scaled
from im2cube.a2.ops.conv.cube import vector_cost
from im2cube.a2.ops.conv.estimate import EpilogueCost
from im2cube.a2.ops.conv.integers import (
    IntegerConv,
    cube_types,
    fixpipe_scales,
    on_cube,
    weight_parts,
)
from im2cube.a2.ops.conv.problem import fits_load3d, input_layout
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL_ROWS
from im2cube.a2.tiling.epilogue import QuantizedSum, Quantizing
from im2cube.a2.tiling.windows import Axis, window_axes
from im2cube.common.arrays import FLOAT32, Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.lowering.requantization import short_multiplier

_MAX_PAD = 255
_PAIR_PITCH = constant("PAIR_PITCH")
_MAX_PLANES = 65535
_MOST_RESTS = constant("MOST_RESTS")


@dataclass(frozen=True)
class BlockProblem:
    """The sizes of a block, which decide its tiles. They mean what they do in `block/tiling.h`."""

    itemsize: int
    batch: int
    input_y: Axis  # the window of the conv that expands, or of one that changes nothing
    input_x: Axis
    input_planes: int  # 0 if no conv expands
    input_channels: int
    y: Axis  # the depthwise conv's
    x: Axis
    planes: int
    columns: int  # 0 if no conv projects
    has_residual: bool
    epilogue_parts: int
    expand_passes: int = 1
    vector: EpilogueCost | None = None  # the Vector cores' work, if the block is mixed
    averages: bool = False
    rests: tuple[int, ...] = (0, 0, 0)  # how many planes of each conv get a second pass

    @property
    def c0(self) -> int:
        return DATABLOCK // self.itemsize

    @property
    def plane_fractals(self) -> int:
        """The width of a plane in fractals, as weights or as sums."""
        return self.c0 // FRACTAL_ROWS

    @property
    def is_quantized(self) -> bool:
        return self.itemsize == 1

    @property
    def is_stem(self) -> bool:
        return self.input_channels < self.c0

    @property
    def expand_depth(self) -> int:
        """The depth of the expanding conv's matrix product, in fractals."""
        depth = self.input_channels * self.input_y.kernel * self.input_x.kernel
        return ceil_div(depth, self.c0) if self.input_planes else 0

    @property
    def taps(self) -> int:
        return self.y.kernel * self.x.kernel

    @property
    def rest_fractals(self) -> list[int]:
        """The weights of each conv's second passes."""
        sizes = self.expand_depth * self.c0, self.taps * self.c0, self.columns
        return [n * size // FRACTAL_ROWS for n, size in zip(self.rests, sizes, strict=True)]

    @property
    def pitch(self) -> int:
        return round_up(self.x.out_size, FRACTAL_ROWS)

    @property
    def can_pair(self) -> bool:
        """Whether one fractal can hold the same row of two images, each of them loaded whole."""
        y = self.y
        is_read = y.extent(y.out_size) >= y.pad_before + y.size
        is_narrow = self.x.out_size <= _PAIR_PITCH
        fits = 2 * max(y.pad_before, y.pad_after) <= _MAX_PAD
        return self.batch % 2 == 0 and is_narrow and is_read and fits and not self.is_stem

    def pad_to(self, pitch: int) -> int:
        """The pad after each row that makes Load3D's rows as long as a pitch."""
        return max(self.x.extent(pitch) - self.x.pad_before - self.x.size, 0)


class Rest(NamedTuple):
    """What int8 cannot hold of a conv's weights, and the inner planes that have any of that."""

    conv: Conv | None = None
    planes: tuple[int, ...] = ()

    @classmethod
    def of(cls, conv: Conv | None, inner_axis: int) -> "Rest":
        if conv is None:
            return cls()
        return cls(conv, tuple(np.unique(conv.weight.nonzero()[inner_axis] // DATABLOCK).tolist()))


@dataclass(frozen=True)
class FusedConvs:
    """A block's sizes, and its convs with the weights that the kernel multiplies by."""

    problem: BlockProblem
    layout: Layout  # of its input
    scaling: ScaledConvs
    expand: Conv | None
    depthwise: Conv
    project: Conv | None
    activation: Activation | None  # the depthwise conv's, if the Vector cores apply it
    rests: tuple[Rest, ...]  # of the three convs


def block_of(step: Step, graph: Graph, averages: bool = False) -> FusedConvs | None:
    """A `Block` step in the kernel's terms, or None if the kernel cannot run it.

    A block that `averages` also finds the mean of each plane of its result.
    """
    *earlier, last = parts = step.parts
    dtype, has_residual = step.types.input, len(last.inputs) > 1
    convs = [part.op for part in parts if isinstance(part.op, Conv)]
    at = next(index for index, conv in enumerate(convs) if conv.is_depthwise)
    expands, projects = at > 0, at < len(earlier)
    if (
        dtype.itemsize > 2  # Fixpipe must narrow what it writes to L1
        or any(cube_types(part) != cube_types(step) for part in parts)
        or any(len(part.inputs) > 1 for part in earlier)
        or (has_residual and not projects)
        or not all(fits_load3d(conv.window) for conv in convs)
    ):
        return None
    scaling = _integers(step, graph) if step.is_quantized else scaled(convs, dtype, has_residual)
    activation, vector = None, None
    # A conv alone gains too little from saturation to risk a watch of its input.
    if averages or not scaling or (scaling.saturates and not earlier):
        activation = convs[-1].activation
        bare = [*convs[:-1], replace(convs[-1], activation=None)]
        scaling = None if projects or step.is_quantized else scaled(bare, dtype, False)
        # The Vector cores undo no scale.
        if not scaling or scaling.saturates:
            return None
        vector = vector_cost(activation, False, dtype, averages)
    shapes = [graph.tensors[part.inputs[0]].nchw for part in parts]
    shapes.append(graph.tensors[last.outputs[0]].nchw)
    layout = input_layout(convs[0], shapes[0], dtype)
    source = TensorDesc(layout, dtype, shapes[0])
    inner, result = (TensorDesc(Layout.PLANAR, dtype, shapes[i]) for i in (at, -1))
    if expands:
        input_y, input_x = window_axes(convs[0].window, shapes[0][2:], shapes[1][2:])
    else:
        input_y, input_x = (Axis(size, size) for size in shapes[0][2:])
    y, x = window_axes(convs[at].window, shapes[at][2:], shapes[at + 1][2:])
    rests = tuple(map(Rest.of, [None, *scaling.rests, None, None, None][at : at + 3], (0, 0, 1)))
    problem = BlockProblem(
        dtype.itemsize,
        shapes[0][0],
        input_y,
        input_x,
        source.c1 if expands else 0,
        source.c1 * source.c0,
        y,
        x,
        inner.c1,
        result.c1 * result.c0 if projects else 0,
        has_residual,
        len(scaling.epilogue.parts),
        scaling.expand_passes,
        vector,
        averages,
        tuple(len(rest.planes) for rest in rests),
    )
    if (
        (expands and layout is not Layout.C04 and not convs[0].is_pointwise)
        # Every band must have some input, or Load3D would skip it.
        or any(max(axis.pad_before, axis.pad_after) >= axis.extent(1) for axis in (input_y, y))
        or problem.pad_to(problem.pitch) > _MAX_PAD
        or max(problem.planes, problem.input_channels) > _MAX_PLANES
        or max(problem.rests) > _MOST_RESTS
    ):
        return None
    expand, depthwise, project = [None, *scaling.convs, None][at : at + 3]
    assert depthwise
    return FusedConvs(problem, layout, scaling, expand, depthwise, project, activation, rests)


def _integers(step: Step, graph: Graph) -> ScaledConvs | None:
    """A quantized block's convs, which need no scaling. None if some weight takes three passes."""
    made = (on_cube(part.op, part, graph) for part in step.parts if isinstance(part.op, Conv))
    *earlier, last = convs = tuple(conv for conv in made if isinstance(conv, IntegerConv))
    parts = [weight_parts(conv) for conv in convs]
    if any(len(each) > 2 for each in parts) or any(conv.epilogue for conv in earlier):
        return None
    assert not isinstance(last.epilogue, Quantizing), "no block has a conv that dequantizes"
    epilogue = as_product(last.epilogue) if last.epilogue else BlockEpilogue()
    rests = tuple(each[1] if each[1:] else None for each in parts)
    return (
        ScaledConvs(tuple(each[0] for each in parts), epilogue, rests=rests) if epilogue else None
    )


_MOST_FACTOR = 127
_MOST_PARTS = 4
# The share of all pairs of inputs that may be off by one: what is sought, and what will do.
_GOOD, _PASSABLE = 0.015, 0.03
_TRIED = 4


def as_product(add: QuantizedSum) -> BlockEpilogue | None:
    """A quantized Add as an Mmad: whole factors for its two inputs, and one scale for their sum.

    None if an Mmad and Fixpipe cannot compute it closely enough.
    """
    zeros = tuple(each.zero_point for each in (*add.terms, add.result))
    if not (add.terms and add.is_free and (found := _whole_factors(add.ratios, zeros))):
        return None
    *factors, multiplier = found
    parts = [
        tuple(np.clip(np.array(factors) - first, 0, _MOST_FACTOR).tolist())
        for first in range(0, int(max(factors)), _MOST_FACTOR)
    ]
    bias = -int(np.dot(factors, zeros[:2]))
    scale = fixpipe_scales(np.array([multiplier], FLOAT32), zeros[2])
    return BlockEpilogue(tuple(parts), add.has_relu, bias, int(scale[0]))


@lru_cache(maxsize=1024)
def _whole_factors(
    ratios: tuple[float, ...], zeros: tuple[int, ...]
) -> tuple[float, float, float] | None:
    """Two factors in as few parts as will do, and the multiplier that makes them the ratios."""
    wanted, values = np.array(ratios), np.arange(-128, 128)
    a, b = values[:, None] - zeros[0], values - zeros[1]

    def results(of_a: float, of_b: float) -> Array:
        return np.asarray(np.clip(np.rint(of_a * a + of_b * b) + zeros[2], -128, 127))

    exact = results(*ratios)
    is_inside = abs(exact + 0.5) < 127
    if not is_inside.any():
        return None
    for parts in range(1, _MOST_PARTS + 1):
        factors = np.rint(np.arange(1, parts * _MOST_FACTOR + 1)[:, None] * wanted / wanted.max())
        multipliers = short_multiplier(
            (factors @ wanted / (factors**2).sum(axis=1)).astype(FLOAT32)
        )
        reached = factors * multipliers[:, None]
        nearest = np.argsort(np.linalg.norm(reached - wanted, axis=1), kind="stable")[:_TRIED]
        errors = [abs(results(*reached[index]) - exact) for index in nearest]
        shares = [error[is_inside].mean() if error.max() <= 1 else 1 for error in errors]
        if min(shares) <= (_GOOD if parts < _MOST_PARTS else _PASSABLE):
            best = nearest[np.argmin(shares)]
            return float(factors[best, 0]), float(factors[best, 1]), float(multipliers[best])
    return None
