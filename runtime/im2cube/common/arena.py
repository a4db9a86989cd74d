"""The arena planner: buffers share memory when their lifetimes do not overlap."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Buffer = TypeVar("Buffer")


def last_uses(uses: Iterable[Iterable[Buffer]]) -> dict[Buffer, int]:
    """The index of the last step that uses each buffer, given the buffers of each step."""
    return {buffer: index for index, buffers in enumerate(uses) for buffer in buffers}


def plan_arena(
    lifetimes: Mapping[Buffer, tuple[int, int]], size_of: Callable[[Buffer], int], start: int = 0
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and where the arena ends. A buffer takes the lowest gap that fits.

    Lifetimes are in the order in which they begin, and include both ends.
    """
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # offset, end and last use
    total = start
    for buffer, (first, last) in lifetimes.items():
        live = sorted(span for span in live if span[2] >= first)
        size, offset = size_of(buffer), start
        for begin, end, _ in live:
            if begin - offset >= size:
                break
            offset = end
        offsets[buffer] = offset
        live.append((offset, offset + size, last))
        total = max(total, offset + size)
    return offsets, total
