"""Where a tensor is wrong, in words. The shape of a fault usually points to its cause."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import Array

_LISTED_RUNS = 4


@dataclass(frozen=True)
class Fault:
    """The elements of one tensor that are further off than allowed."""

    tensor: str
    shape: tuple[int, ...]
    count: int
    channels: tuple[int, ...]  # along axis 1
    place: str  # such as "channel 7; every pixel"
    hint: str  # such as "the device gives 0"
    index: tuple[int, ...]  # of the worst element
    actual: float
    expected: float
    allowed: float


def locate(name: str, actual: Array, expected: Array, allowed: Array, shares: Array) -> Fault:
    """Describes where a tensor is wrong. `shares` is each element's error over its allowance."""
    index = tuple(int(at) for at in np.unravel_index(shares.argmax(), shares.shape))
    bad = shares > 1
    image = bad.reshape(1, -1) if bad.ndim < 2 else bad
    channels = _along(image, 1)
    phrases = [
        _some("image", _along(image, 0), len(image)) if len(image) > 1 else "",
        _some("channel", channels, image.shape[1]),
        _pixels(image),
    ]
    return Fault(
        tensor=name,
        shape=bad.shape,
        count=int(bad.sum()),
        channels=tuple(channels.tolist()),
        place="; ".join(filter(None, phrases)),
        hint=_values(actual, expected, bad),
        index=index,
        actual=float(actual[index]),
        expected=float(expected[index]),
        allowed=float(allowed[index]),
    )


def _along(bad: Array, axis: int) -> Array:
    """The positions on one axis that hold a bad element."""
    return np.flatnonzero(bad.any(axis=tuple(other for other in range(bad.ndim) if other != axis)))


def _some(noun: str, positions: Array, size: int) -> str:
    if len(positions) == 1:
        return f"{noun} {positions[0]}"
    if len(positions) == size:
        return f"all {size} {noun}s"
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    if len(runs) <= _LISTED_RUNS:
        listed = (str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
        return f"{noun}s {', '.join(listed)}"
    if len(strides := np.unique(np.diff(positions))) == 1:
        return f"{noun}s {positions[0]} to {positions[-1]} in steps of {strides[0]}"
    return f"{len(positions)} of {size} {noun}s"


def _pixels(bad: Array) -> str:
    if bad.ndim < 3 or (plane := bad.any(axis=(0, 1))).size == 1:
        return ""
    plane = plane.reshape(-1, plane.shape[-1])
    height, width = plane.shape
    rows, columns = _along(plane, 0), _along(plane, 1)
    if plane.all():
        return "every pixel"
    if plane.sum() == 1:
        corner = rows[0] in (0, height - 1) and columns[0] in (0, width - 1)
        return f"only the {'corner ' if corner else ''}pixel at row {rows[0]}, column {columns[0]}"
    if min(height, width) > 2 and not plane[1:-1, 1:-1].any():
        sides = {"top": plane[0], "bottom": plane[-1], "left": plane[:, 0], "right": plane[:, -1]}
        named = [side for side, line in sides.items() if line[1:-1].any()]
        return f"only the border ({', '.join(named) or 'corners'})"
    share = f"{plane.sum()} of {plane.size} pixels"
    return f"{share}, in {_some('row', rows, height)} and {_some('column', columns, width)}"


def _values(actual: Array, expected: Array, bad: Array) -> str:
    given, wanted = (np.asarray(array[bad], np.float64) for array in (actual, expected))
    if not np.isfinite(given).any():
        return "the device gives NaN" if np.isnan(given).any() else "the device gives Inf"
    if len(given) < 4:
        return ""
    if np.ptp(given) == 0:
        return f"the device gives {given[0]:g}"
    factors = given / wanted
    if np.isfinite(factors).all() and np.ptp(factors) < abs(np.median(factors) - 1) / 4:
        return f"the device gives {np.median(factors):.4g} times the reference"
    return (
        "each channel is off by a constant, as with a wrong bias"
        if _offset(actual, expected, bad)
        else ""
    )


def _offset(actual: Array, expected: Array, bad: Array) -> bool:
    """Whether most bad elements are off by their channel's median. An activation clips the rest."""
    if bad.ndim < 3:
        return False
    errors = np.asarray(actual, np.float64) - expected
    by_channel = [errors[:, channel][bad[:, channel]] for channel in _along(bad, 1)]
    close = [
        np.isclose(each, np.median(each), rtol=0.1, atol=0) for each in by_channel if len(each) > 8
    ]
    return bool(close) and bool(np.concatenate(close).mean() > 0.6)
