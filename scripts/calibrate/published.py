"""Huawei's published measurements, each with the schedule that stands for it.

They come from the READMEs of pto-isa's `gemm_performance` and `conv2d_forward` kernels, and of
asc-devkit's `matmul_high_performance`, `matmul_basic_api_high_performance`, `add_high_performance`
and `data_copy` samples. The short rows are from asc-devkit's tuning guide: the cases on constant
Matmul tilings, on MTE2 preload, and on low-latency reductions. The product with LeakyRelu is
asc-devkit's `matmul_leakyrelu_basic_api`, timed on a 910C in msinsight's guide to operator fusion.
The barriers were timed on an A3 by a third party, in tsukiyokai/tilert-ascend.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from im2cube.a2.target.calibration import INSTRUCTIONS_EACH_OPERATION
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.cycles import CycleModel
from im2cube.common.options import Options
from im2cube.sim.timing import time_trace
from im2cube.sim.timing.memory import Cache
from im2cube.sim.trace import Trace
from scripts.calibrate.schedules import (
    SOC,
    Schedule,
    add,
    barriers,
    gemm,
    product,
    pto_conv,
    pto_gemm,
    read,
    sums,
)


@dataclass(frozen=True)
class Row:
    name: str
    schedule: Schedule
    measured_us: float  # the task's duration
    percent: Mapping[str, float]  # pipe-busy time over a core's mean time
    launch_us: float = Options.launch_us  # 0 where a core's own time was published

    @cached_property
    def trace(self) -> Trace:
        return self.schedule.record()

    def modelled(self, model: CycleModel) -> tuple[float, Mapping[str, float]]:
        """Microseconds with one launch cost, and busy ratios."""
        chip, cache = replace(CHIPS[SOC], model=model), Cache(CHIPS[SOC].l2_bytes)
        first = later = time_trace(self.trace, chip, Options.barrier_us, cache=cache)
        if self.schedule.parts > 1 and self.schedule.reuses_l2:
            later = time_trace(self.trace, chip, Options.barrier_us, cache=cache)
        return self.launch_us + first.us + (self.schedule.parts - 1) * later.us, later.pipes


def _cube(name: str, schedule: Schedule, us: float, *percent: float) -> Row:
    return Row(
        name,
        schedule,
        us,
        dict(zip(("mac", "mte1", "mte2", "fixpipe", "scalar"), percent, strict=False)),
    )


def _stream(name: str, schedule: Schedule, us: float, *percent: float) -> Row:
    return Row(
        name, schedule, us, dict(zip(("mte2", "mte3", "vec", "scalar"), percent, strict=False))
    )


_CUBE, _WHOLE, _SHARE = (8192,) * 3, (8192, 8192), (2048, 1536)
_SMALL_TILES = gemm(_CUBE, _WHOLE, tile=(64, 64, 64), outer_tiles=1)
_ONE_CORE = gemm(_CUBE, _WHOLE, outer_tiles=1)
_SINGLE = gemm(_CUBE, _SHARE, outer_tiles=1)
_PING_PONG = gemm(_CUBE, _SHARE, steps=(8, 4), buffers=2)
_LARGE = 64, 1024

ROWS = (
    _cube("GEMM 1536", pto_gemm(1536), 38.8, 54.5, 42.2, 72.2, 7.7),
    _cube("GEMM 3072", pto_gemm(3072), 206.7, 79.0, 62.0, 90.9, 5.8),
    _cube("GEMM 6144", pto_gemm(6144), 1506.0, 86.7, 68.1, 95.2, 3.1),
    _cube("GEMM 7680", pto_gemm(7680, outer_tiles=1), 3168.0, 80.6, 63.0, 98.4, 2.4),
    _cube("Conv 4×128×8×48 to 1536", pto_conv(128, 8, 48, 1536), 32.2, 52.9, 59.4, 43.9, 5.6),
    _cube("Conv 4×512×16×96 to 6144", pto_conv(512, 16, 96, 6144), 1097.9, 90.8, 61.1, 80.4, 2.1),
    _cube("Conv 4×640×15×128 to 7680", pto_conv(640, 15, 128, 7680), 2131.2, 91.3, 62.4, 80.7, 1.7),
    _cube("GEMM 8192, 1 core, 64×64×64", _SMALL_TILES, 759364, 18.7, 21.3, 76.7, 4.5, 67.0),
    _cube("GEMM 8192, 1 core", _ONE_CORE, 249467, 32.7, 20.8, 78.4, 4.5, 25.5),
    _cube("GEMM 8192, one buffer", _SINGLE, 12284, 31.2, 19.9, 79.3, 4.5, 24.4),
    _cube("GEMM 8192, two buffers", _PING_PONG, 4121, 84.0, 69.2, 96.8, 4.4, 9.2),
    _stream("Add, 1 core, 8 KiB", add(1, 4096, 1, parts=16), 6909.6, 89.9, 37.8, 11.0, 3.3),
    _stream("Add, 8 KiB", add(48, 4096, 1), 306.6, 72.5, 18.3, 5.3, 2.8),
    _stream("Add, 32 KiB", add(48, 16384, 1), 268.5, 70.5, 21.9, 4.9, 1.1),
    _stream("Add, two buffers", add(48, 16384, 2), 264.0, 97.3, 33.0, 5.0, 1.1),
    _stream(
        "Add, past L2, no conflicts", add(48, 16256, 2, past_l2=True), 184.5, 96.1, 68.0, 3.9, 1.9
    ),
    _stream("To UB, 1×64", read("ub", (1, 64), parts=64), 564.8, 98.9),
    _stream("To UB, 64×64", read("ub", (64, 64)), 233.5, 97.2),
    _stream("To UB, 64×1024", read("ub", _LARGE), 215.8, 96.9),
    _stream("To L1, 64×64", read("l1", (64, 64)), 300.7, 97.8),
    _stream("To L1, 64×256", read("l1", (64, 256)), 230.2, 97.2),
    _stream("To UB, unaligned", read("ub", _LARGE, columns=12287), 275.3, 97.3),
    _stream("To L1, unaligned", read("l1", (64, 256), columns=12287), 438.8, 98.6),
    _stream("To UB 4 times, no hits", read("ub", _LARGE, passes=4), 828.1),
    _stream("To UB 4 times, 75% hits", read("ub", _LARGE, passes=4, slices=4), 365.7),
    _stream("To L1 4 times, no hits", read("l1", _LARGE, passes=4), 899.3),
    _stream("To L1 4 times, 75% hits", read("l1", _LARGE, passes=4, slices=4), 415.0),
)
FITTED, HELD_OUT = ROWS[1::2], ROWS[::2]

_NARROW = gemm((128, 64, 30720), (128, 1280), buffers=2, float_output=True)
_DEEP = gemm(
    (128, 512, 24576), (128, 1024), tile=(128, 64, 128), steps=(8, 8), buffers=2, float_output=True
)
# These enter no fit. The first two GEMMs ran through the high-level API, and the sums name no chip.
SHORT = (
    Row("GEMM 128×64×30720", _NARROW, 7.87, {}, launch_us=0),
    Row("GEMM 128×512×24576", _DEEP, 28.5, {}, launch_us=0),
    Row("100 sums, by 64 and 64", sums(0), 13.0, {}, launch_us=0),
    Row("100 sums, by 8 and 64", sums(1), 8.44, {}, launch_us=0),
    Row("100 sums, by 8, 8 and 8", sums(3), 13.94, {}, launch_us=0),
    Row("GEMM 512×128×128", product(activates=False), 3.19, {}, launch_us=0),
    Row("The same and LeakyRelu", product(activates=True), 4.29, {}, launch_us=0),
    Row("32 barriers", barriers(32), 32 * 2.29, {}, launch_us=0),
)


@dataclass(frozen=True)
class ScalarRow:
    """A published scalar time, and a mean core's operations of LLVM IR in the vendor's source."""

    name: str
    operations: int
    measured_us: float

    def modelled(self, model: CycleModel) -> float:
        instructions = self.operations * INSTRUCTIONS_EACH_OPERATION
        return float(model.counted(instructions) / CHIPS[SOC].mhz)


SCALAR = (
    ScalarRow("Add, 1 core, 8 KiB", 475_144, 231.2),
    ScalarRow("GEMM 8192, two buffers", 664_595, 337.3),
    ScalarRow("Add, 8 KiB", 10_600, 8.22),
    ScalarRow("Add, two buffers", 2_772, 2.8),
)
