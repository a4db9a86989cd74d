"""UB bank conflicts.

UB is 16 groups of three banks. In one cycle a group can read one block and write one, but a bank
cannot do both. The hardware can delay writes by one repeat to avoid a conflict with reads.
"""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from im2cube.a2.target.sizes import DATABLOCK, KIB
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions.elementwise import Elementwise
from im2cube.sim.instructions.reductions import Reduction
from im2cube.sim.instructions.shuffles import Brcb, GatherMask, TransDataTo5HD
from im2cube.sim.instructions.vector import REPEAT_BLOCKS, Masked, VectorInstruction

_GROUPS = 16
_THIRD = 64 * KIB // DATABLOCK  # blocks: each third of UB has its own bank in every group


class _Walk(NamedTuple):
    """The blocks of UB that an operand touches, repeat by repeat."""

    first: int
    block_stride: int
    repeat_stride: int
    blocks: int  # of one repeat

    def at(self, repeat: int) -> set[int]:
        start = self.first + repeat * self.repeat_stride
        return {start + block * self.block_stride for block in range(self.blocks)}


def bank_cycles(instruction: VectorInstruction) -> float:
    """The mean cycles that UB takes to serve one repeat."""
    match instruction:
        case Elementwise():
            write, *reads = _walks(instruction)
            reads += [write] * instruction.updates
            return _mean_cycles(write, tuple(reads), min(instruction.repeats, _GROUPS))
        case Reduction():
            return _deepest_group(_walks(instruction)[1].at(0))
        case Brcb() | GatherMask():
            return _deepest_group(_Walk(0, instruction.block_stride, 0, REPEAT_BLOCKS).at(0))
        case TransDataTo5HD():
            blocks = [operand.address // DATABLOCK for operand in instruction.operands]
            half = len(blocks) // 2
            return max(_deepest_group(set(blocks[:half])), _deepest_group(set(blocks[half:])))
    return 1


def _walks(instruction: Masked) -> list[_Walk]:
    used = instruction.mask_low if instruction.counter_mode else instruction.mask.bit_length()
    lanes = min(used, instruction.lanes)
    return [
        _Walk(
            operand.address // DATABLOCK,
            block_stride,
            repeat_stride,
            ceil_div(lanes * size, DATABLOCK),
        )
        for operand, (size, block_stride, repeat_stride) in zip(
            instruction.operands, instruction.layouts, strict=True
        )
    ]


@lru_cache(maxsize=4096)
def _mean_cycles(write: _Walk, reads: tuple[_Walk, ...], repeats: int) -> float:
    period = _GROUPS // math.gcd(_GROUPS, *(walk.repeat_stride for walk in (write, *reads)))
    cycles = []
    for repeat in range(1, min(repeats, period + 1)) or [0]:
        read = {block for walk in reads for block in walk.at(repeat)}
        written, held_back = write.at(repeat), write.at(repeat - 1) if repeat else set()
        clash = all(_banks(read) & _banks(blocks) for blocks in (written, held_back))
        cycles.append(max(_deepest_group(read), _deepest_group(written), 1 + clash))
    return sum(cycles) / len(cycles)


def _banks(blocks: set[int]) -> set[tuple[int, int]]:
    return {(block // _THIRD, block % _GROUPS) for block in blocks}


def _deepest_group(blocks: Collection[int]) -> int:
    groups = [block % _GROUPS for block in blocks]
    return max(map(groups.count, set(groups)), default=0)
