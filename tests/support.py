"""Helpers for tests of every layer."""

import numpy as np
import pytest


def require(condition, reason):
    """Skip if something from outside the checkout is missing. `--no-skips` fails instead."""
    if not condition:
        pytest.skip(reason)


def relative_l2(actual, expected):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)
