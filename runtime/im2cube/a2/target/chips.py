"""The Atlas A2 chips, from the vendor's platform files."""

from dataclasses import dataclass

from im2cube.a2.target.cycles import MODEL, CycleModel
from im2cube.a2.target.sizes import FRACTAL_ROWS, GIB, MIB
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
        """Bytes a cycle, which all reads and writes of all cores share."""
        return self.model.l2_rate_each_core * self.cube_cores

    @property
    def hbm_rate(self) -> float:
        """Bytes a cycle, which misses and write-backs share."""
        return self.model.hbm_bytes_per_us / self.mhz

    def peaks(self, precision: str | None) -> Peaks:
        """The roofline that no step can beat: all Cube cores, fed from L2."""
        depth = 4 if precision == "fp32" else 16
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
