"""A step of an A2 plan as a row for people."""

from im2cube.a2.builder import Builder, DraftStep
from im2cube.a2.target.abi import kernels
from im2cube.common.arrays import PRECISIONS
from im2cube.execution.device import PlanStep, Unit
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.graph.ops.matmul import MatMul

_PRECISION_NAMES = {dtype: name for name, dtype in PRECISIONS.items()}


def summarise(draft: DraftStep, builder: Builder) -> PlanStep:
    graph, step = builder.graph, draft.step
    tensors = [*draft.inputs.items(), *draft.outputs.items()]
    moved = sum(graph.tensors[name].size * stored.form.dtype.itemsize for name, stored in tensors)
    result = tensors[-1][1].form
    if step and isinstance(step.op, Conv | ConvTranspose | MatMul):
        moved += step.op.weight.size * result.dtype.itemsize
    operator = draft.lowered.operator
    if step is None:
        operator = f"To {result.layout.value} {_PRECISION_NAMES[result.dtype]}"
    return PlanStep(
        nodes=step.nodes if step else (),
        operator=operator,
        unit=_unit(draft),
        inputs=tuple(draft.inputs),
        outputs=tuple(draft.outputs),
        precision="exact" if draft.lowered.exact else _PRECISION_NAMES[result.dtype],
        macs=graph.macs(step) if step else 0,
        bytes=moved if draft.stages else 0,
        tiling=draft.lowered.tiling,
        buffers=draft.lowered.buffers,
    )


def _unit(draft: DraftStep) -> Unit:
    kinds = {kernels()[stage.kernel].kind for stage in draft.stages}
    if kinds <= {"vector"}:
        return "vector"
    return "cube" if kinds == {"cube"} else "mixed"
