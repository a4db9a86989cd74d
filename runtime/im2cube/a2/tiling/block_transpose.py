"""Sizes for kernels that use `block_transpose.h`."""

from im2cube.a2.target.cycles import Numbers
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.integers import round_up


def grain(itemsize: int) -> int:
    """Elements of a row that are transposed together."""
    return max(DATABLOCK // itemsize, 16)


def row_pitch(length: Numbers, itemsize: int) -> Numbers:
    """Blocks for a row in UB. An odd number puts neighbouring rows in different banks."""
    return round_up(length, grain(itemsize)) * itemsize // DATABLOCK | 1
