"""Transpose, and DepthToSpace and SpaceToDepth, which are Transposes between Reshapes."""

from dataclasses import dataclass

from im2cube.errors import ModelError
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import image_axes, no_axes
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.rounding import EXACT
from im2cube.model import Emit, NodeContext, indexing


@dataclass(frozen=True)
class Transpose(Operator):
    """A change of the axes' order. One that moves only axes of size 1 is a `Reshape` instead."""

    perm: tuple[int, ...]

    moves_data = True
    permutes = True

    def keeps_items_apart(self, step: Step, graph: Graph) -> bool:
        return self.perm[0] == 0


def _transpose(context: NodeContext) -> Imported:
    perm = indexing.permutation(context)
    moved = [axis for axis in perm if context.shape()[axis] != 1]
    op = Reshape() if moved == sorted(moved) else Transpose(perm)
    return Imported(op, [tuple(context.shape()[axis] for axis in perm)])


def _depth_to_space(context: NodeContext, emit: Emit) -> None:
    (batch, depth, height, width), block = context.shape(), context.attribute("blocksize")
    channels, rest = divmod(depth, block * block)
    if rest:
        raise ModelError(f"blocksize² must divide the {depth} channels; got blocksize {block}")
    match mode := context.attribute("mode", "DCR"):
        case "DCR":
            split, perm = (block, block, channels), (0, 3, 4, 1, 5, 2)
        case "CRD":
            split, perm = (channels, block, block), (0, 1, 4, 2, 5, 3)
        case _:
            raise ModelError(f"mode must be DCR or CRD; got {mode!r}")
    blocks = emit("Reshape", context.node.inputs[0], (batch, *split, height, width))
    moved = emit("Transpose", blocks, perm=perm)
    emit("Reshape", moved, (batch, channels, height * block, width * block))


def _space_to_depth(context: NodeContext, emit: Emit) -> None:
    (batch, channels, height, width), block = context.shape(), context.attribute("blocksize")
    if height % block or width % block:
        raise ModelError(f"blocksize must divide the {height}×{width} pixels; got {block}")
    rows, columns = height // block, width // block
    perm = (0, 3, 5, 1, 2, 4) if context.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = emit("Reshape", context.node.inputs[0], (batch, channels, rows, block, columns, block))
    moved = emit("Transpose", blocks, perm=perm)
    emit("Reshape", moved, (batch, channels * block * block, rows, columns))


ONNX_OPS = (
    OnnxOp("DepthToSpace", image_axes, EXACT, decomposition=_depth_to_space),
    OnnxOp("SpaceToDepth", image_axes, EXACT, decomposition=_space_to_depth),
    OnnxOp("Transpose", no_axes, EXACT, _transpose),
)
