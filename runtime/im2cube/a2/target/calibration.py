"""Calibration profiles: JSON files that set constants of the cycle model.

A profile holds only the constants that it sets, so it stays valid when the model gains others.
"""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from im2cube.common.files import write_whole
from im2cube.common.options import CHOICES
from im2cube.errors import InputError

FORMAT_VERSION = 1
DEFAULT_PROFILE = Path(__file__).with_name("calibration.json")

Ranges: TypeAlias = Mapping[str, tuple[float, float]]  # each constant's lowest and highest value


@dataclass(frozen=True)
class Calibration:
    soc: str | None  # the chip that it was fitted on; None suits every chip
    constants: Mapping[str, float]


def read_calibration(path: Path, ranges: Ranges) -> Calibration:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the calibration profile {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"the calibration profile {path} is not JSON: {error}") from error
    if problem := _problem(document, ranges):
        raise InputError(f"cannot use {path} as a calibration profile: {problem}")
    return Calibration(document.get("soc"), document["constants"])


def write_calibration(path: Path, calibration: Calibration, ranges: Ranges) -> None:
    document = {"format_version": FORMAT_VERSION, **asdict(calibration)}
    if problem := _problem(document, ranges):
        raise InputError(f"cannot write {path}: {problem}")
    with write_whole(path) as file:
        file.write(f"{json.dumps(document, indent=2)}\n".encode())


def _problem(document: Any, ranges: Ranges) -> str | None:
    """The first reason why this JSON is not a valid profile, if there is one."""
    if not isinstance(document, dict) or type(version := document.get("format_version")) is not int:
        return "expected a JSON object with a whole number as its format_version"
    if version != FORMAT_VERSION:
        return f"it has format version {version}, and this im2cube reads {FORMAT_VERSION}"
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
