"""The quantizers inside a squeeze-and-excite, as `squeeze/integers.h` rounds to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from im2cube.a2.ops.conv.cube import extended
from im2cube.a2.ops.conv.integers import activating
from im2cube.a2.ops.gate import GAINS
from im2cube.a2.stages import StageList
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import as_int8
from im2cube.a2.tiling.epilogue import Quantizing
from im2cube.common.integers import round_up
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.reshape import Reshape
from im2cube.graph.ops.weighted import Weighted
from im2cube.lowering.requantization import Requantization
from im2cube.model import Quantization


@dataclass(frozen=True, eq=False)
class Ending:
    """What follows a product: its own quantizer, and perhaps an activation with others."""

    sums: Requantization
    scale: float
    then: Quantizing | None = None

    @property
    def activation(self) -> Activation | None:
        return self.then.activation if self.then else None

    def fields(self, stages: StageList) -> dict[str, Any]:
        """The fields of a `RoundingTiling`."""
        sums, then = self.sums, self.then
        count = round_up(len(sums.multiplier), constant("PLANE_LANES"))
        ends = {"low": sums.low - sums.zero_point, "high": sums.high - sums.zero_point}
        return {
            "multipliers": stages.constant(extended(sums.multiplier, count)),
            "sums": {"scale": self.scale, **ends},
            "gate": _grid(then.gate) if then and then.gate else None,
            "result": _grid(then.result) if then else None,
        }


@dataclass(frozen=True, eq=False)
class QuantizedSqueeze:
    """The quantizers of a squeeze-and-excite whose steps all go from 8 bits to 8 bits."""

    image: Quantization
    means: Quantization
    hidden: Ending
    gate: Ending
    gain: float  # from the product of the image's steps and the gate's, to the result's
    zero_point: int

    @classmethod
    def of(cls, parts: Sequence[Step], graph: Graph) -> "QuantizedSqueeze | None":
        """From a `Squeeze`'s parts, or None if the kernels cannot round as those do."""
        pool, *between, last = parts
        *curve, product = last.parts or (last,)
        if not (pool.is_quantized and product.is_quantized):
            return None
        endings: list[Ending] = []
        for step in (*between, *curve):
            if not step.is_quantized:
                if not isinstance(step.op, Reshape):
                    return None
            elif isinstance(step.op, Weighted) and not (step.op.dequantizes or step.parts):
                scale = as_int8(graph.tensors[step.outputs[0]]).scale
                endings.append(Ending(Requantization.of(step, graph), scale))
            elif endings and not endings[-1].then and (then := activating(step, graph)):
                endings[-1] = replace(endings[-1], then=then)
            else:
                return None
        image, means, result, left, right = (
            as_int8(graph.tensors[name])
            for name in (*pool.inputs, *pool.outputs, *product.outputs, *product.inputs)
        )
        gain = left.scale * right.scale / result.scale
        if len(endings) != 2 or not GAINS[0] <= gain <= GAINS[1]:
            return None
        return cls(image, means, endings[0], endings[1], gain, result.zero_point)

    def image_fields(self, pixels: int) -> dict[str, Any]:
        """The fields of an `IntegerImageTiling`."""
        own = {"scale": self.image.scale, "zeroPoint": self.image.zero_point}
        return {**own, "pixels": pixels, "means": _grid(self.means)}


def _grid(kind: Quantization) -> dict[str, Any]:
    ends = np.iinfo(np.int8)
    low, high = ends.min - kind.zero_point, ends.max - kind.zero_point
    return {"scale": kind.scale, "low": low, "high": high}
