"""What the files in `graph/ops` declare in `ONNX_OPS`, and how a node is imported with that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from im2cube.common.arrays import BOOL, PRECISIONS, DType, Shape
from im2cube.errors import ModelError
from im2cube.graph.axes import ShapeInput, WorkedAxes
from im2cube.graph.rounding import MEASURED, ErrorBound
from im2cube.graph.steps import Operator, Step
from im2cube.model import Emit, Node, NodeContext, Registry, Tensor, Unhandled, blame
from im2cube.model.limits import check_size
from im2cube.model.tensors import plain_tensor


@dataclass(frozen=True)
class Imported:
    """What an importer makes of a node: its step's operator, and its outputs' shapes."""

    op: Operator | None  # None where no operator expresses this form of the node
    shapes: Sequence[Shape]  # of the leading outputs
    operands: Sequence[int] = (0,)  # the node's inputs that the operator reads
    dtype: DType | None = None  # of the outputs, if not the first input's
    reason: str = "this form of it"  # why there is no operator
    reads_bools: bool = False  # the operator takes them as well as floats

    @classmethod
    def on_host(cls, reason: str, shapes: Sequence[Shape]) -> "Imported":
        """The result for a form that no operator expresses, with a reason like `Unhandled`'s."""
        return cls(None, shapes, reason=reason)

    def tensors(self, context: NodeContext) -> dict[str, Tensor]:
        pairs = zip(context.node.outputs, self.shapes, strict=False)
        dtype = context.dtype if self.dtype is None else self.dtype
        return {name: plain_tensor(shape, dtype) for name, shape in pairs if name}

    def step(self, node: Node, outputs: Sequence[str]) -> Step | None:
        """The step that writes these of the node's outputs."""
        if self.op is None:
            return None
        op = self.op.with_outputs([*map(node.outputs.index, outputs)])
        inputs = tuple(map(node.inputs.__getitem__, self.operands))
        return Step(op, inputs, tuple(outputs), (node.name,))


class Role(Enum):
    """What an operator does to values, which tells `find_unsafe` of choices and coordinates."""

    OTHER = auto()
    ARITHMETIC = auto()  # Add, Sub, Mul and Div
    GROWS = auto()  # as a power or exponentially
    JUMPS = auto()  # at some values: Floor, Sign
    CLASSIFIES = auto()  # by what no rounding changes: IsNaN, IsInf
    SAMPLES = auto()  # its first input, at coordinates that the others give
    BOUNDS = auto()  # its result is of order 1 whatever its input: a sigmoid, a normalisation


@dataclass(frozen=True)
class OnnxOp:
    """All that the graph knows of one ONNX operator.

    With neither an importer nor a decomposition, the operator runs on the host.
    """

    op_type: str
    axes: WorkedAxes
    error_bound: ErrorBound = MEASURED
    # Checks a node, and gives its shapes and its step's operator. It may raise `Unhandled`.
    importer: Callable[[NodeContext], Imported] | None = None
    # For forms that the importer leaves: emits simpler nodes, the last of which gives the result.
    decomposition: Callable[[NodeContext, Emit], object] | None = None
    domain: str = ""
    # Inputs after the first are weights or settings: if they are fed, each value gets a plan.
    is_parametric: bool = False
    data_inputs: tuple[int, ...] = (0,)  # those that are data all the same
    # If set, a fed input counts as weights only when it has this rank, and otherwise as data.
    weight_rank: int | None = None
    # The importer heeds `NodeContext.channels_last`.
    takes_either_layout: bool = False
    role: Role = Role.OTHER
    # For a form that is decomposed: an operator on the first input, which a device may run instead.
    whole: Callable[[NodeContext], Operator | None] | None = None
    # Refuses a node as its model is opened, from the types of the initializers and model inputs.
    check_types: Callable[[Node, Mapping[str, DType]], None] | None = None

    # The rest is for the proof that a batch size may change.
    shape_input: ShapeInput | None = None
    # It keeps the elements in their order, and changes only the shape.
    reshapes: bool = False
    # It pairs its inputs' elements by position without broadcasting, so each must hold the batch.
    pairs_by_position: bool = False
    # Emits a Reshape if the node's constants make it one, and otherwise nothing.
    as_reshape: Callable[[NodeContext, Emit], object] | None = None


def host_only(op_types: str, axes: WorkedAxes, role: Role = Role.OTHER) -> tuple[OnnxOp, ...]:
    """Declares operators that no device runs. Their types are separated by spaces."""
    return tuple(OnnxOp(op_type, axes, role=role) for op_type in op_types.split())


def onnx_ops(registry: Registry) -> Mapping[str, OnnxOp]:
    """The registry's ONNX operators, by type."""
    return registry.by_op_type("im2cube.graph.ops", "ONNX_OPS")


def onnx_op(node: Node) -> OnnxOp | None:
    """The declaration of the node's operator. Many that only the host runs have none."""
    op = onnx_ops(node.registry).get(node.op_type)
    return op if op and op.domain == node.domain else None


def import_node(context: NodeContext) -> Imported | None:
    """The node's operator and shapes, or None where no importer covers the node."""
    try:
        return import_or_raise(context)
    except Unhandled:
        return None


def import_or_raise(context: NodeContext) -> Imported:
    """The node's operator and shapes. Where no importer covers it, `Unhandled` says why."""
    node = context.node
    if not (op := onnx_op(node)) or op.importer is None:
        raise Unhandled("no kernel")
    with blame(node), np.errstate(all="ignore"):
        if not context.has(0) or not node.writes:
            raise ModelError("it has no input or no output")
        imported = op.importer(context)
        for shape in imported.shapes:
            check_size("the output", shape, context.dtype)
    reason = _why_no_device(context, imported)
    return replace(imported, op=None, reason=reason) if reason else imported


def _why_no_device(context: NodeContext, imported: Imported) -> str:
    if (op := imported.op) is None:
        return imported.reason
    if not op.reads_constants and any(map(context.is_constant, imported.operands)):
        return "a constant operand"
    dtype = context.tensors[context.node.inputs[min(imported.operands, default=0)]].dtype
    if dtype.hasobject:
        return "strings"
    takes_type = op.moves_data or op.reads_integers or dtype in PRECISIONS.values()
    return "" if takes_type or (dtype == BOOL and imported.reads_bools) else str(dtype)
