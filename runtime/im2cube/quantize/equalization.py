"""Factors that even out the ranges of a tensor's channels, which must share one 8-bit scale.

Each channel is divided by its factor, and the layers that read it multiply their weights by the
same. The division goes into the weights of the layers before, if all that lies between commutes
with it: Relu, a pool, a residual add, or a product with a gate. After HardSwish, SiLU or another
curve it is a Mul of its own, as it is after squeeze-and-excite, whose own Mul it joins.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.common.disjoint_sets import DisjointSets
from im2cube.graph import Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import ConvTranspose
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.resize import Resize
from im2cube.graph.ops.weighted import Weighted
from im2cube.quantize.calibration import Channels, find_channels
from im2cube.quantize.layers import Network, WeightedLayer
from im2cube.validate.twins import Twin

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)  # the powers of the channels' ranges to try as factors
_LOW_SHARES = (1, 4)  # how much a negative end counts for: the channels share a zero point too
# How many times the noise must fall. A Mul costs time, and so must gain more.
_LEAST_GAIN, _LEAST_GAIN_OF_MUL = 1.2, 2.0
_TINY = 1e-30


@dataclass(eq=False)
class _Group:
    """Tensors that must have the same factors."""

    tensors: list[str] = field(default_factory=list)
    readers: list[WeightedLayer] = field(default_factory=list)
    multiplied: list[str] = field(default_factory=list)  # those that a Mul has to divide
    costs_time: bool = False  # whether such a Mul is one more pass over its tensor
    ceilings: dict[str, float] = field(default_factory=dict)  # of those that a Clip writes
    is_fixed: bool = False


@dataclass(frozen=True)
class Equalization:
    """The factors of some tensors of a model."""

    twins: Mapping[str, Twin]
    multiplied: Collection[str]  # the tensors that a Mul divides
    groups: Sequence[Collection[str]]
    ends: Collection[str]  # the tensors that only layers read, other than as a residual

    def __getitem__(self, name: str) -> Twin:
        return self.twins.get(name) or Twin(name)

    def applied_to(self, layer: WeightedLayer) -> Weighted:
        """A layer's operator for the equalized tensors, which is its own if it has none."""
        op = layer.op
        if layer.source in self.twins:
            factors = self.twins[layer.source].factors()
            if isinstance(op, ConvTranspose):
                weight = op.weight * factors.reshape(-1, 1, 1, 1)
            else:
                weight = layer.by_input(op.weight) * factors.reshape(layer.groups, 1, -1, 1)
            op = replace(op, weight=weight.reshape(op.weight.shape))
        if layer.sums in self.twins:
            op = op.scaled(1 / self.twins[layer.sums].factors(), np.zeros_like(op.bias))
        return op

    def of_use_to(self, quantized: Collection[str]) -> "Equalization":
        """The part that bears on these tensors. In float, factors gain nothing.

        A Mul moves up to the quantizers where it can, since there it takes no time of its own.
        """
        wanted, groups, multiplied = set(quantized), [], set[str]()
        for group in self.groups:
            rounded, starts = wanted.intersection(group), set(self.multiplied).intersection(group)
            moves = starts and rounded.issubset(self.ends)
            if rounded:
                groups.append(rounded if moves else group)
                multiplied |= rounded if moves else starts
        twins = {name: self.twins[name] for group in groups for name in group}
        return Equalization(twins, multiplied, groups, self.ends)


def equalize(network: Network, runs: Iterable[Values]) -> Equalization:
    """The factors that pay, given the values of each tensor that may be quantized."""
    free = [group for group in _groups(network) if group.readers and not group.is_fixed]
    names = [name for group in free for name in group.tensors if name in network.range_of]
    channels = find_channels({*names, *network.gated.values()}, runs)
    twins: dict[str, Twin] = {}
    multiplied, groups = set(), []
    for group in free:
        seen = {name: channels[name] for name in group.tensors if name in network.range_of}
        ungated = {name: channels[network.gated[name]] for name in seen if name in network.gated}
        if seen and (best := _best_factors(group, seen, ungated)):
            twins |= {name: Twin(name, best.exponents) for name in group.tensors}
            multiplied.update(group.multiplied)
            groups.append(group.tensors)
    sums = {layer.sums for layer in network.layers}
    passed_on = (
        n for step in network.graph.steps if step.outputs[0] not in sums for n in step.inputs
    )
    return Equalization(twins, multiplied, groups, twins.keys() - set(passed_on))


