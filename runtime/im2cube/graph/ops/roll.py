"""Roll, of the domain im2cube: a cyclic shift along any axes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.errors import InputError
from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.axes import all_axes, data_axes
from im2cube.graph.rounding import EXACT
from im2cube.model import DOMAIN, NodeContext
from im2cube.model.arguments import check_own_node, integers

TYPES = ("float16", "float32", "bfloat16", "bool", "int8", "uint8", "int32", "uint32", "int64")
MAX_ROLL_RANK = 8


@dataclass(frozen=True)
class Roll(Operator):
    """A cyclic shift by [0, size) on each axis of `shape`, which is the input's or a flat view."""

    shape: tuple[int, ...]
    shifts: tuple[int, ...]

    moves_data = True
    permutes = True


@dataclass(frozen=True)
class FedRoll(Operator):
    """A `Roll` whose second input has a shift for each of `axes`, which are in ascending order."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    moves_data = True

    @property
    def title(self) -> str:
        return "Roll"


def normal_roll(shape: Shape, arguments: Mapping[str, Any]) -> Roll:
    rank = len(shape)
    if rank > MAX_ROLL_RANK:
        raise InputError(f"Roll takes a rank from 0 to {MAX_ROLL_RANK}; got {rank}")
    shifts = integers("shifts", arguments.get("shifts"))
    dims = integers("dims", arguments.get("dims", ()))
    if not dims:
        if len(shifts) != 1:
            raise InputError(f"shifts must be 1 value when there are no dims; got {shifts}")
        shape, dims = (int(np.prod(shape)),), (0,)
    elif rank == 0:
        raise InputError(f"dims must be empty for a 0-D input; got {dims}")
    elif len(shifts) != len(dims):
        raise InputError(f"shifts and dims must have the same length; got {shifts} and {dims}")
    elif not all(-rank <= dim < rank for dim in dims):
        raise InputError(f"dims must be from {-rank} to {rank - 1}; got {dims}")
    totals = [0] * len(shape)
    for shift, dim in zip(shifts, dims, strict=True):
        totals[dim] = (totals[dim] + shift) % max(shape[dim], 1)
    return Roll(shape, tuple(totals))


def _roll(context: NodeContext) -> Imported:
    shape, attributes = context.shape(), context.node.attributes
    if len(context.node.reads) != 2:
        check_own_node(context, TYPES, "shifts", "dims")
        return Imported(normal_roll(shape, attributes), [shape])
    check_own_node(context, TYPES, "dims", inputs=2)
    given = context.tensors[context.node.inputs[1]]
    if len(given.shape) != 1 or given.dtype != np.int64:
        raise InputError(f"shifts must be a list of int64; got {given.dtype} {list(given.shape)}")
    shifts = context.setting("shifts", 1) if context.is_constant(1) else [0] * given.size
    roll = normal_roll(shape, {**attributes, "shifts": shifts})
    if context.is_constant(1):
        return Imported(roll, [shape])
    axes = [*map(context.axis, attributes.get("dims", ()))] or [0]
    if axes != sorted({*axes}):
        return Imported.on_host("fed shifts, with dims that are not in ascending order", [shape])
    return Imported(FedRoll(roll.shape, tuple(axes)), [shape], (0, 1))


def _rolled_axes(context: NodeContext) -> Iterable[int]:
    """The axes in `dims`. With none given, the tensor is rolled as if it were flat."""
    return [*map(context.axis, context.node.attributes.get("dims", ()))] or all_axes(context, 0)


ONNX_OPS = (OnnxOp("Roll", data_axes(_rolled_axes), EXACT, _roll, domain=DOMAIN),)
