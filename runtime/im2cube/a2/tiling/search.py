"""What tilers share: sizes worth trying, and a cache of results."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cache, lru_cache, reduce
from pathlib import Path

import numpy as np

from im2cube.a2.target.abi import source_files
from im2cube.a2.target.cycles import Numbers
from im2cube.common.arrays import Array
from im2cube.common.cache import read_cached, write_cached
from im2cube.common.files import cache_folder
from im2cube.common.integers import ceil_div, round_up

_FORMAT_VERSION = 2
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
    """For each candidate, the time of work that runs side by side."""
    return reduce(np.maximum, cycles)


@lru_cache(maxsize=4096)
def remembered(search: Callable[..., list[int]], *question: Hashable) -> list[int]:
    """`search(*question)`, cached on disk. The question holds the chip and its cycle model."""
    key = repr((_sources_digest(), search.__module__, question))
    path = cache_folder("tilings") / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    with suppress(KeyError):
        return list(read_cached(path, _FORMAT_VERSION)["answer"])
    answer = search(*question)
    write_cached(path, _FORMAT_VERSION, answer=answer)
    return answer


@cache
def _sources_digest() -> str:
    sources = [*sorted(Path(__file__).parents[1].rglob("*.py")), *source_files()]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