def _groups(network: Network) -> list[_Group]:
    graph, sets = network.graph, DisjointSets()
    layers = {x.sums: x for x in network.layers if x.op.channel_axis % x.rank == 1}
    results = {layer.result for layer in layers.values()}
    links = [(step, _commuting_inputs(step, network)) for step in graph.steps]
    for step, inputs in links:
        for name in inputs:
            sets.join(name, step.outputs[0])
    groups: defaultdict[str, _Group] = defaultdict(_Group)
    fixed = [*graph.inputs, *graph.outputs, *network.captured]
    for step, inputs in links:
        for name in step.outputs:
            group = groups[sets.leader(name)]
            group.tensors.append(name)
            if name in layers:
                groups[sets.leader(layers[name].source)].readers.append(layers[name])
            elif inputs and isinstance(step.op, Activation) and step.op.kind == "clip":
                group.ceilings[name] = step.op.beta
            elif not inputs and (name in results or name in network.gated):
                group.multiplied.append(name)
                group.costs_time |= name in results
            elif not inputs:
                fixed.append(name)
        if step.outputs[0] not in layers:
            fixed += set(step.inputs) - set(inputs)
    for name in fixed:
        groups[sets.leader(name)].is_fixed = True
    return list(groups.values())


def _commuting_inputs(step: Step, network: Network) -> Sequence[str]:
    """The inputs whose channels, if each is scaled, scale the channels of the result alike."""
    graph = network.graph
    if not step.inputs or any(name in graph.constants for name in step.inputs):
        return ()
    if step.outputs[0] in network.gated:  # so the floats before it need no factors
        return ()
    result, *shapes = (graph.tensors[name].shape for name in (step.outputs[0], *step.inputs))
    if len(result) < 2 or all(shape[:2] != result[:2] for shape in shapes):
        return ()
    match step.op:
        case Activation("relu" | "leaky_relu") | Pool() | GlobalAverage() | Reshape() | Resize():
            return step.inputs
        # The factors keep each channel under the ceiling, where its quantizer saturates anyway.
        case Activation("clip", 0.0) if step.outputs[0] in network.range_of:
            return step.inputs
        case Binary("add" | "sub") if shapes[0] == shapes[1]:
            return step.inputs
        case Binary("mul") if shapes[0] != shapes[1]:  # the smaller is a gate
            return [
                name for name, shape in zip(step.inputs, shapes, strict=True) if shape == result
            ]
    return ()


def _best_factors(
    group: _Group, seen: Mapping[str, Channels], ungated: Mapping[str, Channels]
) -> Twin | None:
    """The factors with the least noise, unless they gain too little."""
    noise = _Noise(group.readers, seen)
    best = min(_candidates(group, seen, ungated), key=lambda twin: noise(twin.factors()))
    gain = _LEAST_GAIN_OF_MUL if group.costs_time else _LEAST_GAIN
    return best if gain * noise(best.factors()) < noise(np.ones_like(best.factors())) else None


def _candidates(
    group: _Group, seen: Mapping[str, Channels], ungated: Mapping[str, Channels]
) -> Iterator[Twin]:
    """Powers of each channel's size, in the tensor where it is largest or least.

    A gate that these inputs keep shut may open for others. So a gated channel's size is taken
    halfway to what it is before its gate, and is never evened out in full.
    """
    least = np.max([seen[name].high / top for name, top in group.ceilings.items()] or 0, axis=0)
    runs = next(iter(seen.values())).runs
    for low_share, join in product(_LOW_SHARES, (np.max, np.min)[: len(seen)]):
        sizes = [
            np.sqrt(each.sizes(low_share) * ungated.get(name, each).sizes(low_share))
            for name, each in seen.items()
        ]
        size = join([each / (each.max() + _TINY) for each in sizes], axis=0)
        # A channel that these inputs hardly stir may be far larger on others.
        size += np.median(size) + runs**-2.0
        for strength in _STRENGTHS[: -1 if ungated else None]:
            factors = np.maximum((size / size.max()) ** strength, least)
            yield Twin.rounding_up("", np.minimum(factors, 1))


class _Noise:
    """An estimate of the noise in a group's readers, over their signal, for any factors.

    Factors that suit the activations widen the range of the weights that read them, so both count.
    """

    def __init__(self, readers: Sequence[WeightedLayer], seen: Mapping[str, Channels]) -> None:
        self._readers = []
        for layer in (each for each in readers if each.source in seen):
            weight = layer.by_input(layer.op.weight).astype(np.float64)
            peaks, gains = np.abs(weight).max(axis=3), (weight**2).sum(axis=(1, 3)).ravel()
            self._readers.append((seen[layer.source], gains, peaks, weight.shape[3]))
        # A tensor that no layer reads counts as if one of unit weights did.
        for name in seen.keys() - {layer.source for layer in readers}:
            ones = np.ones(len(seen[name].high))
            self._readers.append((seen[name], ones, ones.reshape(-1, 1, 1), 0))

    def __call__(self, factors: Array) -> float:
        total = 0.0
        for channels, gains, peaks, taps in self._readers:
            step = ((channels.high / factors).max() - (channels.low / factors).min()) / 255
            by_group = (len(peaks), 1, -1)
            weight_steps = (peaks * factors.reshape(by_group)).max(axis=2) / 127
            spreads = taps * (channels.variance / factors**2).reshape(by_group).sum(axis=2)
            noise = step**2 * (gains @ factors**2) + (weight_steps**2 * spreads).sum()
            total += noise / (gains @ channels.variance + _TINY)
        return total
