"""Work on weights that is done once, however many plans ask for it.

A result is remembered for just as long as some plan holds it, so nothing here needs a limit.
"""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

_SMALL_BYTES = 64 * 1024  # an array up to this size is known by its content
_results: WeakValueDictionary[Hashable, NDArray[Any]] = WeakValueDictionary()


class _Place:
    """A read-only array, known by where it lies. It is kept, so that no other can lie there."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self._key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Place) and self._key == other._key


def once(
    function: Callable[..., NDArray[Any]],
    *arguments: Any,
    keep: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
) -> NDArray[Any]:
    """`keep(function(*arguments))`, read-only, and the same array for the same arguments.

    The function must depend on nothing else, and `keep` may only move its result. Arguments are
    hashable or arrays. With a large array that could still be written to, the work is done again.
    """
    parts: list[Hashable] = [function]
    for each in arguments:
        if not isinstance(each, np.ndarray):
            parts.append(each)
        elif each.nbytes <= _SMALL_BYTES and not each.dtype.hasobject:
            parts.append((each.shape, each.dtype, each.tobytes()))
        elif not each.flags.writeable:
            parts.append(_Place(each))
        else:
            return keep(function(*arguments))
    if (result := _results.get(key := tuple(parts))) is None:
        result = keep(function(*arguments))
        # A view of an argument costs nothing to make again, and the key would keep it for ever.
        if not any(isinstance(a, np.ndarray) and np.may_share_memory(a, result) for a in arguments):
            result.flags.writeable = False
            _results[key] = result
    return result
