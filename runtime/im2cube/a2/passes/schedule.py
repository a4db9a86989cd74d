"""Picks among the lowerings' offers: which steps are fused, on which unit, under which split.

The choices of neighbours interact, through barriers and handed-over activations, and all of them
through the code that they leave in the cores' caches. So the whole run of steps is solved at once,
as a shortest path over estimated cycles.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from im2cube.a2.offers import Assignment, Code, Offer, OfferContext, Offers

# A Cube core's instructions before a conv's first load. A barrier or Vector work would hide them.
_SET_UP = 1000


@dataclass(frozen=True)
class _Path:
    """Offers that cover the graph's first steps, as a list that is linked from the last."""

    cycles: float
    last: Offer
    earlier: "_Path | None"
    cached: Mapping[Code, int] = field(default_factory=dict)  # by so many groups, from the first

    def extended(self, offer: Offer, context: OfferContext) -> "_Path":
        if (split := self.last.writes) and split.by in offer.keeps:
            reads = dict.fromkeys(offer.assignments[0].step.inputs, split)
            if _stays_in_groups(self.last, replace(offer, reads=reads)):
                offer = replace(offer, writes=split, ends_on_cube=self.last.ends_on_cube)
        waits = offer.launches and not _stays_in_groups(self.last, offer)
        waiting = max(context.barrier_cycles - offer.prefetch, 0) if waits else 0
        # No estimate has a stage's set-up, or the time that its slowest core ends after the rest.
        start = offer.launches * context.small_step_cycles
        if not waits and offer.groups and self.last.ends_on_cube:
            start += context.chip.model.estimated(_SET_UP)
        cycles = self.cycles_with(offer.groups, context) + start + offer.cycles + waiting
        wider = {code: max(n, self.cached.get(code, 0)) for code, n in offer.groups.items()}
        return _Path(cycles, offer, self, {**self.cached, **wider})

    def cycles_with(self, groups: Mapping[Code, int], context: OfferContext) -> float:
        """Its cycles, and those to fetch some code on so many groups. One cold core delays all."""
        cold = sum(code.instructions for code, n in groups.items() if n > self.cached.get(code, 0))
        return self.cycles + cold * context.chip.model.first_run_operation


def schedule(context: OfferContext, sources: Iterable[Offers]) -> list[Assignment]:
    """The steps to lower, in order, each with the way to lower it."""
    steps = context.graph.steps
    # The best paths that end in each offer, by the number of the graph's steps that it covers.
    paths: defaultdict[int, list[_Path]] = defaultdict(list, {0: [_Path(0, Offer(0, ()), None)]})
    for offer in _in_order(context, sources):
        ways = [
            path.extended(offer, context)
            for path in paths[offer.first]
            if path.last.leaves_activation == offer.takes_activation
        ]
        for split in dict.fromkeys(way.last.writes for way in ways):  # a view may have several
            alike = [way for way in ways if way.last.writes == split]
            paths[offer.first + offer.span] += _worth_keeping(alike, context)

    chosen: list[Assignment] = []
    last: _Path | None = min(paths[len(steps)], key=lambda path: path.cycles)
    while last:
        chosen += reversed(last.last.assignments)
        last = last.earlier
    return chosen[::-1]


def _worth_keeping(paths: list[_Path], context: OfferContext) -> list[_Path]:
    """The fastest path, and those that are slower by less than their cached code may save."""
    kept: list[_Path] = []
    for path in sorted(paths, key=lambda path: path.cycles):
        if all(path.cycles < faster.cycles_with(path.cached, context) for faster in kept):
            kept.append(path)
    return kept


def _in_order(context: OfferContext, sources: Iterable[Offers]) -> list[Offer]:
    """All offers by their first step, with a plain one for each step that has none of its own."""
    offers = [offer for source in sources for offer in source(context)]
    covered = {offer.first for offer in offers if offer.span == 1}
    offers += (
        Offer(index, (Assignment(step),))
        for index, step in enumerate(context.graph.steps)
        if index not in covered
    )
    return sorted(offers, key=lambda offer: offer.first)


def _stays_in_groups(before: Offer, after: Offer) -> bool:
    """Whether each group of cores reads only the part of a result that it wrote itself."""
    if before.writes is None:
        return False
    read = {after.reads[n] for n in before.assignments[-1].step.outputs if n in after.reads}
    return read == {before.writes}
