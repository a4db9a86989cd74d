"""The CPU as a device."""

import functools

from im2cube.common.arrays import FLOAT32, DType
from im2cube.common.options import Options
from im2cube.cpu import abi
from im2cube.cpu.plan import compiler
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import CpuBuffer
from im2cube.cpu.run.executable import CpuExecutable
from im2cube.cpu.run.native import ThreadPool, features, has_dot
from im2cube.cpu.run.runner import ArenaPool, CpuRunner
from im2cube.cpu.target import INSTRUCTION_SETS, InstructionSet, Target
from im2cube.errors import DeviceError
from im2cube.execution.device import Observer, Peaks, unobserved
from im2cube.graph import Graph, Operator, Step
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.matmul import MatMul
from im2cube.lowering import Verdict
from im2cube.model import Types

ROUNDS = 10_000
COPY_BYTES = 2 * 1024 * 1024  # source and target fit in L3 but not L2, like a small model
REPEATS = 200
BF16_SPEEDUP = 1.5  # at its peak, to repay rounding the operands. Zen has 2, and Xeons at most 1.
BF16_CHANNELS = 16  # inputs and outputs of a group; fewer do not repay rounding
BF16_UNFOLDED_OUTPUTS = 48  # fewer do not repay writing im2col as well


class CpuDevice:
    """The `cpu` device.

    `instruction_set` is one of `features().instruction_sets`, by default the fastest.
    """

    name = "cpu"

    def __init__(self, options: Options, instruction_set: str | None = None) -> None:
        machine = features()
        instruction_set = instruction_set or machine.instruction_sets[0]
        if instruction_set not in machine.instruction_sets:
            listed = ", ".join(machine.instruction_sets)
            raise DeviceError(f"this processor runs {listed}; got {instruction_set!r}")
        self.precision = options.precision or "fp32"
        offered = machine.precisions if instruction_set == "avx512" else ("fp32",)
        if self.precision not in offered:
            reason = {"bf16": "needs AVX-512 BF16", "fp16": "is for the sim and npu devices"}
            raise DeviceError(
                f"precision on this cpu must be {' or '.join(offered)}; "
                f"got {self.precision}, which {reason[self.precision]}"
            )
        if self.precision == "bf16" and not bf16_pays(INSTRUCTION_SETS[instruction_set]):
            self.precision = "fp32"
        threads = int(options.threads or machine.cores)
        self._options = options
        self._target = Target(
            INSTRUCTION_SETS[instruction_set],
            threads,
            self.precision,
            has_dot=has_dot(instruction_set),
        )
        self._pool, self._arenas = ThreadPool(threads), ArenaPool()
        self._peaks = functools.cache(functools.partial(measure_peaks, self._target))

    @property
    def description(self) -> str:
        threads = self._target.threads
        text = f"{self._target.instruction_set.title}, {threads} thread{'s' * (threads > 1)}"
        is_declined = self._options.precision not in (None, self.precision)
        return text + is_declined * ", in fp32 since bf16 is no faster here"

    def host_kernels(self) -> None:
        return None

    @staticmethod
    def types(op: Operator, working: DType) -> Types:
        """The types of a step: tensors are fp32, but a matrix product may round its operands."""
        operands = working if _gains_from_bf16(op) else FLOAT32
        return Types(operands, operands, FLOAT32, FLOAT32)

    def supports(self, step: Step, graph: Graph) -> Verdict:
        return compiler.REGISTRY.supports(step, graph)

    def compile(self, graph: Graph, observer: Observer = unobserved) -> CpuExecutable:
        compiled = compiler.compile_graph(
            graph, self._target, fuse=self._options.fuse, observer=observer
        )
        external = (*compiled.inputs.values(), *compiled.outputs.values())
        runner = CpuRunner(
            compiled.program, external, self._target.instruction_set.name, self._pool, self._arenas
        )
        observer("plan_memory", compiled.graph)
        in_integers = any(step.is_quantized and graph.macs(step) for step in graph.steps)
        return CpuExecutable(graph, compiled, runner, functools.partial(self._peaks, in_integers))

    def close(self) -> None:
        self._pool.close()
        self._arenas.idle.clear()


def _gains_from_bf16(op: Operator) -> bool:
    """Whether an operator takes less time in bf16, if that multiplies twice as fast."""
    op = op.as_conv() if isinstance(op, MatMul) else op
    if not isinstance(op, Conv):
        return False
    window, inputs, outputs = op.window, op.weight.shape[1], len(op.weight) // op.groups
    if window.strides == (1, 1) and window.kernel in ((3, 3), (1, 3)):
        return False  # Winograd spares as many multiplications or more, and needs fp32
    least = BF16_CHANNELS if op.is_pointwise else BF16_UNFOLDED_OUTPUTS
    return bool(inputs >= BF16_CHANNELS and outputs >= least)


@functools.cache
def bf16_pays(instruction_set: InstructionSet) -> bool:
    """Whether this processor's bf16 dot product is enough faster than its fp32 multiply-add."""
    fp32, bf16 = (_macs_per_us(Target(instruction_set, 1, each)) for each in ("fp32", "bf16"))
    return bf16 >= BF16_SPEEDUP * fp32


def measure_peaks(target: Target, in_integers: bool = False) -> Peaks:
    """The peak rates of multiply-adds in registers, and of copying memory.

    Each is one thread's best short run times the threads, so a busy machine cannot lower it.
    """
    copy = CpuBuilder(Target(target.instruction_set, threads=1))
    copy.copy((COPY_BYTES,), (CpuBuffer(COPY_BYTES), (1,)), (CpuBuffer(COPY_BYTES), (1,)), size=1)
    cores = min(target.threads, features().cores)
    return Peaks(cores * _macs_per_us(target, in_integers), cores * 2 * COPY_BYTES / _best_us(copy))


def _macs_per_us(target: Target, in_integers: bool = False) -> float:
    builder = CpuBuilder(Target(target.instruction_set, threads=1))
    sums, bfloat = abi.constants()["kPeakSums"], target.precision == "bf16"
    results = CpuBuffer((sums + 1) * builder.lanes * FLOAT32.itemsize)
    if in_integers:
        dot, depth = ("quads", 4) if target.has_dot else ("pairs", 2)
        layer = builder.layer("IntegerPeak", target=results, dot=dot)
    else:
        layer, depth = builder.layer("Peak", target=results, bfloat=bfloat), 2 if bfloat else 1
    builder.spread(layer, ROUNDS)
    return ROUNDS * sums * builder.lanes * depth / _best_us(builder)


def _best_us(builder: CpuBuilder) -> float:
    runner = CpuRunner(builder.program, (), builder.target.instruction_set.name, ThreadPool(1))
    runs = [runner.new_times() for _ in range(REPEATS)]
    with runner.workspace(()) as workspace:
        workspace.arena.fill(1)  # untouched pages would all be one page of zeros
        for times in runs:
            runner.run(workspace, 0, 1, times)
    return float(min(times.durations.sum() for times in runs))
