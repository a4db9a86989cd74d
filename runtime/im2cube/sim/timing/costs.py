"""The cost of each instruction: its pipe, its cycles, its bank conflicts and what it waits for."""

import math
from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL, KIB
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions import sync
from im2cube.sim.instructions.base import Instruction, Memory, Mode, Pipe
from im2cube.sim.instructions.compare import GatherByBits
from im2cube.sim.instructions.copies import DataCopy, Fill, Move
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.instructions.elementwise import Copy, Elementwise
from im2cube.sim.instructions.fixpipe import Fixpipe
from im2cube.sim.instructions.loads import Load2D, Load3D
from im2cube.sim.instructions.reductions import Reduction
from im2cube.sim.instructions.scalar import CacheTransfer, ScalarInstruction
from im2cube.sim.instructions.shuffles import Brcb, GatherMask, TransDataTo5HD
from im2cube.sim.instructions.sorts import MrgSort
from im2cube.sim.instructions.vector import REPEAT, REPEAT_DATABLOCKS, Masked, VectorInstruction
from im2cube.sim.timing.banks import HALF, L1Use
from im2cube.sim.timing.memory import transfer_of


class CostKind(Enum):
    WORK = auto()
    TRANSFER = auto()  # detail: a Transfer
    SET_FLAG = auto()  # detail: the flag
    WAIT_FLAG = auto()
    DRAIN = auto()
    SCALAR = auto()
    DRAIN_ALL = auto()
    CROSS_SET = auto()  # detail: the mode and the flag
    CROSS_WAIT = auto()  # detail: the flag
    SCALAR_LOAD = auto()
    PRELOAD = auto()
    END_PHASE = auto()


class InstructionCost(NamedTuple):
    kind: CostKind
    pipe: int
    issue: float  # on the scalar unit, in a kernel that was not counted
    cycles: float = 0.0  # on its pipe; a lower bound for a transfer
    latency: float = 0.0
    after: tuple[int, ...] = ()  # pipes whose work it waits for
    detail: Any = None
    l1: L1Use | None = None


def cost_of(instruction: Instruction, model: CycleModel) -> InstructionCost:
    if instruction.idle or isinstance(instruction, sync.InitBuffer):
        return InstructionCost(CostKind.SCALAR, Pipe.S, model.scalar_instruction)
    if isinstance(instruction, ScalarInstruction):
        # What the data cache moves by itself is in the time of the access that misses it.
        issue = 0.0 if isinstance(instruction, CacheTransfer) else model.scalar_instruction
        in_gm = issue and instruction.place.memory is Memory.GM
        return InstructionCost(CostKind.SCALAR_LOAD if in_gm else CostKind.SCALAR, Pipe.S, issue)
    if not instruction.accesses:
        kind, detail = _control(instruction)
        pipe = Pipe.S if kind is CostKind.DRAIN_ALL else instruction.pipe
        return InstructionCost(kind, int(pipe), model.scalar_flag, detail=detail)

    cost = InstructionCost(CostKind.WORK, int(instruction.pipe), model.scalar_instruction)
    cost = cost._replace(l1=_l1_use(instruction))
    # A unit flag is timed as an ordinary flag: Mmad and Fixpipe do not overlap within a tile.
    if isinstance(instruction, Mmad | Fixpipe) and instruction.unit_flag:
        cost = cost._replace(after=(Pipe.FIX if isinstance(instruction, Mmad) else Pipe.M,))
    if isinstance(instruction, Fixpipe) and instruction.drains:
        cost = cost._replace(after=(*cost.after, Pipe.FIX))
    if isinstance(instruction, Move) and Memory.GM in instruction.path:
        least = _work(instruction, model)[0] if isinstance(instruction, Fixpipe | Load2D) else 0.0
        transfer = transfer_of(instruction, model)
        return cost._replace(kind=CostKind.TRANSFER, cycles=float(least), detail=transfer)
    cycles, latency = _work(instruction, model)
    return cost._replace(cycles=float(cycles), latency=latency)


