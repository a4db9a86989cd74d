"""What tilers share: sizes worth trying, the choice among them, and a cache of results."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, reduce
from typing import TypeVar

import numpy as np

from im2cube.a2.target.cycles import Numbers
from im2cube.common.arrays import Array
from im2cube.common.cache import read_cached, write_cached
from im2cube.common.files import cache_folder, source_digest
from im2cube.common.integers import ceil_div, round_up

_Tiles = TypeVar("_Tiles")
_FORMAT_VERSION = 2
_KNOWN: ContextVar[dict[str, list[int]] | None] = ContextVar("known tilings", default=None)
# Counts that divide 20 or 24 cores well, alone or with a batch.
_PIECES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96)


def cuts(size: int, multiple: int = 1) -> list[int]:
    """Lengths that cut `size` into nearly equal pieces or into powers of two."""
    lengths = {round_up(ceil_div(size, pieces), multiple) for pieces in _PIECES}
    lengths |= {multiple << shift for shift in range((size // multiple).bit_length())}
    return sorted(lengths)


def cross(*choices: Iterable[tuple[int, ...]]) -> list[Array]:
    """Every way to take one tuple of each choice, as an array for each field of the tuples."""
    tables = [np.array(list(choice), np.int64) for choice in choices]
    indices = np.indices([len(table) for table in tables]).reshape(len(tables), -1)
    return [field[index] for table, index in zip(tables, indices, strict=True) for field in table.T]


def longest(*cycles: Numbers) -> Numbers:
    """The time of work that runs side by side, for each candidate."""
    return reduce(np.maximum, cycles)


def best(candidates: Iterable[Numbers], is_valid: Numbers, cycles: Numbers) -> list[int]:
    """The fastest valid candidate, as its cycles and then its fields. Empty if none is valid.

    `candidates` has an array for each field of a tiling, or a number if all share the field.
    """
    is_valid, *fields = np.broadcast_arrays(is_valid, cycles, *candidates)
    if not is_valid.any():
        return []
    index = np.argmin(np.where(is_valid, cycles, np.inf))
    return [int(field[index]) for field in fields]


def searched(
    make: Callable[..., _Tiles], search: Callable[..., list[int]], *question: Hashable
) -> tuple[_Tiles, int] | None:
    """The tiles that a search finds and their cycles, or None. Each question is searched once.

    `search(*question)` answers as `best` does, and `make` builds the tiles from their fields.
    """
    found = remembered(search, *question)
    return (make(*found[1:]), found[0]) if found else None


@contextmanager
def known_tilings(answers: dict[str, list[int]]) -> Iterator[None]:
    """Make `remembered` look in `answers` first, and add to them whatever else it is asked.

    This is how a compiled folder collects its tilings, and how it hands them back.
    """
    token = _KNOWN.set(answers)
    try:
        yield
    finally:
        _KNOWN.reset(token)


def remembered(search: Callable[..., list[int]], *question: Hashable) -> list[int]:
    """`search(*question)`, cached in memory and on disk. The question holds the cycle model."""
    if (known := _KNOWN.get()) is None:
        return _cached(search, *question)
    if (key := _key(search, question)) not in known:
        known[key] = _cached(search, *question)
    return known[key]


@lru_cache(maxsize=4096)
def _cached(search: Callable[..., list[int]], *question: Hashable) -> list[int]:
    path = cache_folder("tilings") / f"{_key(search, question)}.json"
    with suppress(KeyError):
        return list(read_cached(path, _FORMAT_VERSION)["answer"])
    answer = search(*question)
    write_cached(path, _FORMAT_VERSION, answer=answer)
    return answer


def _key(search: Callable[..., list[int]], question: tuple[Hashable, ...]) -> str:
    text = repr((source_digest(), search.__module__, question))
    return hashlib.sha256(text.encode()).hexdigest()
