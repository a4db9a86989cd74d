"""A step of an A2 plan as a row of a report."""

from dataclasses import replace

from im2cube.a2.builder import Builder, PendingStep
from im2cube.a2.stages import type_code
from im2cube.a2.target.abi import kernels
from im2cube.common.arrays import precision_name
from im2cube.execution.device import PlanStep, Unit


def summarise(pending: PendingStep, builder: Builder) -> PlanStep:
    graph, step = builder.graph, pending.step
    tensors = [*pending.inputs.items(), *pending.outputs.items()]
    moved = sum(
        graph.tensors[name].without_gaps.size * stored.desc.dtype.itemsize
        for name, stored in tensors
    )
    result = tensors[-1][1].desc
    lowered = pending.lowered
    # A fused classifier stores fp32, but its weights are no wider for that.
    working = step.types.output if step and step.parts else result.dtype
    if step:
        moved += step.op.weight_bytes(step)
    else:
        lowered = replace(lowered, operator=f"To {result.layout.value} {type_code(result.dtype)}")
    return PlanStep.of(
        step,
        graph,
        lowered,
        _unit(pending),
        inputs=pending.inputs,
        outputs=pending.outputs,
        precision="exact" if lowered.exact else precision_name(working),
        moved_bytes=moved if pending.stages else 0,
    )


def _unit(pending: PendingStep) -> Unit:
    kinds = {kernels()[stage.kernel].kind for stage in pending.stages}
    if kinds <= {"vector"}:
        return "vector"
    return "cube" if kinds == {"cube"} else "mixed"