def _l1_use(instruction: Instruction) -> L1Use | None:
    """An instruction's write to L1, or MTE1's read of it, placed in the half where it starts."""
    on_l1 = [each for each in instruction.accesses if each.memory is Memory.L1]
    if on_l1 and on_l1[0].mode is not Mode.READ:
        return L1Use(on_l1[0].address // HALF, sum(each.nbytes for each in on_l1), True)
    if on_l1 and instruction.pipe is Pipe.MTE1:
        # Load3D reads a pixel again for each tap, so the bytes are those that it writes.
        return L1Use(on_l1[0].address // HALF, instruction.accesses[0].nbytes, False)
    return None


def _control(instruction: Instruction) -> tuple[CostKind, Any]:
    match instruction:
        case sync.SetFlag():
            return CostKind.SET_FLAG, instruction.label
        case sync.WaitFlag():
            return CostKind.WAIT_FLAG, instruction.label
        case sync.PipeBarrier():
            return CostKind.DRAIN_ALL if instruction.drained is Pipe.ALL else CostKind.DRAIN, None
        case sync.CrossCoreSetFlag():
            return CostKind.CROSS_SET, (instruction.mode, instruction.flag)
        case sync.CrossCoreWaitFlag():
            return CostKind.CROSS_WAIT, instruction.flag
        case sync.EndPhase():
            return CostKind.END_PHASE, None
        case sync.ScalarLoad():
            return CostKind.SCALAR_LOAD, None
        case sync.DataCachePreload():
            return CostKind.PRELOAD, None
        case sync.SetRegister():
            return CostKind.SCALAR, None
    raise TypeError(f"the cycle model has no cost for {instruction}")


# Calls that nobody has published a time for, each with the most similar one that has.
_TIMED_AS = {
    **dict.fromkeys(("WholeReduceMin", "ReduceMax", "ReduceMin"), "WholeReduceMax"),
    **dict.fromkeys(("FusedMulAdd", "MulAddRelu", "FusedMulAddRelu"), "MulAddDst"),
    **dict.fromkeys(("Sort32", "MrgSort"), "Gather"),
    "BlockReduceMin": "BlockReduceMax",
    "ReduceSum": "WholeReduceSum",
    "Rsqrt": "Sqrt",
    "CastInt4": "Cast",
    "GatherByBits": "GatherMask",
    "TransposeImages": "TransDataTo5HD",
}

_load3d = lru_cache(maxsize=4096)(CycleModel.load3d)


def _work(each: Instruction, model: CycleModel) -> tuple[float, float]:
    """An instruction's cycles on its pipe, and the latency after them."""
    written = each.accesses[0]
    to_l0b = written.memory is Memory.L0B
    match each:
        case Mmad():
            return model.mmad(each.m, each.k, each.n, each.a.dtype.itemsize), model.mmad_latency
        case Fixpipe():
            matrices = each.matrices if each.row_major else 1
            cycles = model.convert(matrices * each.m * each.n, written.memory is Memory.L1)
            return cycles, model.fixpipe_l1_latency
        case Load3D():
            depth = ceil_div(each.k_extension, c0_of(each.dst.dtype))
            shape = each.m_extension, depth, each.out_width, each.stride_w
            return _load3d(model, *shape, each.m_start % each.out_width, to_l0b), model.mte1_latency
        case Load2D():
            return model.load2d(written.nbytes // FRACTAL, to_l0b), model.mte1_latency
        case Fill():
            return model.fill(written.nbytes), model.mte1_latency
        case DataCopy() if written.memory is Memory.BT:
            return model.load_bias(written.nbytes), model.mte1_latency
        case DataCopy() if written.memory is Memory.FB:
            return model.load_scales(written.nbytes), model.mte1_latency
        case DataCopy():
            repeats = each.block_count * ceil_div(each.block_len, REPEAT_DATABLOCKS)
            return repeats, model.vector_latency
        case VectorInstruction():
            size = max(operand.dtype.itemsize for operand in each.operands[:2])
            repeats = each.repeats
            if isinstance(each, GatherMask | GatherByBits | Copy):  # one repeat may be any length
                repeats *= ceil_div(each.lanes * size, REPEAT)
            if isinstance(each, MrgSort):
                repeats *= ceil_div(each.records * 8, REPEAT)
            name = _TIMED_AS.get(each.name, each.name)
            return model.vector(name, repeats, size, bank_cycles(each)), model.vector_latency
    raise TypeError(f"the cycle model has no cost for {each}")


_GROUPS = 16
_THIRD = 64 * KIB // DATABLOCK  # datablocks: each third of UB has its own bank in every group


class _Walk(NamedTuple):
    """The datablocks of UB that an operand touches, repeat by repeat."""

    first: int
    block_stride: int
    repeat_stride: int
    datablocks: int  # of one repeat

    def at(self, repeat: int) -> set[int]:
        start = self.first + repeat * self.repeat_stride
        return {start + datablock * self.block_stride for datablock in range(self.datablocks)}


def bank_cycles(instruction: VectorInstruction) -> float:
    """The mean cycles that UB takes to serve one repeat, given its bank conflicts.

    UB is 16 groups of three banks. In one cycle a group can read one datablock and write one, but a
    bank cannot do both. The hardware can delay writes by one repeat to avoid a conflict with reads.
    """
    match instruction:
        case Elementwise():
            write, *reads = _walks(instruction)
            reads += [write] * instruction.updates
            return _mean_cycles(write, tuple(reads), min(instruction.repeats, _GROUPS))
        case Reduction():
            return _deepest_group(_walks(instruction)[1].at(0))
        case Brcb() | GatherMask():
            return _deepest_group(_Walk(0, instruction.block_stride, 0, REPEAT_DATABLOCKS).at(0))
        case TransDataTo5HD():
            datablocks = [operand.address // DATABLOCK for operand in instruction.operands]
            half = len(datablocks) // 2
            return max(
                _deepest_group(set(datablocks[:half])), _deepest_group(set(datablocks[half:]))
            )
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
        read = {datablock for walk in reads for datablock in walk.at(repeat)}
        written, held_back = write.at(repeat), write.at(repeat - 1) if repeat else set()
        clash = all(_banks(read) & _banks(datablocks) for datablocks in (written, held_back))
        cycles.append(max(_deepest_group(read), _deepest_group(written), 1 + clash))
    return sum(cycles) / len(cycles)


def _banks(datablocks: set[int]) -> set[tuple[int, int]]:
    return {(datablock // _THIRD, datablock % _GROUPS) for datablock in datablocks}


def _deepest_group(datablocks: Collection[int]) -> int:
    groups = [datablock % _GROUPS for datablock in datablocks]
    return max(map(groups.count, set(groups)), default=0)
