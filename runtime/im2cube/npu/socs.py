"""Chips that share the A2's core (dav-2201), from the vendor's platform files."""

from dataclasses import replace

from im2cube.a2.target.chips import CHIPS, Chip
from im2cube.a2.target.sizes import GIB, MIB
from im2cube.errors import DeviceError

# Each has the cores and the clock of a chip in `CHIPS`. Ascend910_93xx is the Atlas A3.
_RELATIVES = {
    "Ascend910B2C": CHIPS["Ascend910B2"],
    "Ascend910B4-1": replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB),
    "Ascend910_9362": replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB, hbm_bytes=64 * GIB),
    "Ascend910_9363": replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB),
    "Ascend910_9372": CHIPS["Ascend910B3"],
    "Ascend910_9381": CHIPS["Ascend910B2"],
    "Ascend910_9382": CHIPS["Ascend910B2"],
    "Ascend910_9391": CHIPS["Ascend910B1"],
    "Ascend910_9392": CHIPS["Ascend910B1"],
}
_KNOWN = {**CHIPS, **_RELATIVES}


def chip_named(soc: str | None) -> Chip:
    """The chip that `acl.get_soc_name` names."""
    if soc not in _KNOWN:
        raise DeviceError(
            f"the card's chip is {soc or 'unnamed'}, and the kernels need an Atlas A2 or A3"
            f" ({', '.join(_KNOWN)}); the devices cpu and sim need no card"
        )
    return replace(_KNOWN[soc], name=soc)


def nearest_soc(chip: str) -> str:
    """The `soc` option under which the simulator models a chip best."""
    return _KNOWN[chip].name
