"""Picks among the lowerings' offers: which steps are fused, on which unit, under which split.

The choices of neighbours interact, through barriers and handed-over activations, so the whole run
of steps is solved at once as a shortest path over estimated cycles.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from im2cube.a2.offers import Assignment, Offer, OfferContext, Offers


@dataclass(frozen=True)
class _Path:
    """Offers that cover the graph's first steps, as a list that is linked from the last."""

    cycles: float
    last: Offer
    earlier: "_Path | None"

    def extended(self, offer: Offer, context: OfferContext) -> "_Path":
        waits = offer.launches and not _stays_in_groups(self.last, offer)
        waiting = max(context.barrier_cycles - offer.prefetch, 0) if waits else 0
        # No estimate has a stage's set-up, or the time that its slowest core ends after the rest.
        start = offer.launches * context.small_step_cycles
        return _Path(self.cycles + start + offer.cycles + waiting, offer, self)


def schedule(context: OfferContext, sources: Iterable[Offers]) -> list[Assignment]:
    """The steps to lower, in order, each with the way to lower it."""
    steps = context.graph.steps
    # The best path that ends in each offer, by the number of the graph's steps that it covers.
    paths: defaultdict[int, list[_Path]] = defaultdict(list, {0: [_Path(0, Offer(0, ()), None)]})
    for offer in _in_order(context, sources):
        ways = [
            path.extended(offer, context)
            for path in paths[offer.first]
            if path.last.leaves_activation == offer.takes_activation
        ]
        if ways:
            paths[offer.first + offer.span].append(min(ways, key=lambda path: path.cycles))

    chosen: list[Assignment] = []
    last: _Path | None = min(paths[len(steps)], key=lambda path: path.cycles)
    while last:
        chosen += reversed(last.last.assignments)
        last = last.earlier
    return chosen[::-1]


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
    return after.reads.get(before.assignments[-1].step.outputs[0]) == before.writes
