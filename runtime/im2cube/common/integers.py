"""Integer arithmetic, on numbers or on arrays of them."""

from typing import TypeVar

from im2cube.common.arrays import Array

Whole = TypeVar("Whole", int, Array)


def ceil_div(value: Whole, divisor: int | Whole) -> Whole:
    return -(-value // divisor)


def round_up(value: Whole, multiple: int) -> Whole:
    return ceil_div(value, multiple) * multiple
