"""The values of a network's parameters: from a safetensors file, or from a seed."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import safe_open

from im2cube.common.arrays import Array, Values
from im2cube.errors import ModelError
from im2cube.inputs.reading import reading
from im2cube.zoo.network import Parameter

FILTER_NORM = 1.1
SPREAD = 0.2


def seeded_weights(parameters: Mapping[str, Parameter]) -> dict[str, Array]:
    """Untrained weights whose activations stay near 1 at every depth.

    Each filter sums to zero, so no offset builds up. Its norm is a little over 1, and the biases
    keep activations in their linear range: a weak signal grows, while a strong one is clipped.
    """
    generator = np.random.default_rng(0)
    weights = {}
    for name, parameter in parameters.items():
        values = generator.random(parameter.shape, np.float32)
        if values.ndim == 1:
            values = parameter.typical + SPREAD * (2 * values - 1)
        else:
            filters = values.reshape(len(values), -1)
            filters -= filters.mean(axis=1, keepdims=True)
            filters *= FILTER_NORM / np.linalg.norm(filters, axis=1, keepdims=True)
        weights[name] = values
    return weights


def read_weights(path: Path) -> dict[str, Array]:
    """The tensors of a timm state dict, as float32."""
    with reading(path, "safetensors weights"):
        path.open("rb").close()  # for the system's own error on a folder or an unreadable file
        with safe_open(path, "numpy") as file:
            names = [name for name in file.offset_keys() if "num_batches_tracked" not in name]
            return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in names}


def check_weights(weights: Values, parameters: Mapping[str, Parameter], owner: str) -> None:
    """Refuse missing, misshapen and extra tensors. A deeper ResNet differs only by extra ones."""
    faults = [f"{name} is missing" for name in parameters if name not in weights]
    for name, values in weights.items():
        if name not in parameters:
            faults.append(f"{name} has no place")
        elif values.shape != parameters[name].shape:
            faults.append(f"{name} is {list(values.shape)}, not {list(parameters[name].shape)}")
    if faults:
        others = f", and {len(faults) - 1} more tensors differ" if faults[1:] else ""
        raise ModelError(f"these are not weights like those of {owner}: {faults[0]}{others}")
