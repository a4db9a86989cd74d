"""Array types that every layer shares."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from im2cube.common.memo import once

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Values: TypeAlias = Mapping[str, Array]

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
QUANTIZED_TYPES = (INT8, UINT8)

PRECISIONS: Mapping[str, DType] = {"fp16": FLOAT16, "bf16": BFLOAT16, "fp32": FLOAT32}
PRECISION_NAMES: Mapping[DType, str] = {dtype: name for name, dtype in PRECISIONS.items()}


@cache  # NumPy works a type's name out anew each time
def precision_name(dtype: DType) -> str:
    """The name of a type as reports show it. Both signs of 8-bit integers are "int8"."""
    return "int8" if dtype in QUANTIZED_TYPES else PRECISION_NAMES.get(dtype, dtype.name)


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_numeric(value: object) -> bool:
    """Whether a value is an array of numbers. Host steps also pass strings and sequences."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def all_finite(array: Array) -> bool:
    return not is_float(array.dtype) or bool(np.isfinite(array).all())


def has_nan(value: Array) -> bool:
    return is_numeric(value) and is_float(value.dtype) and bool(np.isnan(value).any())


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a row-major array, in elements."""
    return tuple(accumulate(shape[:0:-1], mul, initial=1))[::-1][: len(shape)]


class StridedAxis(NamedTuple):
    """An axis that several arrays share, with its stride in each of them."""

    size: int
    strides: tuple[int, ...]


def coalesce(sizes: Sequence[int], *strides: Sequence[int]) -> list[StridedAxis]:
    """The fewest axes that visit the elements of strided arrays in the same order as `sizes`."""
    return [
        StridedAxis(math.prod(sizes[a] for a in run), tuple(each[run[-1]] for each in strides))
        for run in contiguous_runs(sizes, *strides)
    ]


def contiguous_runs(sizes: Sequence[int], *strides: Sequence[int]) -> list[list[int]]:
    """The runs of axes that can be one axis in every array. An axis of size 1 is in no run."""
    runs: list[list[int]] = []
    for axis, size in enumerate(sizes):
        if size == 1:
            continue
        if runs and all(each[runs[-1][-1]] == size * each[axis] for each in strides):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


@lru_cache(4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's function, remembered: planning asks thousands of times about a few shapes."""
    return np.broadcast_shapes(*shapes)


def as_float32(array: Array) -> Array:
    is_ready = array.dtype == FLOAT32 and array.flags.c_contiguous and array.ndim
    return array if is_ready else once(np.ascontiguousarray, array, FLOAT32)
