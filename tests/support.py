"""Helpers for tests of every layer."""

from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_files(pattern):
    """Files of ../shared to parametrize a test with. Without any, one name for it to skip under."""
    return sorted(SHARED.glob(pattern)) or [SHARED / pattern]


def require(condition, reason):
    """Skip if something from outside the checkout is missing. `--no-skips` fails instead."""
    if not condition:
        pytest.skip(reason)


def relative_l2(actual, expected):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)
