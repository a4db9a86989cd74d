"""Quantize a float model to 8 bits, from the values that it takes on some inputs."""

from im2cube.quantize.errors import LayerError, OutputError
from im2cube.quantize.run import Quantized, quantize

__all__ = ["LayerError", "OutputError", "Quantized", "quantize"]
