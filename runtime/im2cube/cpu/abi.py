"""The kernels' structs, enums and constants, read from the headers of kernels/cpu."""

from functools import cache

import numpy as np

from im2cube.common.arrays import Array
from im2cube.common.files import bundled
from im2cube.common.headers import Headers, snake_case


@cache
def headers() -> Headers:
    return Headers(bundled("cpu").rglob("*.h"))


@cache
def constants() -> dict[str, int]:
    return headers().constants()


@cache
def kernel_code(struct: str) -> bytes:
    return np.int64(headers().enum("KernelKind")[snake_case(struct)]).tobytes()


def table(struct: str, **columns: Array) -> Array:
    """An array of a struct, from a column of values for each of its fields."""
    dtype = np.dtype(headers().struct(struct))
    if odd := columns.keys() ^ set(dtype.names):
        raise TypeError(f"{struct}: missing or unknown fields {sorted(odd)}")
    return np.asarray(np.rec.fromarrays([columns[name] for name in dtype.names], dtype=dtype))
