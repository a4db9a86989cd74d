"""Time each step of a plan, and say what bounds it."""

from im2cube.bench.result import Advice, Benchmark, Layer
from im2cube.bench.run import bench

__all__ = ["Advice", "Benchmark", "Layer", "bench"]
