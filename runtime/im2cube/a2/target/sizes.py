"""Units of memory, and the on-chip memories that every A2 has."""

from im2cube.common.integers import round_up

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

DATABLOCK = 32  # bytes: the unit of most addresses and lengths
FRACTAL_ROWS = 16
FRACTAL = FRACTAL_ROWS * DATABLOCK

# What a kernel may use: Ascend C keeps 128 B of L1 for messages and 8 KiB of UB as scratch.
L1_BYTES = 512 * KIB - 128
L0A_BYTES = 64 * KIB
L0B_BYTES = 64 * KIB
L0C_BYTES = 128 * KIB
BIAS_TABLE_BYTES = 1 * KIB
FIXPIPE_BUFFER_BYTES = 2 * KIB  # its part for quantization parameters
UB_BYTES = 184 * KIB
# The two memories with their last bytes, which CANN has uses for and our kernels leave alone.
WHOLE_L1_BYTES = 512 * KIB
WHOLE_UB_BYTES = 192 * KIB
DATA_CACHE_BYTES = 32 * KIB  # of a scalar unit
CACHE_LINE = 64
ALIGNMENT = 512  # transfers are fastest from such addresses


def padded(size: int) -> int:
    """The room for a buffer. As the runtime's allocator does, it leaves a datablock to overread."""
    return round_up(round_up(size, DATABLOCK) + DATABLOCK, ALIGNMENT)
