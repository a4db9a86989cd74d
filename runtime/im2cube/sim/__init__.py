"""A checked model of the Atlas A2 that runs recorded Ascend C kernels."""

from im2cube.sim.custom import KernelFile
from im2cube.sim.driver import SimDriver
from im2cube.sim.instructions.base import KernelFault
from im2cube.sim.rules import NotSimulated

__all__ = ["KernelFault", "KernelFile", "NotSimulated", "SimDriver"]
