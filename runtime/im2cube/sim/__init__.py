"""A checked model of the Atlas A2 that runs recorded Ascend C kernels."""

from im2cube.sim.custom import KernelFile
from im2cube.sim.driver import SimDriver
from im2cube.sim.rules import NotSimulated
from im2cube.sim.trace import KernelFault

__all__ = ["KernelFault", "KernelFile", "NotSimulated", "SimDriver"]
