"""The published schedules, as launches of the small kernels beside this file."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from im2cube.a2.target.chips import CHIPS
from im2cube.common.integers import ceil_div
from im2cube.sim import recorder
from im2cube.sim.trace import Trace
from scripts.calibrate.counted import compile_counted

SOC = "Ascend910B1"  # 24 cores at 1.85 GHz, as published
ADD_ROWS = ADD_COLUMNS = 8192
READ_ROWS = 12288


@dataclass(frozen=True)
class Schedule:
    file: str
    kernel: str
    kind: str
    blocks: int
    tiling: Mapping[str, int]
    parts: float = 1  # the launch is one of so many equal parts of the published work
    reuses_l2: bool = False  # whether later parts read what the first one read

    def struct(self) -> ctypes.Structure:
        members = {"_fields_": [(name, ctypes.c_uint32) for name in self.tiling]}
        struct: ctypes.Structure = type("Tiling", (ctypes.Structure,), members)(**self.tiling)
        return struct

    def record(self) -> Trace:
        """Unchecked, since the published copies race on purpose. Timing needs no real memory."""
        where = self.kind, self.blocks, np.zeros(1, np.uint8), CHIPS[SOC]
        return recorder.record_counted(
            _library(self.file), self.kernel, bytes(self.struct()), *where
        )


@cache
def _library(file: str) -> ctypes.CDLL:
    return compile_counted(Path(__file__).with_name(file))


def gemm(
    shape: tuple[int, int, int],
    share: tuple[int, int],
    *,
    tile: tuple[int, int, int] = (128, 64, 256),
    steps: tuple[int, int] = (1, 1),
    buffers: int = 1,
    rows_outer: bool = False,
    float_output: bool = False,
    outer_tiles: int | None = None,
) -> Schedule:
    """`shape` and `tile` are m, k and n, and `share` is each core's rows and columns."""
    m, k, n = tile
    all_outer = share[0] // m if rows_outer else share[1] // n
    tiling = {
        **dict(zip(("rows", "depth", "columns"), shape, strict=True)),
        "coreRows": share[0],
        "coreColumns": share[1],
        "mTile": m,
        "nTile": n,
        "kTile": k,
        "aSteps": steps[0],
        "bSteps": steps[1],
        "l1Buffers": buffers,
        "rowsOuter": rows_outer,
        "outerTiles": outer_tiles or all_outer,
        "floatOutput": float_output,
    }
    blocks = ceil_div(shape[0], share[0]) * ceil_div(shape[2], share[1])
    parts = all_outer / tiling["outerTiles"]
    return Schedule("gemm.asc", "gemm", "cube", blocks, tiling, parts, reuses_l2=True)


def pto_gemm(size: int, outer_tiles: int | None = None) -> Schedule:
    share = size // 4, size // 6
    return gemm(
        (size, size, size),
        share,
        steps=(4, 4),
        buffers=2,
        rows_outer=True,
        float_output=True,
        outer_tiles=outer_tiles,
    )


def pto_conv(channels: int, height: int, width: int, outputs: int, shares: int = 6) -> Schedule:
    tiling = {
        "images": 4,
        "planes": channels // 16,
        "height": height,
        "width": width,
        "outputs": outputs,
        "coreOutputs": outputs // shares,
    }
    return Schedule("convolve.asc", "convolve", "cube", 4 * shares, tiling)


def add(cores: int, tile: int, buffers: int, *, past_l2: bool = False, parts: int = 1) -> Schedule:
    tiling = {
        "size": ADD_ROWS // parts * ADD_COLUMNS,
        "coreSize": ceil_div(ADD_ROWS // parts, cores) * ADD_COLUMNS,
        "tile": tile,
        "buffers": buffers,
        "pastL2": past_l2,
    }
    return Schedule("streams.asc", "add", "vector", cores, tiling, parts)


def sums(block_steps: int) -> Schedule:
    return Schedule("streams.asc", "sum", "vector", 1, {"times": 100, "blockSteps": block_steps})


def product(*, activates: bool) -> Schedule:
    return Schedule("mixed.asc", "product", "mix", 2, {"activates": activates})


def barriers(times: int) -> Schedule:
    return Schedule("mixed.asc", "barriers", "mix", 24, {"times": times})


def read(
    target: str,
    tile: tuple[int, int],
    *,
    columns: int = 12288,
    slices: int = 1,
    passes: int = 1,
    parts: int = 1,
) -> Schedule:
    kind, blocks = {"ub": ("vector", 48), "l1": ("cube", 24)}[target]
    tiling = {
        "coreRows": READ_ROWS // blocks // parts,
        "columns": columns,
        "tileRows": tile[0],
        "tileColumns": tile[1],
        "sliceColumns": columns // slices,
        "passes": passes,
    }
    return Schedule("streams.asc", f"read_to_{target}", kind, blocks, tiling, parts)
