"""What the networks of ../shared/networks must give. scripts/networks.py checks it in full."""

import numpy as np

from tests.support import relative_l2

WITH_HOST_TAIL = "ssdlite-nms-untrained"
_FP16_TOLERANCES = dict.fromkeys(("fastestdet", "openseeface-detection", "yolox-nano"), 3e-2)


def recorded(path, session):
    """The feeds, and the outputs that were recorded for them."""
    with np.load(path.with_suffix(".npz")) as saved:
        feeds = {value.name: saved[value.name] for value in session.get_inputs()}
        return feeds, [saved[value.name] for value in session.get_outputs()]


def tolerance(name, device):
    return _FP16_TOLERANCES.get(name, 1e-2) if device == "sim" else 1e-4


def error(name, outputs, expected):
    """The largest relative L2 error. For labels, it is the share that differ."""
    pairs = list(zip(outputs, expected, strict=True))
    assert all((one.shape, one.dtype) == (other.shape, other.dtype) for one, other in pairs)
    if name == WITH_HOST_TAIL:  # its scores nearly tie, so its boxes may come in any order
        pairs = [(np.sort(a), np.sort(b)) for a, b in pairs if a.ndim == 1 and a.dtype.kind == "f"]
    return max(relative_l2(a, b) if a.dtype.kind == "f" else np.mean(a != b) for a, b in pairs)
