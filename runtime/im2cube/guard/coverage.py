"""Which inputs are so like those that a plan was checked on that they need no check themselves."""

from collections import defaultdict
from collections.abc import Mapping

from im2cube.common.arrays import Values, is_numeric
from im2cube.graph.ranges import Range

_OVERSHOOT = 0.25  # of the peak. Without it, each new record among noise would be checked.
_FACTOR = 8  # by which an input may be smaller, or vary less or more around its level
_LEAST_SPREAD = 2.0**-12  # of the peak. To fp16, less than this is a constant.


def ranges_of(feeds: Values) -> dict[str, Range]:
    return {name: Range.of(value) for name, value in feeds.items() if is_numeric(value)}


class Coverage:
    """The ranges of the inputs on which one plan agreed with `cpu`."""

    def __init__(self) -> None:
        self._checked: defaultdict[str, list[Range]] = defaultdict(list)

    def holds(self, ranges: Mapping[str, Range]) -> bool:
        """Whether inputs with these ranges need no check. Zeros are a warm-up, and never do."""
        is_warm_up = not any(each.peak for each in ranges.values())
        return is_warm_up or all(self._holds(name, each) for name, each in ranges.items())

    def add(self, ranges: Mapping[str, Range]) -> None:
        for name, each in ranges.items():
            if not self._holds(name, each):
                self._checked[name].append(each)

    def _holds(self, name: str, new: Range) -> bool:
        return any(_is_like(new, old) for old in self._checked[name])


def _is_like(new: Range, old: Range) -> bool:
    """Whether a range lies inside another, and is neither far smaller nor far more crowded.

    Small values underflow, and those that crowd around a large one lose their differences.
    """
    if new == old or not (new.peak and old.peak):
        return new == old
    margin = _OVERSHOOT * old.peak
    is_inside = min(old.low, 0) - margin <= new.low and new.high <= max(old.high, 0) + margin
    spreads = [max((each.high - each.low) / each.peak, _LEAST_SPREAD) for each in (new, old)]
    return is_inside and new.peak * _FACTOR >= old.peak and max(spreads) <= _FACTOR * min(spreads)
