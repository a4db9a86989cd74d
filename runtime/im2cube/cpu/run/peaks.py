"""The roofline of this machine, as measured."""

from im2cube.common.arrays import FLOAT32
from im2cube.cpu import abi
from im2cube.cpu.plan.builder import Builder, Target
from im2cube.cpu.plan.program import Buffer
from im2cube.cpu.run.native import ThreadPool, features
from im2cube.cpu.run.runner import Runner
from im2cube.execution.device import Peaks

ROUNDS = 10_000
COPY_BYTES = 2 * 1024 * 1024  # source and target fit in L3 but not L2, like a small model
REPEATS = 200


def measure_peaks(target: Target, in_integers: bool = False) -> Peaks:
    """The peak rates of multiply-adds in registers, and of copying memory.

    Each is one thread's best short run times the threads, so a busy machine cannot lower it.
    """
    alone = Target(target.instruction_set, threads=1)
    arithmetic, copy, bfloat = Builder(alone), Builder(alone), target.precision == "bf16"
    sums = abi.constants()["kPeakSums"]
    results = Buffer((sums + 1) * arithmetic.lanes * FLOAT32.itemsize)
    if in_integers:
        dot, depth = ("quads", 4) if target.has_dot else ("pairs", 2)
        layer = arithmetic.layer("IntegerPeak", target=results, dot=dot)
    else:
        layer, depth = arithmetic.layer("Peak", target=results, bfloat=bfloat), 2 if bfloat else 1
    arithmetic.spread(layer, ROUNDS)
    copy.copy((COPY_BYTES,), (Buffer(COPY_BYTES), (1,)), (Buffer(COPY_BYTES), (1,)), size=1)
    macs = ROUNDS * sums * arithmetic.lanes * depth
    cores = min(target.threads, features().cores)
    return Peaks(cores * macs / _best_us(arithmetic), cores * 2 * COPY_BYTES / _best_us(copy))


def _best_us(builder: Builder) -> float:
    runner = Runner(builder.program, (), builder.target.instruction_set.name, ThreadPool(1))
    runs = [runner.new_times() for _ in range(REPEATS)]
    with runner.workspace(()) as workspace:
        workspace.arena.fill(1)  # untouched pages would all be one page of zeros
        for times in runs:
            runner.run(workspace, 0, 1, times)
    return float(min(times.durations.sum() for times in runs))
