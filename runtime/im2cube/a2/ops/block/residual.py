"""A quantized Add as an Mmad: whole factors for its two inputs, and one scale for their sum."""

from functools import lru_cache

import numpy as np

from im2cube.a2.ops.block.scaling import Epilogue
from im2cube.a2.ops.conv.integers import fixpipe_scales
from im2cube.a2.tiling.epilogue import QuantizedSum
from im2cube.common.arrays import FLOAT32, Array
from im2cube.lowering.requantization import short_multiplier

_MOST_FACTOR = 127
_MOST_PARTS = 4
# The share of all pairs of inputs that may be off by one: what is sought, and what will do.
_GOOD, _PASSABLE = 0.015, 0.03
_TRIED = 4


def as_product(add: QuantizedSum) -> Epilogue | None:
    """None if an Mmad and Fixpipe cannot compute it closely enough."""
    zeros = tuple(each.zero_point for each in (*add.terms, add.result))
    if not (add.terms and add.is_free and (found := _whole_factors(add.ratios, zeros))):
        return None
    *factors, multiplier = found
    parts = [
        tuple(np.clip(np.array(factors) - first, 0, _MOST_FACTOR).tolist())
        for first in range(0, int(max(factors)), _MOST_FACTOR)
    ]
    bias = -int(np.dot(factors, zeros[:2]))
    scale = fixpipe_scales(np.array([multiplier], FLOAT32), zeros[2])
    return Epilogue(tuple(parts), add.has_relu, bias, int(scale[0]))


@lru_cache(maxsize=1024)
def _whole_factors(
    ratios: tuple[float, ...], zeros: tuple[int, ...]
) -> tuple[float, float, float] | None:
    """Two factors in as few parts as will do, and the multiplier that makes them the ratios."""
    wanted, values = np.array(ratios), np.arange(-128, 128)
    a, b = values[:, None] - zeros[0], values - zeros[1]

    def results(of_a: float, of_b: float) -> Array:
        return np.asarray(np.clip(np.rint(of_a * a + of_b * b) + zeros[2], -128, 127))

    exact = results(*ratios)
    is_inside = abs(exact + 0.5) < 127
    if not is_inside.any():
        return None
    for parts in range(1, _MOST_PARTS + 1):
        factors = np.rint(np.arange(1, parts * _MOST_FACTOR + 1)[:, None] * wanted / wanted.max())
        multipliers = short_multiplier(
            (factors @ wanted / (factors**2).sum(axis=1)).astype(FLOAT32)
        )
        reached = factors * multipliers[:, None]
        nearest = np.argsort(np.linalg.norm(reached - wanted, axis=1), kind="stable")[:_TRIED]
        errors = [abs(results(*reached[index]) - exact) for index in nearest]
        shares = [error[is_inside].mean() if error.max() <= 1 else 1 for error in errors]
        if min(shares) <= (_GOOD if parts < _MOST_PARTS else _PASSABLE):
            best = nearest[np.argmin(shares)]
            return float(factors[best, 0]), float(factors[best, 1]), float(multipliers[best])
    return None
