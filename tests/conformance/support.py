"""Helpers for the tests that run on every device."""

import warnings

import numpy as np

from im2cube import Session
from im2cube.errors import HostFallbackWarning
from im2cube.graph.registry import onnx_ops
from im2cube.model import INNER_DOMAIN, Registry

DEVICES = ("numpy", "cpu", "sim")
FP16_TOLERANCE = 5e-3

QUANTIZERS = {"QuantizeLinear", "DequantizeLinear"}  # they have tests of their own
CPU_ONLY = {"CumSum", "GRU", "LSTM", "RNN"}
DEVICE_OPS = {
    n
    for n, op in onnx_ops(Registry()).items()
    if (op.importer or op.decomposition) and op.domain != INNER_DOMAIN
} - QUANTIZERS


def run_allowing_host(model, device, feeds, **options):
    """The outputs, and whether any step fell back to the host."""
    with Session(model, device, **options) as session, warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", HostFallbackWarning)
        outputs = session.run(None, feeds)
    return outputs, any(warning.category is HostFallbackWarning for warning in seen)


def assert_close(outputs, expected, tolerance):
    """Each output's largest difference, over its largest expected magnitude."""
    for actual, wanted in zip(outputs, expected, strict=True):
        assert actual.shape == wanted.shape
        error = np.abs(actual.astype(np.float64) - wanted).max()
        assert error <= tolerance * np.abs(wanted).max()
