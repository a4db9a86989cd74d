"""Cuts a batch into pieces of the sizes that have plans, and joins their results.

This is valid only for a graph whose items stay apart.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import Array, Values


@dataclass(frozen=True)
class Pieces:
    """A batch as runs of other sizes, of which the last may be padded."""

    batch: int
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, batch: int, compiled: Sequence[int]) -> "Pieces":
        """Takes the largest size as often as it fits, and then the smallest that holds the rest."""
        whole, rest = divmod(batch, max(compiled))
        last = [min(size for size in compiled if size >= rest)] if rest else []
        return cls(batch, (max(compiled),) * whole + tuple(last))

    def cut(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        for each in feeds:
            for index, size in enumerate(self.sizes):
                first = index * self.sizes[0]
                yield {name: _take(value, first, size) for name, value in each.items()}

    def join(self, results: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        for parts in zip(*[iter(results)] * len(self.sizes), strict=True):
            yield [self.joined(each) for each in zip(*parts, strict=True)]

    def joined(self, parts: Sequence[Array]) -> Array:
        """One tensor of the whole batch, from its value in each piece, without the padding."""
        return np.concatenate(parts)[: self.batch]


def _take(value: Array, first: int, size: int) -> Array:
    """A run of items, padded with copies of the last item: zeros might be no valid input."""
    if first + size <= len(value):
        return value[first : first + size]
    return value.take(range(first, first + size), axis=0, mode="clip")
