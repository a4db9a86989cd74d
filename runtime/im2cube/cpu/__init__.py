"""The `cpu` device: SIMD kernels on host threads."""

from im2cube.cpu.device import CpuDevice
from im2cube.cpu.run.native import Features, features

__all__ = ["CpuDevice", "Features", "features"]
