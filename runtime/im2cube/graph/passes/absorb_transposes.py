"""A pass that keeps in NCHW what lies between two convs, which NHWC exports wrap in Transposes.

A region is a set of NHWC tensors joined by steps that work in either layout. It changes layout
as a whole, and only if Transposes (or reshapes that move nothing) close it on every side. Its
tensors then have `axes`, and the Transposes around it become Reshapes that change nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from im2cube.graph import Operator, Step
from im2cube.graph.editor import Editor
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.transpose import Transpose
from im2cube.graph.passes.fuse_formulas import as_formula
from im2cube.graph.passes.fuse_layers import as_affine
from im2cube.graph.registry import import_node, onnx_op
from im2cube.model import Tensor

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class _Rewrite:
    """What a step becomes when the tensors that it joins are held as NCHW."""

    step: Step
    op: Operator
    inputs: tuple[str, ...]
    joins: tuple[str, ...]


def absorb_transposes(editor: Editor) -> None:
    seeds = [
        name
        for step in editor
        if isinstance(step.op, Transpose) and step.op.perm in (_TO_NHWC, _TO_NCHW)
        for name in (step.outputs if step.op.perm == _TO_NHWC else step.inputs)
    ]
    # Most regions end after a few steps, so only the steps that they reach are looked at.
    options: dict[str, list[_Rewrite]] = {}  # of each step, by its first output

    def rewrites(name: str) -> list[_Rewrite] | None:
        """What the steps around a tensor become, or None if it must stay as it is."""
        if name in editor.requested or not (writer := editor.writer(name)):
            return None
        found = []
        for step in (writer, *editor.readers(name)):
            if step.outputs[0] not in options:
                options[step.outputs[0]] = _rewrites(editor, step)
            if not (own := [each for each in options[step.outputs[0]] if name in each.joins]):
                return None
            found += own
        return found

    seen: set[str] = set()
    regions = [_region(seed, rewrites, seen) for seed in seeds]
    for region in regions:
        _absorb(editor, region)


def _region(
    seed: str, rewrites: Callable[[str], list[_Rewrite] | None], seen: set[str]
) -> dict[str, list[_Rewrite]]:
    """The tensors joined to a seed, each with its rewrites. Empty if any must stay, or was seen."""
    region: dict[str, list[_Rewrite]] = {}
    pending = [seed]
    while pending:
        if (name := pending.pop()) in region:
            continue
        if name in seen or (found := rewrites(name)) is None:
            return {}
        seen.add(name)
        region[name] = found
        pending += (joined for rewrite in found for joined in rewrite.joins)
    return region


def _absorb(editor: Editor, region: dict[str, list[_Rewrite]]) -> None:
    for name, rewrites in region.items():
        tensor = editor.tensors[name]
        shape = tuple(tensor.shape[axis] for axis in _TO_NCHW)
        editor.tensors[name] = replace(tensor, shape=shape, axes=_TO_NHWC)
        for rewrite in rewrites:
            editor.merge([rewrite.step], rewrite.op, rewrite.inputs)


def _rewrites(editor: Editor, step: Step) -> list[_Rewrite]:
    data = tuple(name for name in step.inputs if name not in editor.constants)
    images = tuple(name for name in data + step.outputs if len(editor.tensors[name].shape) == 4)
    if step.op == Transpose(_TO_NHWC):
        return [_Rewrite(step, Reshape(), data, step.outputs)]
    if step.op == Transpose(_TO_NCHW):
        return [_Rewrite(step, Reshape(), data, data)]
    if data and set(data) <= set(images) and (op := _channels_last(editor, step)):
        return [_Rewrite(step, op, data, images)]
    if isinstance(step.op, Reshape):
        same_order = [name for name in images if _has_same_order(editor.tensors[name])]
        return [_Rewrite(step, step.op, data, (name,)) for name in same_order]
    return []


def _has_same_order(tensor: Tensor) -> bool:
    """Whether NHWC and NCHW put its elements in the same order."""
    _, height, width, channels = tensor.shape
    return channels == 1 or height * width == 1


def _channels_last(editor: Editor, step: Step) -> Operator | None:
    if isinstance(step.op, Activation):
        return step.op
    if isinstance(step.op, Binary):
        has_constant = any(name in editor.constants for name in step.inputs)
        return (as_affine(editor, step, 3) or _formula(editor, step)) if has_constant else step.op
    if isinstance(step.op, MatMul):
        return step.op.as_conv()
    if isinstance(step.op, Gather):  # a constant would stay in ONNX's layout
        has_constant = any(name in editor.constants for name in step.inputs)
        return None if has_constant else step.op.transposed(_TO_NCHW)
    node = editor.node(step)
    if not node or not (op := onnx_op(node)) or not op.takes_either_layout:
        return _formula(editor, step)
    context = editor.context(step, node.op_type)
    imported = context and import_node(replace(context, channels_last=True))
    if not imported or not (changed := imported.step(node, step.outputs)):
        return None
    return changed.op


def _formula(editor: Editor, step: Step) -> Formula | None:
    is_image = len(editor.tensors[step.outputs[0]].shape) == 4
    if is_image and isinstance(step.op, Binary | Formula):
        return as_formula(step, editor.tensors, editor.constants)[0].transposed(_TO_NCHW)
    return None
