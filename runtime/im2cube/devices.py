"""From a device's name to the device. Each is imported only when it is asked for."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from im2cube.common.options import Options
from im2cube.execution.device import Device

if TYPE_CHECKING:
    from im2cube.a2.device import A2Device


def resolve_auto(device: str, without_card: str) -> str:
    """The device to use: `auto` means `npu` if there is a card, and otherwise `without_card`."""
    if device == "npu":
        from im2cube.npu.toolkit import find_toolkit

        find_toolkit()  # refuse before a model is read or downloaded
    if device != "auto":
        return device
    from im2cube.npu import card_present

    return "npu" if card_present() else without_card


def open_device(options: Options, library: Path | None = None) -> Device | None:
    """The device that the options name, or None for `numpy`, which runs every step on the host.

    `library` holds kernels for a card that were built earlier.
    """
    if options.calibration and options.device in ("numpy", "cpu"):
        from im2cube.a2.target.calibration import read_calibration
        from im2cube.a2.target.cycles import RANGES

        read_calibration(Path(options.calibration), RANGES)  # unused here, but refuse a bad one
    if options.device == "numpy":
        return None
    if options.device == "cpu":
        from im2cube.cpu import CpuDevice

        return CpuDevice(options)

    from im2cube.a2.device import A2Device

    open_host = partial(open_device, Options("cpu", "fp32", options.threads, fuse=options.fuse))
    if options.device == "sim":
        from im2cube.sim import SimDriver

        return A2Device(SimDriver(options), options, open_host)

    from im2cube.npu import NpuDriver

    return A2Device(NpuDriver(options, library), options, open_host)


def simulator_of(card: "A2Device") -> "A2Device":
    """A device that simulates a card's chip, and makes the very Programs that the card gets."""
    from im2cube.a2.device import A2Device
    from im2cube.sim import SimDriver

    driver = SimDriver(replace(card.options, calibration=None))
    driver.chip = card.chip
    return A2Device(driver, card.options, card.open_host)
