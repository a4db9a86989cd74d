"""Which steps the kernels can run: the `accepts` of the lowerings."""

from im2cube.common.arrays import PRECISION_NAMES
from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.graph.ops.activation import Activation, WithEpilogue
from im2cube.graph.steps import Graph, Operator, Step


def any_type(op: Operator, step: Step, graph: Graph) -> bool:
    """For a kernel that only copies elements."""
    return all(
        len(tensor.shape) <= abi.constant("kMaxRank")
        and tensor.dtype.itemsize in (1, 2, 4, 8)
        and not tensor.dtype.hasobject
        for tensor in (graph.tensors[name] for name in (*step.inputs, *step.outputs))
    )


def floats(op: Operator, step: Step, graph: Graph) -> bool:
    """For a kernel that computes. The kernels must also define the step's activation."""
    activation = op.activation if isinstance(op, WithEpilogue) else op
    if isinstance(activation, Activation) and (
        arguments.activation(activation)["kind"] not in abi.headers().enum("ActivationKind")
    ):
        return False
    dtypes = {graph.tensors[name].dtype for name in (*step.inputs, *step.outputs)}
    return dtypes <= PRECISION_NAMES.keys() and any_type(op, step, graph)
