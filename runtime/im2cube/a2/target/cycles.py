"""The cycle model's constants, and what each instruction costs. See docs/cycle-model.md.

An instruction holds its pipe for the cycles that a method here returns. Its result comes one
latency later, which only work that waits for it pays. Arguments are numbers or NumPy arrays.
"""

# ruff: noqa: RUF009 (`_constant` and `_fitted` return dataclass fields)

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np

from im2cube.a2.target.calibration import DEFAULT_PROFILE, read_calibration
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL, FRACTAL_ROWS
from im2cube.common.integers import ceil_div

Numbers: TypeAlias = Any  # a number, or an array of them
Basis: TypeAlias = Literal["documented", "derived", "assumed"]

# The kinds of constant, each with the range that a calibration profile may set it within.
Time: TypeAlias = Annotated[float, 0, 100_000]
Rate: TypeAlias = Annotated[float, 1, 100_000_000]
Count: TypeAlias = Annotated[float, 1, 10_000]
Ratio: TypeAlias = Annotated[float, 0.01, 100]
Switch: TypeAlias = Annotated[float, 0, 1]

_USUAL_STACK_SHARE = 0.3  # in the conv and block kernels

# Cycles for a repeat of (16-bit, 32-bit) data, where that is not 1: the vendor's Vector table.
REPEAT_CYCLES: dict[str, tuple[float, float]] = {
    "Div": (4, 2),
    "Exp": (4, 2),
    "Ln": (4, 2),
    "Sqrt": (4, 2),
    "MulAddDst": (2, 2),
    "Gather": (128 / 5, 64 / 5),
    "GatherMask": (2, 2),
    "BlockReduceSum": (7, 1),
    "BlockReduceMax": (7, 1),
    "WholeReduceSum": (7, 7),
    "WholeReduceMax": (7, 7),
    "Transpose": (2, 2),  # a repeat is 16 datablocks
    "TransDataTo5HD": (2, 2),
}


def _constant(value: float, basis: Basis, source: str) -> float:
    return field(default=value, metadata={"basis": basis, "source": source})


def _fitted(source: str) -> Any:
    return field(metadata={"basis": "fitted", "source": source})


