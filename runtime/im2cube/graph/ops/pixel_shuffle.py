"""DepthToSpace and SpaceToDepth: between channels and square blocks of pixels."""

from im2cube.errors import ModelError
from im2cube.graph import OnnxOp
from im2cube.graph.axes import image_axes
from im2cube.graph.rounding import EXACT
from im2cube.model import Emit, NodeContext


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
)
