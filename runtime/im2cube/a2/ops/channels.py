"""Concat, Split, Slice, Pad and shuffle on channels."""

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.picking import pick
from im2cube.a2.target.layouts import Form, Layout, lanes
from im2cube.common.arrays import Array
from im2cube.common.integers import round_up
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.steps import Graph, Step


def has_fixed_size_type(_: GatherChannels, step: Step, graph: Graph) -> bool:
    return not graph.tensors[step.outputs[0]].dtype.hasobject


def lower(op: GatherChannels, step: Step, builder: Builder) -> Lowered:
    forms = [builder.form_of(name) for name in step.inputs]
    is_exact = len({form.dtype for form in forms}) == 1
    dtype = forms[0].dtype if is_exact else step.types.output
    layout, picks = Layout.PLAIN, op.picks
    if builder.cheapest_layout(*step.inputs) is Layout.BLOCKED:
        channels = [form.nchw[1] for form in forms]
        planes = tuple(_planes(each, channels, lanes(dtype)) for each in picks)
        if all(each.size for each in planes):
            layout, picks = Layout.BLOCKED, planes
    sources = [builder.read(name, layout, dtype) for name in step.inputs]
    for name, indices in zip(step.outputs, picks, strict=True):
        form = Form(layout, dtype, builder.graph.tensors[name].nchw)
        builder.bind(name, pick(builder, sources, indices, form.nchw[0], form))
    tiling = "whole planes" if layout is Layout.BLOCKED else "by channel"
    return Lowered("GatherChannels", tiling, exact=is_exact)


def _planes(picks: Array, channels: list[int], c0: int) -> Array:
    """The picks as planes of blocked tensors, or none unless they take whole planes."""
    starts = np.cumsum([0, *(round_up(count, c0) for count in channels)])
    places = np.concatenate(
        [start + np.arange(n) for start, n in zip(starts, channels, strict=False)]
    )
    picked = np.where(picks < 0, -1, places[picks])
    planes: Array = picked[::c0] // c0
    position = np.arange(len(picks))
    whole = np.maximum(planes[position // c0] * c0 + position % c0, -1)
    return planes if np.array_equal(picked, whole) else planes[:0]


LOWERINGS = (Lowering(GatherChannels, lower, has_fixed_size_type),)
