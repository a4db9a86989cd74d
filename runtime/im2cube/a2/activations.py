"""Activations and residual adds as Vector work: tilings for `activation.h` and `finisher.h`."""

from typing import Any

from im2cube.a2.stages import TYPE_CODES, StageList, Stored
from im2cube.a2.tiling.streaming import largest_tile, stream_tile
from im2cube.common.arrays import BFLOAT16, DType
from im2cube.common.integers import ceil_div, round_up
from im2cube.common.wording import counted
from im2cube.graph.ops.activation import Activation

# For each kind, in the order of its code: the scratch tiles that it needs, and its instructions.
_KINDS: dict[str | None, tuple[int, int]] = {
    None: (0, 0),
    "relu": (0, 1),
    "clip": (0, 2),
    "leaky_relu": (0, 1),
    "hard_sigmoid": (0, 4),
    "hard_swish": (1, 5),
    "sigmoid": (1, 7),
    "silu": (1, 6),
    "gelu_tanh": (1, 9),
    "gelu": (2, 38),
}
ACTIVATION_CODES = {kind: code for code, kind in enumerate(_KINDS)}

_GRAIN = 256  # elements: cores and tiles meet on 512-byte bounds


def activation_fields(activation: Activation | None) -> dict[str, Any]:
    if activation is None:
        return {"kind": 0, "alpha": 0.0, "beta": 0.0}
    code = ACTIVATION_CODES[activation.kind]
    return {"kind": code, "alpha": activation.alpha, "beta": activation.beta}


def scratch_tiles(activation: Activation | None) -> int:
    return _KINDS[activation.kind if activation else None][0]


def float_passes(activation: Activation | None) -> int:
    """About how many cycles the activation takes for a repeat of floats."""
    return _KINDS[activation.kind if activation else None][1]


def stays_narrow(activation: Activation | None, dtype: DType) -> bool:
    """Whether it is applied in the tensor's own type, with no detour through fp32."""
    return dtype != BFLOAT16 and (activation is None or activation.kind in ("relu", "clip"))


def finish_fields(
    stages: StageList,
    source: Stored,
    addend: Stored | None,
    activation: Activation | None,
    output: Stored,
    size: int | None = None,
) -> dict[str, Any]:
    """A `FinishTiling`. With `size`, tiles suit a pass over that many elements."""
    dtype = output.form.dtype
    scratch = max(scratch_tiles(activation), addend is not None)
    float_tiles = 0 if stays_narrow(activation, dtype) else 1 + scratch
    needs = (dtype.itemsize * (3 if addend else 2), 4 * float_tiles)
    tile = largest_tile(stages, *needs) // _GRAIN * _GRAIN
    if size is not None:
        tile = min(tile, round_up(stream_tile(stages, size, *needs), _GRAIN))
    return {
        "source": source,
        "addend": addend or 0,
        "output": output,
        "hasAddend": addend is not None,
        "tile": tile,
        "floatTiles": float_tiles,
        "buffers": stages.options.buffers,
        "activation": activation_fields(activation),
    }


def launch_elementwise(
    stages: StageList,
    source: Stored,
    addend: Stored | None,
    activation: Activation | None,
    output: Stored,
) -> str:
    """output = activation(source + addend), all of one form. Returns the tiling, for people."""
    size = output.form.size
    finish = finish_fields(stages, source, addend, activation, output, size)
    cores = min(ceil_div(size, _GRAIN), stages.chip.vector_cores)
    stages.launch(
        "elementwise",
        cores,
        finish=finish,
        type=TYPE_CODES[output.form.dtype],
        cores=cores,
        size=size,
        grain=_GRAIN,
    )
    return f"{finish['tile']} a tile, {counted(cores, 'core')}"
