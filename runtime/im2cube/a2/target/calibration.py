"""Calibration profiles: JSON files that set constants of the cycle model.

A profile holds only the constants that it sets, so it stays valid when the model gains others.
"""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from im2cube.common.documents import DocumentFormat
from im2cube.common.options import CHOICES

PROFILE_FORMAT = DocumentFormat("a calibration profile", 2)
DEFAULT_PROFILE = Path(__file__).with_name("calibration.json")

# Version 1 priced operations of LLVM IR. In the vendor's GEMM, on which the price was set, each is
# so many machine instructions.
INSTRUCTIONS_EACH_OPERATION = 1.11
# Constants of version 1, with those that have since taken over a part of what each covered.
_SPLIT = {
    "mte1_issue": ("load3d_issue", "bias_issue", "scales_issue"),
    "mte1_latency": ("fixpipe_l1_latency",),
}

Ranges: TypeAlias = Mapping[str, tuple[float, float]]  # each constant's lowest and highest value


@dataclass(frozen=True)
class CalibrationProfile:
    soc: str | None  # the chip that it was fitted on; None suits every chip
    constants: Mapping[str, float]


def read_calibration(path: Path, ranges: Ranges) -> CalibrationProfile:
    with PROFILE_FORMAT.read(path) as document:
        if problem := why_invalid(document, ranges):
            raise ValueError(problem)
        constants = document["constants"]
        if document["format_version"] == 1:
            constants = _from_version_1(constants)
        return CalibrationProfile(document.get("soc"), constants)


def _from_version_1(constants: Mapping[str, float]) -> dict[str, float]:
    """The constants of version 1, under the names and in the units that they have now."""
    now = {part: constants[name] for name in _SPLIT.keys() & constants for part in _SPLIT[name]}
    now |= constants
    for name in now.keys() & {"scalar_operation", "first_run_operation"}:
        now[name] /= INSTRUCTIONS_EACH_OPERATION
    return now


def why_invalid(document: Mapping[str, Any], ranges: Ranges) -> str | None:
    """The first reason why a document is not a valid profile, if there is one."""
    if "cases" in document:
        return (
            "it is a self-test report. To fit a profile to it, run"
            " `python -m scripts.calibrate --selftest REPORT --write PROFILE`"
        )
    if not isinstance(document.get("constants"), dict):
        return 'expected "constants", an object of names and numbers'
    if unknown := document.keys() - {"format_version", "soc", "constants"}:
        return f"its keys may be format_version, soc and constants; got {min(unknown)!r}"
    if (soc := document.get("soc")) not in (None, *CHOICES["soc"]):
        return f"soc must be null or one of {', '.join(map(str, CHOICES['soc']))}; got {soc!r}"
    for name, value in document["constants"].items():
        if name in ("launch_us", "barrier_us"):
            return f"{name} is an option, not a constant; give it as --{name.replace('_', '-')}"
        if name not in ranges:
            return f"the cycle model has no constant {name!r}"
        low, high = ranges[name]
        if type(value) not in (int, float) or not low <= value <= high:
            return f"{name} must be a number from {low:,} to {high:,}; got {reprlib.repr(value)}"
    return None
