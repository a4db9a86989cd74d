"""Quantize a float model to 8 bits, from the values that it takes on some inputs."""

from im2cube.quantize.errors import LayerError, OutputError
from im2cube.quantize.run import Quantized, quantize
from im2cube.quantize.search import AccuracyError
from im2cube.quantize.timing import ModelTimes

__all__ = ["AccuracyError", "LayerError", "ModelTimes", "OutputError", "Quantized", "quantize"]
