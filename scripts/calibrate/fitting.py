"""Least squares on the logarithms of times and of constants."""

from collections.abc import Callable, Mapping
from dataclasses import fields

import numpy as np

from im2cube.a2.target.cycles import CycleModel
from im2cube.common.arrays import Array

FITTED_CONSTANTS = tuple(
    each.name for each in fields(CycleModel) if each.metadata["basis"] == "fitted"
)

_PROBE = 0.1  # wide, since the model is only piecewise smooth
_DAMPING = 0.03  # a constant that affects no measurement keeps its value
_LONGEST_STEP = 0.7
_ROUNDS = 4


def fit(
    errors: Callable[[Mapping[str, float]], Array], start: Mapping[str, float]
) -> dict[str, float]:
    """Gauss-Newton. `errors` gives log(modelled / measured) for each measurement."""

    def values(logs: Array) -> dict[str, float]:
        return {
            name: float(f"{value:.3g}") for name, value in zip(start, np.exp(logs), strict=True)
        }

    logs, axes = np.log(list(start.values())), np.eye(len(start))
    residual = errors(values(logs))
    for _ in range(_ROUNDS):
        slopes = (
            np.array([errors(values(logs + _PROBE * axis)) - residual for axis in axes]).T / _PROBE
        )
        step = np.linalg.solve(slopes.T @ slopes + _DAMPING**2 * axes, -slopes.T @ residual)
        step *= _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
        for share in (1, 0.5, 0.25):
            tried = errors(values(logs + share * step))
            if tried @ tried < 0.98 * (residual @ residual):
                logs, residual = logs + share * step, tried
                break
        else:
            break
    return values(logs)
