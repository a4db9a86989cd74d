"""The Atlas A2 chips, from the vendor's platform files."""

from dataclasses import dataclass, replace
from pathlib import Path

from im2cube.a2.target.calibration import read_calibration
from im2cube.a2.target.cycles import MODEL, RANGES, CycleModel
from im2cube.a2.target.sizes import FRACTAL_ROWS, GIB, MIB
from im2cube.common.options import Options
from im2cube.errors import InputError
from im2cube.execution.device import Peaks


@dataclass(frozen=True)
class Chip:
    name: str
    cube_cores: int
    mhz: int
    l2_bytes: int
    hbm_bytes: int
    model: CycleModel = MODEL

    @property
    def vector_cores(self) -> int:
        return 2 * self.cube_cores

    @property
    def l2_rate(self) -> float:
        """L2's bandwidth in bytes a cycle, which all reads and writes of all cores share."""
        return self.model.l2_rate_each_core * self.cube_cores

    @property
    def hbm_rate(self) -> float:
        """HBM's bandwidth in bytes a cycle, which misses and write-backs share."""
        return self.model.hbm_bytes_per_us / self.mhz

    def peaks(self, precision: str | None) -> Peaks:
        """The roofline that no step can beat: all Cube cores, fed from L2."""
        depth = {"fp32": 4, "int8": 32}.get(precision or "", 16)
        macs = FRACTAL_ROWS**2 * depth * self.cube_cores
        return Peaks(macs * self.mhz, self.l2_rate * self.mhz)


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("Ascend910B1", 24, 1850, 192 * MIB, 64 * GIB),
        Chip("Ascend910B2", 24, 1800, 192 * MIB, 64 * GIB),
        Chip("Ascend910B3", 20, 1800, 192 * MIB, 64 * GIB),
        Chip("Ascend910B4", 20, 1500, 96 * MIB, 32 * GIB),
    )
}


def calibrated_chip(options: Options, card: Chip | None = None) -> Chip:
    """The card's chip, or else that of `options.soc`, with the calibration profile applied."""
    chip = card or CHIPS[options.soc]
    if options.calibration is None:
        return chip
    calibration = read_calibration(Path(options.calibration), RANGES)
    # A card such as the 910B2C is calibrated as the listed chip that has its cores and clock.
    fitted_on = CHIPS[calibration.soc] if calibration.soc else chip
    if (fitted_on.cube_cores, fitted_on.mhz) != (chip.cube_cores, chip.mhz):
        other = f"the card is {chip.name}" if card else f"soc is {chip.name}"
        raise InputError(
            f"the calibration profile {options.calibration} is for {fitted_on.name}, but {other}"
        )
    return replace(chip, model=replace(chip.model, **calibration.constants))
