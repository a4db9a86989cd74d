"""Chips that share the A2's core (dav-2201), from the vendor's platform files."""

from dataclasses import replace

from im2cube.a2.target.chips import CHIPS, Chip
from im2cube.a2.target.sizes import GIB, MIB
from im2cube.errors import DeviceError
from im2cube.npu.pyacl import CUBE_CORES, VECTOR_CORES, PyAcl

# Each has the cores and the clock of a chip in `CHIPS`. Ascend910_93xx is the Atlas A3.
_RELATIVES = {
    "Ascend910B2C": CHIPS["Ascend910B2"],
    "Ascend910B4-1": replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB, hbm_bytes=64 * GIB),
    "Ascend910_9362": replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB, hbm_bytes=64 * GIB),
    "Ascend910_9363": replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB),
    "Ascend910_9372": CHIPS["Ascend910B3"],
    "Ascend910_9381": CHIPS["Ascend910B2"],
    "Ascend910_9382": CHIPS["Ascend910B2"],
    "Ascend910_9391": CHIPS["Ascend910B1"],
    "Ascend910_9392": CHIPS["Ascend910B1"],
}
_KNOWN = {**CHIPS, **_RELATIVES}


def chip_of(acl: PyAcl) -> Chip:
    """The card's whole chip."""
    soc = acl.soc_name()
    if soc not in _KNOWN:
        raise DeviceError(
            f"the card's chip is {soc or 'unnamed'}, and the kernels need an Atlas A2 or A3"
            f" ({', '.join(_KNOWN)}); the devices cpu and sim need no card"
        )
    return replace(_KNOWN[soc], name=soc)


def slice_of(chip: Chip, acl: PyAcl, device_id: int) -> Chip:
    """The part of a chip that this process has, which is less than all of it on a virtual slice."""
    cubes, vectors = (
        acl.call("rt.get_device_info", device_id, a) for a in (CUBE_CORES, VECTOR_CORES)
    )
    groups = min(cubes, vectors // 2, chip.cube_cores)
    if groups < 1:
        raise DeviceError(
            f"card {device_id} has {cubes} Cube and {vectors} Vector cores, and the kernels need at"
            " least 1 and 2"
        )
    return replace(chip, cube_cores=groups, l2_bytes=chip.l2_bytes * groups // chip.cube_cores)


def nearest_soc(chip: str) -> str:
    """The `soc` option under which the simulator models a chip best."""
    return _KNOWN[chip].name
