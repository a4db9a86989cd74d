"""Kernels of a few lines, written beside the tests that run them and compiled once a module."""

import ctypes
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

from im2cube.common.files import bundled
from im2cube.sim import KernelFault, KernelFile, compiler, recorder

PRELUDE = """
#include "kernel_operator.h"
using namespace AscendC;

template <typename T = half>
GlobalTensor<T> Gm(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
    return tensor;
}
#define MEMORY(Name, position)                                       \\
    template <typename T = half>                                     \\
    LocalTensor<T> Name(uint32_t byte = 0, uint32_t size = 1 << 20) { \\
        return LocalTensor<T>(TPosition::position, byte, size);      \\
    }
MEMORY(Ub, VECCALC) MEMORY(L1, A1) MEMORY(L0A, A2) MEMORY(L0B, B2) MEMORY(L0C, CO1) MEMORY(Bt, C2)
MEMORY(Fb, C2PIPE2GM)
#define DRAIN PipeBarrier<PIPE_ALL>()
#define SET(event, id) SetFlag<HardEvent::event>(id)
#define WAIT(event, id) WaitFlag<HardEvent::event>(id)
#define SYNC(event) SET(event, 0), WAIT(event, 0)
"""
_KINDS = {
    "cube": "__cube__",
    "vector": "__vector__",
    "mix": "__mix__(1, 2)",
    "pairs": "__mix__(0, 1)",
}
_MARK = "// here"


class Snippets:
    """Call it with a kernel's kind and body. The body sees `x`, `y`, `z` and integers `p[i]`."""

    def __init__(self, auto_sync=False, prelude=""):
        self._source, self._auto_sync = [PRELUDE + prelude], auto_sync

    def __call__(self, kind, body):
        name = f"kernel{len(self._source)}"
        self._source.append(
            f'extern "C" __global__ {_KINDS[kind]} void {name}'
            f'(const int32_t* p, GM_ADDR x, GM_ADDR y, GM_ADDR z) {{\n#line 1 "{name}"\n{body}\n}}'
        )
        return Snippet(self, name, body)

    @cached_property
    def file(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "snippets.asc")
            path.write_text("\n".join(self._source))
            return KernelFile(path, auto_sync=self._auto_sync)


@dataclass
class Snippet:
    snippets: Snippets
    name: str
    body: str

    def __call__(self, *arrays, p=(), blocks=1):
        spare = [np.zeros(1 << 16, np.uint8) for _ in range(3 - len(arrays))]
        self.snippets.file.run(self.name, blocks, np.array(p, np.int32), *arrays, *spare)

    def fails(self, words, *arrays, **keywords):
        """The fault must have these words, and name the line marked `// here`, or the last one."""
        lines = self.body.splitlines()
        marked = [number for number, line in enumerate(lines, 1) if _MARK in line] or [len(lines)]
        with pytest.raises(KernelFault) as caught:
            self(*arrays, **keywords)
        assert words in str(caught.value)
        for number in marked:
            assert f"{self.name}:{number} " in f"{caught.value} "


def compile_plain(path):
    """A file's host build, which records as the shipped kernels do, but counts nothing."""
    recorder.library()
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernel.so")
        compiler.link(path, built, "-I", bundled("include"), "-I", bundled("ascend"), "-xc++", path)
        return ctypes.CDLL(str(built))


def values(shape, dtype=np.float16, seed=0):
    """Small whole numbers, so that sums and products are exact."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def fractals(matrix):
    """A matrix as row-major fractals of 16 rows by 32 bytes (Zz), zero-filled."""
    c0 = 32 // matrix.itemsize
    padded = np.pad(matrix, ((0, -matrix.shape[0] % 16), (0, -matrix.shape[1] % c0)))
    return padded.reshape(-1, 16, padded.shape[1] // c0, c0).swapaxes(1, 2).copy()
