"""Which steps the kernels can run: the `accepts` of the lowerings."""

from collections.abc import Callable

from im2cube.common.arrays import FLOAT32, PRECISION_NAMES, DType
from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.activation import Activation, WithEpilogue
from im2cube.graph.ops.weighted import Weighted
from im2cube.lowering import Refusal, Verdict


def any_type(op: Operator, step: Step, graph: Graph) -> Verdict:
    """Accepts a step whose kernel only copies elements, of 1, 2, 4 or 8 bytes."""
    return fit(step, graph, lambda dtype: dtype.itemsize in (1, 2, 4, 8) and not dtype.hasobject)


def floats(op: Operator, step: Step, graph: Graph) -> Verdict:
    """Accepts a step on floats, if the kernels define its activation."""
    activation = op.activation if isinstance(op, WithEpilogue) else op
    if isinstance(activation, Activation) and not (verdict := has_kernel(activation.kind)):
        return verdict
    return fit(step, graph, lambda dtype: dtype in PRECISION_NAMES)


def has_kernel(kind: str) -> Verdict:
    """Whether the kernels define this kind of activation."""
    own = arguments.activation(Activation(kind))["kind"]
    return own in abi.headers().enum("ActivationKind") or Refusal(f"no kernel for {kind}")


def clips_only(activation: Activation | None) -> Verdict:
    """Accepts an activation that only narrows the range, as a kernel that writes bytes can."""
    kind = arguments.activation(activation)["kind"]
    return kind in ("identity", "clip") or Refusal(f"no int8 kernel for {kind}")


def integers(op: Operator, step: Step, graph: Graph) -> Verdict:
    """Accepts a quantized conv or matrix product. Its last part is the Add of any residual."""
    if isinstance(op, Weighted) and op.dequantizes:
        if step.types.output != FLOAT32:
            return Refusal("no kernel that quantizes after floats")
        return (not op.activation or has_kernel(op.activation.kind)) and any_type(op, step, graph)
    last = step.parts[-1].op if len(step.inputs) > 1 else None
    activation = last.activation if isinstance(last, WithEpilogue) else None
    return clips_only(activation) and any_type(op, step, graph)


def fit(step: Step, graph: Graph, takes: Callable[[DType], bool]) -> Verdict:
    used = [graph.tensors[name] for name in (*step.inputs, *step.outputs)]
    if max(len(tensor.shape) for tensor in used) > (most := abi.constants()["kMaxRank"]):
        return Refusal(f"more than {most} axes")
    return next((Refusal(str(tensor.dtype)) for tensor in used if not takes(tensor.dtype)), True)
