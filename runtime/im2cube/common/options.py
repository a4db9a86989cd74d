"""The settings of a session, checked once."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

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
    device: str = "auto"
    precision: str | None = None
    threads: int | None = None
    soc: str = "Ascend910B2"
    buffers: int = 2
    depthwise: str = "cube"
    fuse: bool = True
    im2col: str = "load3d"
    keep_fp32: tuple[str, ...] = ()
    strict: bool = False
    device_id: int = 0
    # Assumptions of the cycle model: neither has a trustworthy source.
    launch_us: float = 5.0
    barrier_us: float = 2.0
    calibration: str | None = None  # the absolute path of a calibration profile

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                listed = ", ".join(str(choice) for choice in choices if choice is not None)
                raise InputError(f"{name} must be one of {listed}; got {value!r}")
        if self.threads is not None and self.threads not in range(1, MAX_THREADS + 1):
            raise InputError(f"threads must be from 1 to {MAX_THREADS}; got {self.threads!r}")
        if not isinstance(self.device_id, int) or self.device_id < 0:
            raise InputError(f"device_id must be a whole number from 0; got {self.device_id!r}")
        for name in ("launch_us", "barrier_us"):
            if not isinstance(us := getattr(self, name), int | float) or not 0 <= us < math.inf:
                raise InputError(f"{name} must be a number from 0; got {us!r}")


def calibration_path(given: str | os.PathLike[str] | None) -> str | None:
    """The path as `Options` holds it: absolute, since later sessions and workers read it too."""
    if given is not None and not isinstance(given, str | os.PathLike):
        raise InputError(f"calibration must be the path of a profile; got {given!r}")
    return None if given is None else str(Path(given).absolute())
