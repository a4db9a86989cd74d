"""Activations and residual adds as Vector work: tilings for `activation.h` and `epilogue.h`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant, headers
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.a2.tiling.streaming import largest_tile, stream_tile
from im2cube.common.arrays import BFLOAT16, FLOAT32, Array, DType
from im2cube.common.integers import round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation, WithEpilogue
from im2cube.lowering import Refusal, Verdict
from im2cube.model import Quantization

_NONE = Activation("none")
_UNUSED = Quantization(0.0, 0)
_BYTES = np.arange(256, dtype=np.uint8)
GRAIN = 256  # elements: tiles, and the cores' shares, start on multiples of 512 bytes
_LONGEST_SUM = constant("MAX_REPEATS") * constant("REPEAT_FLOATS")


@dataclass(frozen=True)
class QuantizedSum:
    """The epilogue in int8: it adds two terms, if it has any, and clips to `low` and `high`."""

    result: Quantization
    low: int
    high: int
    terms: tuple[Quantization, ...] = ()

    @property
    def ratios(self) -> tuple[float, ...]:
        return tuple(term.scale / self.result.scale for term in self.terms)

    @property
    def has_relu(self) -> bool:
        return self.low == self.result.zero_point > -128

    @property
    def is_free(self) -> bool:
        """Whether Fixpipe can do the clipping, with its saturation and its ReLU."""
        return self.high == 127 and (self.low == -128 or self.has_relu)

    def fields(self) -> dict[str, Any]:
        """The fields of a `QuantizedSumTiling`."""
        offset = -sum(term.zero_point * term.scale for term in self.terms) / self.result.scale
        factors = dict(zip(("factor", "addendFactor"), self.ratios or (0, 0), strict=True))
        ends = {"zeroPoint": self.result.zero_point, "low": self.low, "high": self.high}
        unused = dict.fromkeys(("sourceScale", "gateScale", "sourceZeroPoint", "gateZeroPoint"), 0)
        return {**factors, "offset": offset, "looksUp": False, **ends, **unused}


@dataclass(frozen=True, eq=False)
class Quantizing:
    """The epilogue in floats to int8: it adds any int8 residual, activates, and quantizes."""

    result: Quantization
    activation: Activation | None
    residual: Quantization | None = None
    gains: Array | None = None  # a factor for each channel, after the activation
    source: Quantization | None = None  # None if it is fp16
    gate: Quantization | None = None  # of the activation, if that then multiplies its own input

    @property
    def looks_up(self) -> bool:
        """Whether a table of the 256 results is faster. A Gather is slow, but a gate is slower."""
        return self.gate is not None

    def fields(self) -> dict[str, Any]:
        """The fields of a `QuantizedSumTiling`."""
        added, source, gate = (each or _UNUSED for each in (self.residual, self.source, self.gate))
        return {
            "factor": (gate.scale or 1) / self.result.scale,
            "addendFactor": added.scale,
            "offset": -added.zero_point * added.scale,
            "sourceScale": source.scale,
            "gateScale": gate.scale,
            "sourceZeroPoint": source.zero_point,
            "gateZeroPoint": gate.zero_point,
            "zeroPoint": self.result.zero_point,
            "low": -128,
            "high": 127,
            "looksUp": self.looks_up,
        }

    def factors(self) -> Array:
        """For each plane, the factors of two pixels, which fill a repeat. Empty without gains."""
        gains = np.zeros(0) if self.gains is None else self.gains
        planes = np.pad(gains / self.result.scale, (0, -len(gains) % DATABLOCK))
        return np.tile(planes.reshape(-1, DATABLOCK), 2).astype(FLOAT32)


def has_kernel(activation: Activation) -> bool:
    return activation.kind in headers().enum("ActivationKind")


def accepts_activation(op: Activation | WithEpilogue, step: Step, graph: Graph) -> Verdict:
    """Refuses a step whose activation, alone or in its epilogue, has no kernel."""
    activation = op.activation if isinstance(op, WithEpilogue) else op
    if activation is None or has_kernel(activation):
        return True
    return Refusal(f"no kernel for {activation.kind}")


def activation_fields(activation: Activation | None) -> dict[str, Any]:
    """The fields of an `ActivationTiling`."""
    return asdict(activation or _NONE)


def scratch_tiles(activation: Activation | None) -> int:
    return _constants(activation)["SCRATCH_TILES"]


def float_passes(activation: Activation | None) -> int:
    """About how many cycles the activation takes for a repeat of floats."""
    return _constants(activation)["PASSES"]


def stays_narrow(activation: Activation | None, dtype: DType) -> bool:
    """Whether an activation is applied in the tensor's own type, with no detour through fp32."""
    return dtype != BFLOAT16 and bool(_constants(activation).get("ONLY_CLAMPS"))


def epilogue_fields(
    stages: StageList,
    source: Stored,
    addend: Stored | None,
    function: Activation | QuantizedSum | Quantizing | None,
    output: Stored,
    size: int | None = None,
    summed_planes: int = 0,
) -> dict[str, Any]:
    """The fields of an `EpilogueTiling`.

    Tiles are as large as fit, or with `size`, suit that many elements. They leave room for a core
    to sum so many planes of the output.
    """
    dtype = output.desc.dtype
    quantized = function if isinstance(function, QuantizedSum | Quantizing) else None
    activation = function if isinstance(function, Activation) else None
    factors = np.zeros(0)
    if isinstance(function, Quantizing):
        activation, factors = function.activation, function.factors()
    looks_up = isinstance(function, Quantizing) and function.looks_up
    loaded = _BYTES if looks_up else factors
    scratch = max(scratch_tiles(activation), addend is not None)
    if quantized:
        float_tiles = 2 + max(scratch, 1)
    else:
        float_tiles = max(0 if stays_narrow(activation, dtype) else 1 + scratch, summed_planes > 0)
    queued = source.desc.dtype.itemsize + dtype.itemsize * (2 if addend else 1)
    needs = (queued, 4 * float_tiles)
    tile = largest_tile(stages, *needs) - (3 * _BYTES.size if looks_up else factors.nbytes) // sum(
        needs
    )
    if summed_planes:
        # A plane's sums and its mean take less room than 48 elements of the tile.
        tile = min(tile - 48 * summed_planes, _LONGEST_SUM)
    tile = tile // GRAIN * GRAIN
    if size is not None:
        tile = min(tile, round_up(stream_tile(stages, size, *needs), GRAIN))
    return {
        "source": source,
        "addend": addend or 0,
        "output": output,
        "factors": stages.constant(loaded) if len(loaded) else 0,
        "factorPlanes": len(factors),
        "hasAddend": addend is not None,
        "addsLast": False,
        "tile": tile,
        "floatTiles": float_tiles,
        "buffers": stages.options.buffers,
        "activation": activation_fields(activation),
        "quantized": quantized and quantized.fields(),
    }


def _constants(activation: Activation | None) -> dict[str, int]:
    """The constants of an activation's struct in `kernels/ascend/activations`."""
    return headers().constants(f"{(activation or _NONE).title}Activation")
