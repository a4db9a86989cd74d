"""The chip's number types, its rounding, and the poison that stands for undefined bytes."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, DType

INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64 = (
    np.dtype(code) for code in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
)
INT4: DType = np.dtype(ml_dtypes.int4)
FLOATS = (FLOAT16, BFLOAT16, FLOAT32)
TWO_OR_FOUR_BYTES = (*FLOATS, INT16, UINT16, INT32, UINT32)
# Each float type's mantissa bits and least exponent.
_FORMATS = {FLOAT16: (10, -14), BFLOAT16: (7, -126), FLOAT32: (23, -126)}

# NumPy converts fp16 one element at a time. Looking its bits up in a table is twice as quick.
with np.errstate(invalid="ignore"):  # Arm reports each signalling NaN that it converts
    EVERY_FLOAT16 = np.arange(1 << 16, dtype=UINT16).view(FLOAT16).astype(FLOAT32)

# 0xFF bytes are a NaN in every float type. Operations propagate its payload, and never create it.
POISON = 0xFF
_POISON_BITS = {FLOAT16: 0x7FF8, BFLOAT16: 0x7FFF, FLOAT32: 0x7FFF_0000}


class RoundMode(IntEnum):
    NONE = 0
    RINT = 1
    FLOOR = 2
    CEIL = 3
    ROUND = 4
    TRUNC = 5
    ODD = 6


_TO_WHOLE: dict[RoundMode, Callable[[Array], Array]] = {
    RoundMode.NONE: np.rint,
    RoundMode.RINT: np.rint,
    RoundMode.FLOOR: np.floor,
    RoundMode.CEIL: np.ceil,
    RoundMode.ROUND: lambda x: np.trunc(x + np.copysign(0.5, x)),
    RoundMode.TRUNC: np.trunc,
    RoundMode.ODD: lambda x: np.where(x == np.trunc(x), x, 2 * np.floor(x / 2) + 1),
}


@cache
def dtype_of(code: int) -> DType:
    """The type that `recorder::TypeCode` stands for."""
    kind, size = divmod(code, 256)
    own = {"b": BFLOAT16, "n": INT4}
    return own[chr(kind)] if chr(kind) in own else np.dtype(f"{chr(kind)}{size}")


def bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def from_bits(pattern: int, dtype: DType) -> Any:
    return np.array([pattern], np.int64).view(dtype)[0]


def poison(values: Array) -> None:
    bits(values)[...] = (1 << 8 * values.itemsize) - 1


def holds_poison(values: Array) -> bool:
    """Whether any value came from undefined bytes. Only float types can show this."""
    pattern = _POISON_BITS.get(values.dtype)
    return pattern is not None and bool((bits(values) & pattern == pattern).any())


def widen(values: Array) -> Array:
    """16-bit floats as fp32, which holds them exactly and is far quicker to work in."""
    if values.dtype == FLOAT16:
        return EVERY_FLOAT16.take(values.view(UINT16), mode="wrap")
    return values.astype(FLOAT32) if values.dtype == BFLOAT16 else values


def store(target: Array, values: Array) -> None:
    """Assigns values to the target, rounding to nearest even and keeping the payloads of NaNs."""
    target[...] = values
    if target.dtype == BFLOAT16 and values.dtype == FLOAT32 and (nan := np.isnan(values)).any():
        bits(target)[nan] = bits(values)[nan] >> 16 | 0x40


def saturate(values: Array, dtype: DType) -> Array:
    """fp32 values within a narrower float's range, and 0 for NaN. Poison stays, to be seen."""
    mantissa, least_exponent = _FORMATS[dtype]
    largest = np.float32(np.ldexp(2 - 2.0**-mantissa, 1 - least_exponent))
    result: Array = np.clip(values, -largest, largest)
    if (nan := np.isnan(values)).any():
        pattern = _POISON_BITS[FLOAT32]
        result[nan] = np.where(bits(values)[nan] & pattern == pattern, values[nan], 0)
    return result


def to_hf32(values: Array) -> Array:
    """fp32 values rounded to the 11 mantissa bits of the A2's HF32, with ties to even."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 2**12), exponent - 12)  # type: ignore[no-any-return]


def convert(values: Array, dtype: DType, rounding: RoundMode, *, wraps: bool = False) -> Array:
    """Values rounded as Cast does, so that `store` changes them no further.

    Integers saturate, unless it `wraps`: then they keep their low bits.
    """
    if dtype in FLOATS and dtype != values.dtype and rounding <= RoundMode.RINT:
        return widen(values)
    exact = values.astype(np.float64)
    if dtype == values.dtype:
        return _TO_WHOLE[rounding](exact)
    if dtype not in FLOATS:
        limits = np.iinfo(dtype)
        whole = values if values.dtype.kind in "iu" else _TO_WHOLE[rounding](np.nan_to_num(exact))
        if wraps:
            return whole.astype(INT64).astype(dtype)
        return np.where(
            whole >= limits.max, limits.max, np.maximum(whole, limits.min).astype(dtype)
        )
    mantissa, least_exponent = _FORMATS[dtype]
    ulp = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 1, least_exponent) - mantissa)
    return np.asarray(_TO_WHOLE[rounding](exact / ulp) * ulp, np.float32)
