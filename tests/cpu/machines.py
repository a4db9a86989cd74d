"""Runs a test's net with one instruction set: in this process, or through native/replay.cpp."""

import shlex
import subprocess
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from im2cube.common.options import Options
from im2cube.cpu import CpuDevice, features
from im2cube.cpu.ops.conv import block, col2im, dense, integer, volume, winograd
from im2cube.cpu.plan import bands, builder
from im2cube.cpu.plan.compiler import compile_graph
from im2cube.cpu.run.native import has_dot
from im2cube.cpu.target import INSTRUCTION_SETS, Target
from im2cube.execution.pipeline import type_graph

# With these budgets, a test's small tensors are divided into many tasks, as large ones are.
SMALL_BUDGETS = (
    mock.patch.object(builder, "TASK_ELEMENTS", 16),
    mock.patch.multiple(dense, LEFT_STRIP_BYTES=1, TASK_PIXELS=7, TASK_VECTORS=1),
    mock.patch.multiple(winograd, TRANSFORMED_BYTES=1, L2_BYTES=1),
    mock.patch.object(integer, "STRIP_BYTES", 1),
    mock.patch.multiple(
        bands, LARGE_BYTES=1, LARGE_WITH_THREADS=1, BAND_BYTES=32_768, MOST_REPEATED=1
    ),
    mock.patch.object(volume, "BAND_BYTES", 1),
    mock.patch.object(col2im, "BAND_BYTES", 1024),
    mock.patch.multiple(block, BAND_BYTES=16_384, STRIP_ROWS=3, SMALL_PLANE=60),
)


@dataclass(frozen=True)
class Machine:
    instruction_set: str
    replay: str | None = None  # the command
    has_dot: bool = False

    def forms(self):
        """This machine with each form of the 8-bit dot product that it has. qemu has Arm's."""
        is_emulated = self.instruction_set not in features().instruction_sets
        has_both = is_emulated or has_dot(self.instruction_set)
        return [replace(self, has_dot=each) for each in (False, True)[: 1 + has_both]]

    def run(self, net, *outputs, threads=3, fuse=True, precision="fp32"):
        options = Options(threads=threads, fuse=fuse, precision=precision)
        with mock.patch("im2cube.cpu.device.has_dot", return_value=self.has_dot):
            device = CpuDevice(options, None if self.replay else self.instruction_set)
        graph = type_graph(net.graph(*outputs, fuse=fuse, device=device), device, fuse=fuse)
        if self.replay:
            instruction_set = INSTRUCTION_SETS[self.instruction_set]
            target = Target(instruction_set, threads, precision, has_dot=self.has_dot)
            results = self._replay(graph, compile_graph(graph, target, fuse=fuse), net, threads)
        else:
            assert all(device.supports(step, graph) for step in graph.steps)
            results = device.compile(graph).run(net.feeds)
        return [results[name] for name in graph.outputs]

    def check(self, net, *outputs, tolerance=2e-6, **settings):
        """Within `tolerance` of the largest finite magnitude, with the same NaNs and infinities."""
        results = self.run(net, *outputs, **settings)
        with np.errstate(all="ignore"):
            wanted = net.expected(*outputs)
        for actual, expected in zip(results, wanted, strict=True):
            assert actual.shape == expected.shape
            scale = np.abs(expected).max(where=np.isfinite(expected), initial=1)
            np.testing.assert_allclose(actual.astype(np.float64), expected, 0, tolerance * scale)

    def check_bits(self, net, *outputs, **settings):
        wanted = net.expected(*outputs, float_type=None)
        for actual, expected in zip(self.run(net, *outputs, **settings), wanted, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            assert actual.tobytes() == expected.tobytes()

    def _replay(self, graph, compiled, net, threads):
        program = compiled.program
        feeds = {buffer: net.feeds[name] for name, buffer in compiled.inputs.items()}
        names = {buffer: name for name, buffer in compiled.outputs.items()}
        infos = [
            (
                b.size,
                b.root.per_thread,
                b in names,
                program.buffers[b.root],
                b.offset,
                program.origins(b),
            )
            for b in program.buffers
        ]
        arrays = [*program.tables(), np.array(infos, np.int64)]
        arrays += [feeds.get(buffer, buffer.data) for buffer in program.buffers]
        blocks = [b"" if array is None else array.tobytes() for array in arrays]
        done = subprocess.run(
            [*shlex.split(self.replay), self.instruction_set, str(threads)],
            input=b"".join(len(block).to_bytes(8, "little") + block for block in blocks),
            capture_output=True,
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        results, offset = {}, 0
        for buffer in filter(names.__contains__, program.buffers):
            tensor = graph.tensors[names[buffer]]
            flat = np.frombuffer(done.stdout, tensor.dtype, tensor.size, offset)
            results[names[buffer]], offset = flat.reshape(tensor.shape), offset + buffer.size
        return results
