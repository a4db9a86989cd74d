"""What quantization costs at each layer, against the float model that a quantized one came from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from im2cube.common.arrays import Values, is_float, is_numeric
from im2cube.errors import ModelError
from im2cube.execution.plan import Plan
from im2cube.model import Model
from im2cube.model.feeds import check_feeds
from im2cube.reference import Reference
from im2cube.validate.metrics import decibels, relative_l2
from im2cube.validate.quantized import layers_of, real
from im2cube.validate.result import QuantizationCost, Validation


def costs_of(plan: Plan, golden: Model, feeds: Values) -> tuple[QuantizationCost, ...]:
    """Each quantized tensor's error. The reference runs both models, so fused layers count too."""
    graph, twins = plan.graph, dict(_twins(plan.model, golden))
    nodes = {
        name: step.nodes[0]
        for step in layers_of(graph)
        for name in step.outputs
        if name in twins and (graph.tensors[name].quantization or name in graph.outputs)
    }
    ours = real(Reference(plan.model).run(feeds, list(nodes)), graph)
    theirs = Reference(golden).run(check_feeds(golden, feeds), [twins[name] for name in nodes])
    costs = []
    for name, node in nodes.items():
        exact, tensor = theirs[twins[name]], graph.tensors[name]
        if is_numeric(exact) and is_float(exact.dtype) and exact.shape == ours[name].shape:
            kind = tensor.quantization
            saturated = kind.share_outside(exact, tensor.dtype) if kind else 0.0
            costs.append(
                QuantizationCost(
                    node, twins[name], decibels(relative_l2(ours[name], exact)), saturated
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


def _twins(model: Model, golden: Model) -> Iterator[tuple[str, str]]:
    """Each tensor that the float model has too, with its name there.

    A tool gives that name to the dequantized tensor, to the integers with an ending, or to the
    quantizer's input. The last comes last: it may be from before a Relu that saturation stands for.
    """
    theirs = {name for node in golden.nodes for name in node.writes}
    theirs.update(value.name for value in golden.inputs)
    dequantized: defaultdict[str, list[str]] = defaultdict(list)
    for node in model.nodes:
        if node.op_type == "DequantizeLinear":
            dequantized[node.inputs[0]] += node.writes
    for node in model.nodes:
        for name in node.writes:
            names = [*dequantized[name], name.removesuffix("_quantized")]
            names += node.inputs[:1] if node.op_type == "QuantizeLinear" else ()
            if twin := next(filter(theirs.__contains__, names), None):
                yield name, twin
