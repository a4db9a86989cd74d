"""The cost of each instruction: its pipe, its cycles and what it waits for."""

from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import FRACTAL
from im2cube.common.integers import ceil_div
from im2cube.sim.instructions import sync
from im2cube.sim.instructions.base import Instruction, Memory, Pipe
from im2cube.sim.instructions.copies import DataCopy, Fill, Move
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.instructions.fixpipe import Fixpipe
from im2cube.sim.instructions.loads import Load2D, Load3D
from im2cube.sim.instructions.shuffles import GatherMask
from im2cube.sim.instructions.vector import REPEAT, REPEAT_BLOCKS, VectorInstruction
from im2cube.sim.timing.banks import bank_cycles
from im2cube.sim.timing.transfers import transfer_of


class Kind(Enum):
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


class Cost(NamedTuple):
    kind: Kind
    pipe: int
    issue: float  # on the scalar unit, in a kernel that was not counted
    cycles: float = 0.0  # on its pipe; a lower bound for a transfer
    latency: float = 0.0
    after: tuple[int, ...] = ()  # pipes whose work it waits for
    detail: Any = None


def cost_of(instruction: Instruction, model: CycleModel) -> Cost:
    if instruction.idle or isinstance(instruction, sync.InitBuffer):
        return Cost(Kind.SCALAR, Pipe.S, model.scalar_instruction)
    if not instruction.accesses:
        kind, detail = _control(instruction)
        pipe = Pipe.S if kind is Kind.DRAIN_ALL else instruction.pipe
        return Cost(kind, int(pipe), model.scalar_flag, detail=detail)

    cost = Cost(Kind.WORK, int(instruction.pipe), model.scalar_instruction)
    # A unit flag is timed as an ordinary flag: Mmad and Fixpipe do not overlap within a tile.
    if isinstance(instruction, Mmad | Fixpipe) and instruction.unit_flag:
        cost = cost._replace(after=(Pipe.FIX if isinstance(instruction, Mmad) else Pipe.M,))
    if isinstance(instruction, Fixpipe) and instruction.drains:
        cost = cost._replace(after=(*cost.after, Pipe.FIX))
    if isinstance(instruction, Move) and Memory.GM in instruction.path:
        least = _work(instruction, model)[0] if isinstance(instruction, Fixpipe | Load2D) else 0.0
        transfer = transfer_of(instruction, model)
        return cost._replace(kind=Kind.TRANSFER, cycles=least, detail=transfer)
    cycles, latency = _work(instruction, model)
    return cost._replace(cycles=float(cycles), latency=latency)


def _control(instruction: Instruction) -> tuple[Kind, Any]:
    match instruction:
        case sync.SetFlag():
            return Kind.SET_FLAG, instruction.label
        case sync.WaitFlag():
            return Kind.WAIT_FLAG, instruction.label
        case sync.PipeBarrier():
            return Kind.DRAIN_ALL if instruction.drained is Pipe.ALL else Kind.DRAIN, None
        case sync.CrossCoreSetFlag():
            return Kind.CROSS_SET, (instruction.mode, instruction.flag)
        case sync.CrossCoreWaitFlag():
            return Kind.CROSS_WAIT, instruction.flag
        case sync.EndPhase():
            return Kind.END_PHASE, None
        case sync.ScalarLoad():
            return Kind.SCALAR_LOAD, None
        case sync.DataCachePreload():
            return Kind.PRELOAD, None
        case sync.SetRegister():
            return Kind.SCALAR, None
    raise TypeError(f"the cycle model has no cost for {instruction}")


_load3d = lru_cache(maxsize=4096)(CycleModel.load3d)


def _work(each: Instruction, model: CycleModel) -> tuple[float, float]:
    """The cycles on its pipe, and the latency after them."""
    written = each.accesses[0]
    to_l0b = written.memory is Memory.L0B
    match each:
        case Mmad():
            return model.mmad(each.m, each.k, each.n, each.a.dtype.itemsize), model.mmad_latency
        case Fixpipe():
            matrices = each.matrices if each.row_major else 1
            return model.convert(matrices * each.m * each.n), model.mte1_latency
        case Load3D():
            depth = ceil_div(each.k_extension, c0_of(each.dst.dtype))
            shape = each.m_extension, depth, each.out_width, each.stride_w
            return _load3d(model, *shape, each.m_start % each.out_width, to_l0b), model.mte1_latency
        case Load2D():
            return model.load2d(written.nbytes // FRACTAL, to_l0b), model.mte1_latency
        case Fill():
            return model.fill(written.nbytes), model.mte1_latency
        case DataCopy() if written.memory in (Memory.BT, Memory.FB):
            return model.load_table(written.nbytes), model.mte1_latency
        case DataCopy():
            return each.block_count * ceil_div(each.block_len, REPEAT_BLOCKS), model.vector_latency
        case VectorInstruction():
            size = max(operand.dtype.itemsize for operand in each.operands[:2])
            repeats = each.repeats
            if isinstance(each, GatherMask):  # one of its repeats may be any length
                repeats *= ceil_div(each.lanes * size, REPEAT)
            return model.vector(each.name, repeats, size, bank_cycles(each)), model.vector_latency
    raise TypeError(f"the cycle model has no cost for {each}")
