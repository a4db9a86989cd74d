"""A graph made ready for the CPU."""

import itertools
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.cpu.plan.compiler import Compiled
from im2cube.cpu.plan.program import CpuBuffer
from im2cube.cpu.plan.tensors import decode
from im2cube.cpu.run.runner import CpuRunner, RunTimes
from im2cube.cpu.target import new_array
from im2cube.execution.device import Peaks, PlanStep, Profile, StepTime, StepValues
from im2cube.graph import Graph


class CpuExecutable:
    """The `Executable` of the `cpu` device."""

    def __init__(
        self, graph: Graph, compiled: Compiled, runner: CpuRunner, peaks: Callable[[], Peaks]
    ) -> None:
        # The graph itself is not kept, so that its unpacked weights can be freed.
        self._tensors, self._constants = compiled.graph.tensors, graph.constants
        self._compiled, self._runner, self._peaks = compiled, runner, peaks
        self.limits: Mapping[str, float] = {}  # every tensor is in fp32

    @property
    def steps(self) -> Sequence[PlanStep]:
        return self._compiled.steps

    @property
    def memory(self) -> Mapping[str, int]:
        buffers = self._compiled.program.buffers
        weights = sum(buffer.size for buffer in buffers if buffer.data is not None)
        return {"weights": weights, "activations": self._runner.workspace_size}

    @property
    def holdings(self) -> Mapping[int, int]:
        """Its constants. The arena is the device's, however many plans there are."""
        arrays = (buffer.data for buffer in self._compiled.program.buffers)
        return {id(array): array.nbytes for array in arrays if array is not None}

    def run(self, feeds: Values, times: RunTimes | None = None) -> dict[str, Array]:
        arrays, outputs = self._external(feeds)
        self._runner.run_all(arrays, times)
        return outputs

    def run_many(self, feeds: Iterable[Values]) -> Iterator[dict[str, Array]]:
        return map(self.run, feeds)

    def trace(self, feeds: Values) -> Iterator[StepValues]:
        compiled, runner, constants = self._compiled, self._runner, dict(self._constants)
        arrays, _ = self._external(feeds)
        buffers = (*compiled.inputs.values(), *compiled.outputs.values())
        external = dict(zip(buffers, arrays, strict=True))
        whole: dict[CpuBuffer, Array] = {}  # what passes through line buffers
        last_reader = {
            each.buffer.root: step
            for step, held in zip(compiled.steps, compiled.descriptors, strict=True)
            for each in held.values()
        }
        with runner.workspace(arrays) as workspace:

            def contents(buffer: CpuBuffer) -> Array:
                if (array := external.get(buffer, buffer.data)) is not None:
                    return array.reshape(-1).view(np.uint8)
                if buffer.root in whole:
                    return whole[buffer.root][buffer.offset :]
                return workspace.arena[runner.offsets[buffer] :][: buffer.size]

            stages = itertools.pairwise(compiled.program.steps)
            for step, held, bounds in zip(
                compiled.steps, compiled.descriptors, stages, strict=True
            ):
                for stage in range(*bounds):
                    # It then runs as it ships, so a fault in a line buffer shows in its results.
                    whole |= runner.fill_line_buffers(workspace, stage)
                    runner.run(workspace, stage, stage + 1)
                read = {
                    name: decode(descriptor, self._tensors[name], contents(descriptor.buffer))
                    for name, descriptor in held.items()
                }
                whole = {
                    b: each for b, each in whole.items() if last_reader.get(b, step) is not step
                }
                values = ChainMap(read, constants)
                yield StepValues(
                    {name: values[name] for name in step.inputs},
                    {name: values[name] for name in step.outputs},
                )

    def profile(self, feeds: Values, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        """Times each step inside whole inferences, so that the caches are as in a real run."""
        runs, totals = [self._runner.new_times() for _ in range(warmup + repeats)], []
        for times in runs:
            start = time.perf_counter()
            self.run(feeds, times)
            totals.append((time.perf_counter() - start) * 1e6)
        durations = np.array([self._runner.step_times(times) for times in runs[warmup:]])
        steps = tuple(StepTime(tuple(samples)) for samples in durations.T.tolist())
        return Profile("measured", tuple(totals[warmup:]), steps, self._peaks())

    def close(self) -> None:
        self._runner.close()

    def _external(self, feeds: Values) -> tuple[list[Array], dict[str, Array]]:
        """The arrays of the program's inputs and outputs, and the outputs by name."""
        arrays, outputs = [], {}
        for name in self._compiled.inputs:
            arrays.append(x if (x := feeds[name]).flags.aligned else x.copy())
        for name in self._compiled.outputs:
            outputs[name] = new_array(self._tensors[name].shape, self._tensors[name].dtype)
        return [*arrays, *outputs.values()], outputs
