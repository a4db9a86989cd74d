"""Finds the nodes that the graph alone shows a 16-bit type to be unsafe for, and says why.

Each rule starts from a few nodes and takes in their neighbours, since a wide result is rounded all
the same unless its reader is wide too. Rules know an operator only by its `OnnxOp`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from im2cube.common.arrays import PRECISION_NAMES, Array, DType
from im2cube.graph import Graph, HostOperator, Role
from im2cube.graph.node_flow import NodeFlow, has_weights, keeps_scale, role
from im2cube.graph.registry import onnx_op
from im2cube.graph.rounding import Format, peak
from im2cube.model import Node, NodeContext

_LARGEST_EPSILON = 1.001e-3
_NO_BOUND = 1e30  # exporters write a missing bound as the largest float
_ARITHMETIC = (Role.ADDS, Role.MULTIPLIES, Role.DIVIDES)


def find_unsafe(graph: Graph, dtype: DType) -> dict[str, str]:
    """The reason why each unsafe node needs fp32, by name. The first rule to take it gives it."""
    flow, narrow, name = NodeFlow(graph), Format.of(dtype), PRECISION_NAMES[dtype]

    def too_large(node: Node) -> bool:
        return any(peak(each) > narrow.largest for each in _values(flow, node))

    def too_small(node: Node) -> bool:
        return any(0 < peak(each) < narrow.smallest for each in _factors(flow, node))

    overflow = f"a constant overflows {name}"
    found = {
        "squares on their way to a sum": _squares(flow),
        "an epsilon, and the division that it guards": _epsilons(flow, narrow),
        overflow: _around(flow, too_large),
        f"a constant vanishes in {name}": _around(flow, too_small),
        "a mean far larger than the spread around it": _around(flow, lambda n: _cancels(flow, n)),
        "arithmetic on values cast from integers": _from_integers(flow),
        "the scaling of a raw input": _input_scaling(flow),
        "decoding after the last conv": _decoding(flow),
    }
    reasons: dict[str, str] = {}
    for reason, nodes in found.items():
        for node in nodes:
            # A model's own 16-bit type is its author's choice, but folded weights are not.
            sizes = (graph.tensors[n].dtype.itemsize for n in node.writes if flow.is_float(n))
            if max(sizes, default=0) > 2 or reason == overflow:
                reasons.setdefault(node.name, reason)
    return reasons


def _packed(flow: NodeFlow, node: Node) -> Iterable[Array]:
    """The constants of a node's step, after folding. They count for its first node."""
    step = flow.step_of[node.name]
    return step.op.rounded_constants() if step.nodes[0] == node.name else ()


def _values(flow: NodeFlow, node: Node) -> Iterable[Array]:
    """The constants that must fit the type. A normalisation's statistics need not."""
    if role(node) is Role.LIMITS:
        return [np.asarray(each) for each in _numbers(flow, node) if abs(each) < _NO_BOUND]
    has_statistics = (op := onnx_op(node)) and op.cancels
    return chain(_packed(flow, node), () if has_statistics else flow.constants(node))


def _factors(flow: NodeFlow, node: Node) -> Iterator[Array]:
    """The constants that must not round to nothing. Among weights, a few always do."""
    yield from _packed(flow, node)
    for value in flow.constants(node):
        if role(node) is Role.MULTIPLIES:
            yield value
        elif role(node) is Role.DIVIDES and value.any():
            yield np.abs(value[value != 0]).min()


def _numbers(flow: NodeFlow, node: Node) -> list[float]:
    """A node's constants of one element, which older opsets give as attributes."""
    inputs = [float(value.item()) for value in flow.constants(node) if value.size == 1]
    return inputs + [value for value in node.attributes.values() if isinstance(value, float)]


def _cancels(flow: NodeFlow, node: Node) -> bool:
    op, context = onnx_op(node), NodeContext(node, flow.graph.tensors, flow.graph.constants)
    return bool(op and op.cancels and context.has_constant_weights and op.cancels(context))


def _around(flow: NodeFlow, is_seed: Callable[[Node], bool]) -> Iterable[Node]:
    """The nodes with a constant of an odd size, and those that its odd values pass through."""
    seeds = list(filter(is_seed, flow.nodes))
    read = [name for node in seeds if not has_weights(node) for name in flow.activations(node)]
    before = flow.sources(read, lambda n: keeps_scale(n) and len({*flow.activations(n)}) == 1)
    return chain(flow.writers(before), flow.onwards(seeds))


def _squares(flow: NodeFlow) -> Iterable[Node]:
    """The nodes that carry squares to a sum, and on to the division by it.

    x² passes 65504 from x = 256, and is subnormal below x = 0.008.
    """
    squared: set[str] = set()
    sums = []
    for node in flow.nodes:
        read = flow.activations(node)
        if _is_square(flow, node):
            squared.update(node.writes)
        elif not squared.isdisjoint(read):
            if _is_sum(flow, node, squared):
                sums.append(node)
            elif keeps_scale(node):
                squared.update(node.writes)
    summed = flow.sources((name for node in sums for name in node.reads), keeps_scale)
    return chain(flow.writers(summed & squared), _until_normalised(flow, sums))


