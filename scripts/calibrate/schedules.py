"""The published schedules, as launches of our kernels."""

import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from im2cube.a2.ops.conv.cube import launch_conv
from im2cube.a2.ops.conv.tiles import ConvTiles
from im2cube.a2.ops.elementwise import launch_elementwise
from im2cube.a2.stages import Stage, StageList
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.target.sizes import FRACTAL, KIB
from im2cube.common.arrays import FLOAT16
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.options import Options
from im2cube.graph.ops.conv import Conv
from im2cube.graph.tensors import Types
from im2cube.graph.windows import Window
from im2cube.sim import recorder
from im2cube.sim.trace import Trace
from scripts.calibrate.counted import compile_counted

SOC = "Ascend910B1"  # 24 cores at 1.85 GHz, as published
ADD_SIZE = 8192 * 8192
READ_ROWS = 12288


@dataclass(frozen=True)
class Schedule:
    record: Callable[[], Trace]
    parts: float = 1  # the launch is one of so many equal parts of the published work
    reuses_l2: bool = False  # whether later parts read what the first one read


def gemm(
    size: int,
    share: tuple[int, int],
    *,
    tile: tuple[int, int, int] = (128, 64, 256),
    steps: tuple[int, int] = (1, 1),
    buffers: int = 1,
    rows_outer: bool = False,
    float_output: bool = False,
    outer_tiles: int | None = None,
) -> Schedule:
    """`share` is each core's rows and columns, and `tile` is m, k and n."""
    m, k, n = tile
    all_outer = share[0] // m if rows_outer else share[1] // n
    tiling = {
        "size": size,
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
    blocks = ceil_div(size, share[0]) * ceil_div(size, share[1])
    parts = all_outer / tiling["outerTiles"]
    return Schedule(
        partial(_record_own, "gemm.asc", "gemm", "cube", blocks, tiling), parts, reuses_l2=True
    )


def pto_gemm(size: int, outer_tiles: int | None = None) -> Schedule:
    share = size // 4, size // 6
    return gemm(
        size,
        share,
        steps=(4, 4),
        buffers=2,
        rows_outer=True,
        float_output=True,
        outer_tiles=outer_tiles,
    )


def pto_conv(channels: int, height: int, width: int, outputs: int) -> Schedule:
    """The product's conv. Its bands are whole rows: here the fewest that make whole tiles."""

    def record() -> Trace:
        stages = StageList(CHIPS[SOC], Options(soc=SOC))
        source, result = (
            stages.scratch(TensorDesc(Layout.BLOCKED, FLOAT16, (4, count, height, width)))
            for count in (channels, outputs)
        )
        weight, bias = np.zeros((outputs, channels, 3, 3), FLOAT16), np.zeros(outputs, FLOAT16)
        tiles = ConvTiles(
            band_rows=math.lcm(128, width) // width,
            band_columns=width,
            band_planes=1,
            block_groups=1,
            block_columns=256,
            block_depth=3 * 48,
            blocks_outer=False,
            m=128,
            k=48,
            n=256,
            m_unfold=128,
            buffers=2,
            l0c_buffers=1,
        )
        conv = Conv(weight, bias, Window((3, 3), pads=(1, 1, 1, 1)))
        launch_conv(stages, conv, Types.of(FLOAT16), source, result, tiles=tiles)
        return _record_stage(*stages.stages)

    return Schedule(record)


def add(cores: int, piece_kib: int, buffers: int, parts: int = 1) -> Schedule:
    """The product's element-wise kernel."""

    def record() -> Trace:
        stages = StageList(CHIPS[SOC], Options(soc=SOC, buffers=buffers))
        desc = TensorDesc(Layout.PLAIN, FLOAT16, (1, 1, 1, ADD_SIZE // parts))
        x, y, z = (stages.scratch(desc) for _ in range(3))
        launch_elementwise(stages, x, y, None, z)
        (stage,) = stages.stages
        epilogue = stage.fields["epilogue"] | {"tile": piece_kib * KIB // FLOAT16.itemsize}
        fields = {**stage.fields, "cores": cores, "epilogue": epilogue}
        return _record_stage(replace(stage, blocks=cores, fields=fields))

    return Schedule(record, parts)


def add_past_l2() -> Schedule:
    tiling = {"size": ADD_SIZE, "tile": 16256}
    return Schedule(partial(_record_own, "streams.asc", "add_past_l2", "vector", 48, tiling))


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
    return Schedule(
        partial(_record_own, "streams.asc", f"read_to_{target}", kind, blocks, tiling), parts
    )


def _record_stage(stage: Stage) -> Trace:
    kernel, buffers = kernels()[stage.kernel], stage.buffers()
    offsets = accumulate((round_up(buffer.size, FRACTAL) for buffer in buffers), initial=0)
    packed = kernel.pack(stage.resolved(dict(zip(buffers, offsets, strict=False))))
    return _record(recorder.library(), kernel.name, packed, kernel.kind, stage.blocks)


def _record_own(file: str, name: str, kind: str, blocks: int, fields: Mapping[str, int]) -> Trace:
    return _record(_library(file), name, bytes(tiling_struct(fields)), kind, blocks)


def tiling_struct(fields: Mapping[str, int]) -> ctypes.Structure:
    """The kernels beside this file take structs of `uint32_t` alone."""
    members = {"_fields_": [(name, ctypes.c_uint32) for name in fields]}
    struct: ctypes.Structure = type("Tiling", (ctypes.Structure,), members)(**fields)
    return struct


@cache
def _library(file: str) -> ctypes.CDLL:
    return compile_counted(Path(__file__).with_name(file))


def _record(library: ctypes.CDLL, name: str, tiling: bytes, kind: str, blocks: int) -> Trace:
    """Unchecked, since the published copies race on purpose. Timing needs no real memory."""
    arena = np.zeros(1, np.uint8)
    return recorder.record_counted(library, name, tiling, kind, blocks, arena, CHIPS[SOC])
