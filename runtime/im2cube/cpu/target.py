"""What planning and running both know: the instruction sets, the caches, and aligned memory."""

import math
from collections.abc import Hashable, MutableMapping
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np

from im2cube.common.arrays import Array, DType, Shape
from im2cube.common.integers import round_up
from im2cube.errors import DeviceError

CACHE_LINE = 64
L2_BYTES = 1024 * 1024  # a usual size; it guides only what is prefetched
MACS_PER_ELEMENT = 16  # multiply-adds that take as long as moving one float
HUGE_PAGE = 2 * 1024 * 1024
WEIGHT_CHUNK = 16 * HUGE_PAGE


@dataclass(frozen=True)
class InstructionSet:
    """A set of SIMD instructions that the kernels are compiled for."""

    name: str
    title: str
    lanes: int  # floats in a vector
    dot_is_signed: bool = False  # its dot product of bytes takes int8 activations, not uint8


# Fastest first.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512", "AVX-512", 16),
        InstructionSet("avx2", "AVX2", 8),
        InstructionSet("neon", "NEON", 4, dot_is_signed=True),
        InstructionSet("portable", "portable C++", 4),
    )
}


@dataclass(frozen=True)
class Target:
    """The processor and the settings that a program is built for."""

    instruction_set: InstructionSet
    threads: int
    precision: str = "fp32"
    weights: MutableMapping[Hashable, Array] = field(default_factory=WeakValueDictionary)
    has_dot: bool = False  # the processor has a dot product of bytes: VNNI, or Arm's


def allocate(size: int) -> Array:
    """Zeroed bytes, aligned to a cache line or, from 1 MiB, to a huge page.

    NumPy asks for huge pages for 4 MiB or more. Pages that are never touched cost nothing.
    """
    unit = HUGE_PAGE if size >= HUGE_PAGE // 2 else CACHE_LINE
    try:
        memory = np.zeros(round_up(size, unit) + unit, np.uint8)
    except MemoryError as error:
        raise _no_memory(size) from error
    return memory[-memory.ctypes.data % unit :][:size]


def new_array(shape: Shape, dtype: DType) -> Array:
    """An uninitialised array for a result. Raises DeviceError if memory runs out."""
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        raise _no_memory(math.prod(shape) * dtype.itemsize) from error


def _no_memory(size: int) -> DeviceError:
    return DeviceError(f"the cpu device cannot get {size >> 20:,} MiB of memory")


class WeightStore:
    """Lays a plan's weights end to end, so that one layer's prefetches run on into the next's.

    Weights that another plan has already put in `shared` are not stored again. Memory comes in
    chunks that suit the `expected` bytes, since host steps may cut a model into hundreds of plans.
    """

    def __init__(self, shared: MutableMapping[Hashable, Array], expected: int) -> None:
        self._shared = shared
        self._chunk = min(2 * expected, WEIGHT_CHUNK)  # padding and transforms make weights larger
        self._free = allocate(0)

    def store(self, owner: Hashable, weights: Array) -> Array:
        """Returns a contiguous copy of the weights, or an equal one that is already stored."""
        key = owner, weights.shape, weights.dtype
        known = self._shared.get(key)
        bits = f"u{weights.itemsize}"
        # A node's weights may be fed at run time, so the values must be compared too.
        if known is not None and np.array_equal(known.view(bits), weights.view(bits)):
            return known
        size = round_up(weights.nbytes, CACHE_LINE)
        if size > len(self._free):
            self._free = allocate(max(size, self._chunk))
        stored = self._free[: weights.nbytes].view(weights.dtype).reshape(weights.shape)
        stored[...] = weights
        self._free, self._shared[key] = self._free[size:], stored
        return stored
