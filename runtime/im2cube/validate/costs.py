"""What quantization costs at each layer, against the float model that a quantized one came from."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from im2cube.common.arrays import Values, is_float, is_numeric
from im2cube.errors import ModelError
from im2cube.execution.plan import Plan
from im2cube.graph import Graph, HostOperator
from im2cube.graph.node_flow import has_weights
from im2cube.graph.ops.quantize import Quantize
from im2cube.model import Ancestry, Model
from im2cube.model.feeds import check_feeds
from im2cube.reference import Reference
from im2cube.validate.metrics import decibels, relative_l2
from im2cube.validate.quantized import layers_of
from im2cube.validate.result import QuantizationCost, Validation
from im2cube.validate.twins import LayersAlone, find_twins


def costs_of(plan: Plan, golden: Model, feeds: Values) -> tuple[QuantizationCost, ...]:
    """Each quantized tensor's error. The reference runs both models, so fused layers count too."""
    graph, twins = plan.graph, dict(find_twins(plan.model, golden))
    steps = {
        name: step
        for step in layers_of(graph)
        for name in step.outputs
        if name in twins and (graph.tensors[name].quantization or name in graph.outputs)
    }
    ours = Reference(plan.model).run(feeds, list(steps))
    theirs = Reference(golden).run(check_feeds(golden, feeds), [twins[name].name for name in steps])
    twins = {
        name: twins[name]
        for name in steps
        if is_numeric(exact := theirs[twins[name].name]) and is_float(exact.dtype)
        if exact.shape == ours[name].shape and twins[name].fits(exact)
    }
    alone = LayersAlone(plan.model, twins, graph.tensors)
    own, ancestry, ends = alone.run(feeds, theirs), Ancestry(plan.model.nodes), _ends(graph, twins)
    costs = []
    for name, twin in twins.items():
        exact, node = theirs[twin.name], steps[name].nodes[0]
        if isinstance(steps[name].op, Quantize):  # of a layer that runs in float, perhaps
            before = ancestry.nodes_for(steps[name].inputs, twins)
            node = next((each.name for each in reversed(before) if has_weights(each)), node)
        costs.append(
            QuantizationCost(
                node=node,
                tensor=twin.name,
                snr_db=decibels(relative_l2(alone.real(name, ours[name]), exact)),
                saturated=alone.saturated(name, exact),
                own_snr_db=decibels(relative_l2(own[name], exact)),
                place="input" if twin.name in feeds else "end" if name in ends else "inside",
            )
        )
    if not costs:
        raise ModelError(
            "the golden model must be the one that was quantized, but it shares no tensor's name"
            " and shape with this one"
        )
    return tuple(costs)


def with_costs(result: Validation, costs: Sequence[QuantizationCost]) -> Validation:
    by_node = {cost.node: cost for cost in costs}
    steps = []
    for check in result.steps:
        own = [by_node[node] for node in check.step.nodes if node in by_node]
        snr_db = min((cost.snr_db for cost in own), default=None)
        saturated = max((cost.saturated for cost in own), default=None)
        steps.append(replace(check, snr_db=snr_db, saturated=saturated))
    return replace(result, steps=tuple(steps), costs=tuple(costs))


def _ends(graph: Graph, compared: Collection[str]) -> Collection[str]:
    """The compared tensors by which to judge the whole model: its outputs, where they can be.

    After a choice such as a detector's suppression, results jump, so the last before it stands in.
    """
    chosen: set[str] = set()
    for step in graph.steps:
        tensors = [graph.tensors[name] for name in step.outputs]
        chooses = any(not (is_float(each.dtype) or each.quantization) for each in tensors)
        if (chooses and isinstance(step.op, HostOperator)) or not chosen.isdisjoint(step.inputs):
            chosen.update(step.outputs)
    steady = [name for name in compared if name not in chosen]
    return [name for name in steady if name in graph.outputs] or steady[-1:]
