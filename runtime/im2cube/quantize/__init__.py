"""Quantize a float model to 8 bits, from the values that it takes on some inputs."""

from im2cube.quantize.result import LayerError, OutputError, Quantized
from im2cube.quantize.run import quantize

__all__ = ["LayerError", "OutputError", "Quantized", "quantize"]
