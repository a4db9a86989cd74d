"""What the tests of operators that only move data share."""

import math

import numpy as np

from im2cube import Session
from im2cube.common.arrays import BFLOAT16

NARROW = (np.dtype(bool), np.dtype(np.int8), np.dtype(np.uint8))
FLOATS = (np.dtype(np.float16), BFLOAT16, np.dtype(np.float32))


def random_bits(shape, dtype):
    """Any bit patterns, so floats include quiet and signalling NaNs with payloads."""
    dtype = np.dtype(dtype)
    most = 2 if dtype.kind == "b" else 256
    data = np.random.default_rng(0).integers(0, most, math.prod(shape) * dtype.itemsize, np.uint8)
    return data.view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def run_on_sim(net, **options):
    """The last node's output, and the step that made it. No step may run on the host."""
    with Session(net.model(), device="sim", strict=True, **options) as session:
        steps = [step for step in session.plan(net.feeds).steps if step.nodes]
        return session.run(None, net.feeds)[0], steps[-1]
