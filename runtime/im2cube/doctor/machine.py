"""What is installed, and how to get what is not."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from im2cube.errors import DeviceError
from im2cube.npu.pyacl import import_acl, start_acl
from im2cube.npu.socs import chip_of, slice_of
from im2cube.npu.toolkit import find_toolkit


@dataclass(frozen=True)
class Finding:
    ok: bool
    detail: str  # what is there, or what is wrong and what to do about it


def examine() -> dict[str, Finding]:
    """What this machine has, by name. A part is looked for only if the one it needs is there."""
    findings = {
        "im2cube": Finding(True, _own_version()),
        "python": Finding(True, f"{platform.python_version()} on {platform.platform()}"),
        "cpu": _find(_cpu),
        "toolkit": _find(_toolkit),
    }
    for name, needs, look in (
        ("bisheng", "toolkit", lambda: str(find_toolkit().compiler())),
        ("acl", "toolkit", lambda: str(import_acl().__file__)),
        ("cards", "acl", _cards),
    ):
        findings[name] = _find(look) if findings[needs].ok else Finding(False, f"needs {needs}")
    return findings


def _find(look: Callable[[], str]) -> Finding:
    try:
        return Finding(True, look())
    except DeviceError as error:
        return Finding(False, " ".join(str(error).split()))


def _own_version() -> str:
    try:
        return version("im2cube")
    except PackageNotFoundError:
        return "a source tree"


def _cpu() -> str:
    device = CpuDevice(Options())
    description = device.description
    device.close()
    return description


def _toolkit() -> str:
    toolkit = find_toolkit()
    return f"CANN {toolkit.version} at {toolkit.home}"


def _cards() -> str:
    acl = start_acl()
    count = acl.card_count()
    chip = slice_of(chip_of(acl), acl, 0)
    return f"{count} × {chip.name}, {chip.cube_cores} Cube and {chip.vector_cores} Vector cores"