def _is_square(flow: NodeFlow, node: Node) -> bool:
    if role(node) is Role.RAISES:
        return any(exponent >= 2 for exponent in _numbers(flow, node))
    return role(node) is Role.MULTIPLIES and len({*node.reads}) == 1


def _is_sum(flow: NodeFlow, node: Node, squared: set[str]) -> bool:
    if has_weights(node):  # with no weight below 0, a conv is a sum over a window
        return any((weight >= 0).all() for weight in flow.constants(node)[:1])
    if role(node) is Role.ADDS:
        return sum(name in squared for name in node.reads) > 1
    return role(node) is Role.SUMS


def _epsilons(flow: NodeFlow, narrow: Format) -> Iterable[Node]:
    """The nodes from a small number that keeps a divisor from 0 to that division.

    A number that would vanish in the narrow type counts whatever it guards.
    """

    def divides(node: Node) -> bool:
        is_inverse = role(node) is Role.RAISES and min(_numbers(flow, node), default=0) < 0
        return is_inverse or role(node) is Role.DIVIDES

    divisors = (
        name for node in filter(divides, flow.nodes) for name in flow.activations(node)[-1:]
    )
    guarded = flow.sources(divisors, keeps_scale)

    def is_epsilon(node: Node) -> bool:
        limit = narrow.smallest if guarded.isdisjoint(node.writes) else _LARGEST_EPSILON
        offsets = _numbers(flow, node) if role(node) in (Role.ADDS, Role.LIMITS) else ()
        return any(0 < abs(offset) < limit for offset in offsets)

    return _until_normalised(flow, filter(is_epsilon, flow.nodes))


def _until_normalised(flow: NodeFlow, seeds: Iterable[Node]) -> Iterable[Node]:
    """The nodes from a norm to where another tensor is divided by it, or scaled by its inverse."""

    def ends(node: Node, carried: Collection[str]) -> bool:
        read = flow.activations(node)
        if role(node) is Role.DIVIDES:
            return len(read) > 1 and read[-1] in carried
        return role(node) is Role.MULTIPLIES and any(name not in carried for name in read)

    return flow.onwards(seeds, ends)


def _from_integers(flow: NodeFlow) -> Iterable[Node]:
    """The nodes that compute with integers as floats. fp16 counts to 2048, and bf16 to 256."""

    def is_cast(node: Node) -> bool:
        first = node.reads[0] if node.reads else ""
        is_fed = first in flow.graph.tensors and first not in flow.graph.constants
        is_integer = is_fed and flow.graph.tensors[first].dtype.kind in "iu"
        return is_integer and node.op_type != "DequantizeLinear"

    return flow.onwards(filter(is_cast, flow.nodes))


def _input_scaling(flow: NodeFlow) -> Iterable[Node]:
    """The nodes that bring an input into range. Until then, it may have any size."""
    raw = set(flow.graph.inputs)
    scaled: list[str] = []
    for node in flow.nodes:
        read = flow.activations(node)
        if read and raw.issuperset(read) and keeps_scale(node):
            raw.update(node.writes)
            if role(node) is Role.DIVIDES or _applies_constant(flow, node):
                scaled += node.writes
    return flow.writers(flow.sources(scaled, keeps_scale))


def _decoding(flow: NodeFlow) -> Iterable[Node]:
    """The nodes after the last conv that turn its results into coordinates.

    From 512 on, fp16 holds a coordinate only to half a pixel.
    """
    feeding: set[str] = set()  # the tensors that a node with weights still depends on
    for node in reversed(flow.nodes):
        if has_weights(node) or any(n in feeding and flow.is_float(n) for n in node.writes):
            feeding.update(_data_inputs(flow, node))
    computed: set[str] = set()  # and those that depend on one
    seeds = []
    for node in flow.nodes:
        if has_weights(node) or not computed.isdisjoint(node.reads):
            computed.update(node.writes)
            is_folded = flow.step_of[node.name].op.weight_count > 0
            decodes = role(node) in (Role.GROWS, Role.RAISES) or (
                role(node) in _ARITHMETIC and flow.constants(node)
            )
            if decodes and not is_folded and feeding.isdisjoint(node.writes):
                seeds.append(node)
    return flow.onwards(seeds)


def _data_inputs(flow: NodeFlow, node: Node) -> Iterable[str]:
    """A node's inputs, but for a list of boxes that tells a host step where to read an image."""
    ranks = [len(flow.graph.tensors[name].shape) for name in node.reads[:2]]
    crops = isinstance(flow.step_of[node.name].op, HostOperator) and ranks == [4, 2]
    return node.reads[:1] if crops else node.reads


def _applies_constant(flow: NodeFlow, node: Node) -> bool:
    scales = (op := onnx_op(node)) is not None and op.error_bound.scales_weights
    return bool((scales or role(node) in _ARITHMETIC) and flow.constants(node))