@dataclass(frozen=True, kw_only=True)
class CycleModel:
    """The cycle model. Times are cycles, and rates are bytes a cycle unless a name says otherwise.

    "derived" is arithmetic on the vendor's measurements. The fitted values are in the default
    profile, `calibration.json`, which may also override any other constant.
    """

    # Scalar unit and flags
    scalar_operation: Time = _constant(0.78, "derived", "scalar time of the Add and GEMM samples")
    stack_access: Time = _constant(0.5, "assumed", "added for a load or a store of the stack")
    scalar_division: Time = _constant(10, "assumed", "added for a divisor that is no constant")
    scalar_reads_hbm: Switch = _constant(0, "assumed", "1: a cold line comes from HBM, not L2")
    preloads_in_flight: Count = _constant(4, "documented", "DataCachePreload page")
    first_run_operation: Time = _constant(6.4, "assumed", "added for cold code: L2's latency / 32")
    # The flat charge for a kernel that was not counted
    scalar_instruction: Time = _constant(8, "derived", "scalar time of the Add and GEMM samples")
    scalar_flag: Time = _constant(1, "derived", "the same")
    flag_latency: Time = _constant(6, "derived", "idle time of the one-core GEMMs")
    pair_flag_latency: Time = _constant(200, "assumed", "modes 1 and 2: about one trip to L2")
    queue_depth: Count = _constant(32, "documented", "hardware limits, MTE1 and M; others alike")
    # Cube
    mmad_issue: Time = _constant(9, "derived", "UnitFlag page; mskpp: 2 on a B1, 23 on a B3")
    mmad_latency: Time = _constant(53, "derived", "UnitFlag page: eight Mmads against one")
    mte1_issue: Time = _constant(2, "derived", "mskpp: L1 to L0A and L0B")
    load3d_issue: Time = _constant(5, "derived", "MTE1 time of the conv samples")
    mte1_latency: Time = _constant(22, "derived", "MTE1 time of the GEMM and conv samples")
    l1_conflict_cycles: Time = _constant(1, "assumed", "that a read loses to a write in its bank")
    l0a_rate: Rate = _constant(256, "documented", "Cube performance table")
    l0b_rate: Rate = _constant(128, "documented", "Cube performance table")
    table_rate: Rate = _constant(32, "documented", "Cube performance table: bias, Fixpipe buffer")
    bias_issue: Time = _constant(0, "derived", "mskpp: L1 to the bias table")
    scales_issue: Time = _constant(15, "derived", "mskpp: L1 to the Fixpipe buffer")
    fill_rate: Rate = _constant(19, "documented", "PTO cost model: 32 GiB/s, also L1 to GM")
    fixpipe_elements: Rate = _constant(64, "documented", "Cube performance table")
    fixpipe_least: Time = _constant(85, "derived", "mskpp: L0C to GM, up to 8 KiB")
    fixpipe_l1_least: Time = _constant(85, "assumed", "as to GM")
    fixpipe_l1_latency: Time = _constant(22, "assumed", "as MTE1's")
    load3d_rows_each_fractal: Switch = _constant(0, "assumed", "1 is the faster reading")
    # Vector
    vector_latency: Time = _constant(23, "derived", "Add sample, and PTO's fits on a 910B3")
    three_reads_factor: Ratio = _constant(2, "documented", "MulAddDst page; 1 is the other reading")
    # Global memory, for each core
    transfer_issue: Time = _constant(16, "derived", "a 128-byte load's 21, less its request")
    cube_read_rate: Rate = _constant(136, "derived", "mskpp: GM to L1; the platform file has 110")
    cube_write_rate: Rate = _constant(118, "derived", "mskpp: L0C to GM; the platform file has 86")
    vector_read_rate: Rate = _constant(59, "documented", "PTO cost model: 100.9 GiB/s")
    vector_write_rate: Rate = _constant(109, "documented", "PTO cost model: 188.46 GiB/s")
    l2_latency: Time = _constant(204, "derived", "Add sample: a lone store, less its transfer")
    hbm_latency: Time = _fitted("from a request that misses L2 to its data")
    requests_in_flight: Count = _fitted("for each pipe")
    shared_read_factor: Ratio = _fitted("cores queue at one address")
    # Global memory, for the chip
    l2_rate_each_core: Rate = _constant(117, "documented", "DataCopy sample: 5.2 TB/s on 24 cores")
    hbm_bytes_per_us: Rate = _fitted("of a documented 1.6 to 1.8 TB/s")

    def scalar(self, instructions: Numbers, flags: Numbers = 0) -> Numbers:
        """The cycles to issue instructions and flags, during which nothing else is issued.

        A set and its wait are two flags.
        """
        return instructions * self.scalar_instruction + flags * self.scalar_flag

    def counted(self, operations: Numbers, divisions: Numbers = 0, stack: Numbers = 0) -> Numbers:
        """The scalar unit's time for machine instructions that it has cached.

        Of those, so many divide by a variable, and so many access the stack.
        """
        extra = divisions * self.scalar_division + stack * self.stack_access
        return operations * self.scalar_operation + extra

    def estimated(self, operations: Numbers) -> Numbers:
        """The scalar unit's time for machine instructions, with the usual share on the stack."""
        return self.counted(operations, stack=_USUAL_STACK_SHARE * operations)

    def mmad(self, m: Numbers, k: Numbers, n: Numbers, itemsize: Numbers = 2) -> Numbers:
        fractals = (
            ceil_div(m, FRACTAL_ROWS)
            * ceil_div(k * itemsize, DATABLOCK)
            * ceil_div(n, FRACTAL_ROWS)
        )
        return self.mmad_issue + fractals * (1 + (itemsize == 4))

    def load2d(self, fractals: Numbers, to_l0b: Numbers = False) -> Numbers:
        rate = self.l0a_rate + to_l0b * (self.l0b_rate - self.l0a_rate)
        return self.mte1_issue + fractals * FRACTAL / rate

    def load3d(
        self,
        m: Numbers,
        k_fractals: Numbers,
        out_width: Numbers,
        stride_w: Numbers = 1,
        m_start: Numbers | None = None,
        to_l0b: Numbers = False,
    ) -> Numbers:
        """The cycles to unfold `m` output pixels, from pixel `m_start` on.

        By default that is the worst place in a row. The more output rows the instruction touches,
        the more every fractal of it costs.
        """
        first = np.where(m % out_width, out_width - 1, 0) if m_start is None else m_start
        fractals = ceil_div(m, FRACTAL_ROWS)
        rows = ceil_div(first % out_width + m, out_width)
        if self.load3d_rows_each_fractal:
            breaks = (FRACTAL_ROWS - np.gcd(out_width, FRACTAL_ROWS)) / out_width  # a fractal
            row_cycles = np.minimum(2 * breaks, 1 + breaks) * (rows > 1)
        else:
            row_cycles = rows * (rows > 1)
        is_fast = (stride_w & (stride_w - 1)) == 0
        each = np.where(is_fast, np.minimum(2 * stride_w + row_cycles, 16), 16) + 2 * to_l0b
        return self.load3d_issue + fractals * k_fractals * each

    def load_bias(self, size: Numbers) -> Numbers:
        """The cycles of a copy from L1 to the bias table."""
        return self.bias_issue + size / self.table_rate

    def load_scales(self, size: Numbers) -> Numbers:
        """The cycles of a copy from L1 to the Fixpipe buffer."""
        return self.scales_issue + size / self.table_rate

    def fill(self, size: Numbers) -> Numbers:
        return self.mte1_issue + size / self.fill_rate

    def vector(self, name: str, repeats: Numbers, itemsize: int, banks: Numbers = 1) -> Numbers:
        """The cycles of a Vector instruction. `itemsize` is that of its widest operand.

        `banks` is the cycles that a repeat waits for UB: 1 for two contiguous sources that lie an
        odd multiple of 256 B apart, else 2.
        """
        each = REPEAT_CYCLES.get(name, (1, 1))[itemsize > 2]
        if name == "MulAddDst":
            each *= self.three_reads_factor
        return repeats * np.maximum(each, banks)

    def latency(self, miss: Numbers = 0) -> Numbers:
        """The latency of a transfer whose share `miss` comes from HBM. Stores end in L2."""
        return self.l2_latency + miss * (self.hbm_latency - self.l2_latency)

    def transfer(self, size: Numbers, count: Numbers, rate: Numbers, miss: Numbers = 0) -> Numbers:
        """The cycles of `count` requests of `size` bytes in all, on an otherwise idle chip."""
        waiting = count * self.latency(miss) / self.requests_in_flight
        return self.transfer_issue + np.maximum(size / rate, waiting)

    def convert(self, elements: Numbers, to_l1: bool = False) -> Numbers:
        """Fixpipe's own work, which is all that a copy from L0C to L1 takes."""
        least = self.fixpipe_l1_least if to_l1 else self.fixpipe_least
        return np.maximum(self.transfer_issue + elements / self.fixpipe_elements, least)

    def fixpipe(self, elements: Numbers, size: Numbers, count: Numbers) -> Numbers:
        """The cycles of a store from L0C to GM, as `count` requests of `size` bytes in all."""
        return np.maximum(self.convert(elements), self.transfer(size, count, self.cube_write_rate))


def requests(burst: Numbers, address: Numbers = 0) -> tuple[Numbers, Numbers]:
    """The bytes and the number of the requests that move `burst` contiguous bytes of GM.

    A request is an aligned 128, 256 or 512 B, so a short or unaligned burst moves more than itself.
    """
    unit = 128 * (1 + (burst > 128)) * (1 + (burst > 256))
    count = ceil_div(address % unit + burst, unit)
    return count * unit, count


RANGES = {constant.name: get_args(constant.type)[1:] for constant in fields(CycleModel)}
MODEL = CycleModel(**read_calibration(DEFAULT_PROFILE, RANGES).constants)
