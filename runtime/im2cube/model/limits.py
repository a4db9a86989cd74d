"""How large a model may be. Each limit is checked before the memory is asked for."""

import math
from collections.abc import Sequence

from im2cube.common.arrays import DType
from im2cube.common.wording import format_bytes
from im2cube.errors import InputError

MAX_ELEMENTS = 2**31 - 1  # in one tensor: kernels count elements in 32 bits
MAX_NODES = 100_000  # once local functions are inlined
MAX_FOLDED_BYTES = 4 * 2**30  # of all constants that a graph computes from others
MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit; external data does not count


def check_size(what: str, shape: Sequence[int], dtype: DType) -> None:
    """Refuse a tensor that is too large. `what` is like "input 'image'"."""
    # An empty tensor is refused too if its other axes are too long to loop over.
    if (elements := math.prod([size for size in shape if size > 1])) > MAX_ELEMENTS:
        raise InputError(
            f"{what} of shape {list(shape)} is too large: it needs "
            f"{format_bytes(elements * dtype.itemsize)} of memory, "
            f"and the limit is {MAX_ELEMENTS:,} elements a tensor"
        )
