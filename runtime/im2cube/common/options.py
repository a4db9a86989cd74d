"""The settings of a session, checked once."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, Field, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from im2cube.errors import InputError

CHOICES: dict[str, tuple[object, ...]] = {
    "device": ("auto", "npu", "sim", "cpu", "numpy"),
    "precision": (None, "fp16", "bf16", "fp32"),
    "soc": ("Ascend910B1", "Ascend910B2", "Ascend910B3", "Ascend910B4"),
    "buffers": (1, 2),
    "depthwise": ("cube", "vector", "auto"),
    "im2col": ("load3d", "explicit"),
}
MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    """A session's options, in the order of `Session`'s arguments.

    A new option needs a field here and a flag in `cli/flags.py`. Values are checked and then held
    in plain, hashable types, whatever the caller gave.
    """

    device: str = "auto"
    precision: str | None = None
    threads: int | None = None
    soc: str = "Ascend910B2"
    buffers: int = 2
    depthwise: str = "cube"
    fuse: bool = True
    _: KW_ONLY
    im2col: str = "load3d"
    keep_fp32: tuple[str, ...] = ()
    guard: bool = True
    strict: bool = False
    device_id: int = 0
    # Assumptions of the cycle model: neither has a trustworthy source.
    launch_us: float = 5.0
    barrier_us: float = 2.0
    calibration: str | None = None  # the absolute path of a calibration profile

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))


def switch(name: str, value: object) -> bool:
    """A setting that is on or off. Text is refused, since "false" would count as on."""
    if not isinstance(plain := _plain(value), int) or plain not in (0, 1):
        raise InputError(f"{name} must be True or False; got {value!r}")
    return bool(plain)


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    """A setting that is a whole number within limits."""
    if type(plain := _plain(value)) is not int or not least <= plain <= most:
        limits = f"from {least}" if math.isinf(most) else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {limits}; got {value!r}")
    return plain


def _checked(field: Field[Any], value: object) -> object:
    """An option's value as `Options` holds it. Most are checked by their type alone."""
    name = field.name
    if name in CHOICES:
        return _choice(name, value)
    if value is None and field.default is None:
        return None
    if name == "threads":
        return whole_number(name, value, 1, MAX_THREADS)
    if name == "calibration":
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"calibration must be the path of a profile; got {value!r}")
        return str(Path(value).absolute())  # later sessions and workers read it too
    return _CHECKS[field.type](name, value)


def _plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, and anything else unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _choice(name: str, value: object) -> object:
    plain = _plain(value)
    for choice in CHOICES[name]:
        # 2.0 and True equal whole numbers, but are none.
        if isinstance(plain, type(choice)) and not isinstance(plain, bool) and plain == choice:
            return choice
    listed = ", ".join(str(choice) for choice in CHOICES[name] if choice is not None)
    raise InputError(f"{name} must be one of {listed}; got {value!r}")


def _amount(name: str, value: object) -> float:
    if type(plain := _plain(value)) not in (int, float) or not 0 <= plain <= sys.float_info.max:
        raise InputError(f"{name} must be a number from 0; got {value!r}")
    return float(plain)


def _names(name: str, value: object) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{name} must be a name or a list of names; got {value!r}")
    return tuple(map(str, items))


_CHECKS: dict[object, Callable[[str, object], object]] = {
    bool: switch,
    int: partial(whole_number, least=0),
    float: _amount,
    tuple[str, ...]: _names,
}
