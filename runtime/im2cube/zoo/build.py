"""A zoo model as ONNX with its own preprocessing, and weights from a file or from a seed."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

from im2cube.common.arrays import Array, Values
from im2cube.errors import InputError, ModelError
from im2cube.inputs.labels import IMAGENET_CLASSES
from im2cube.inputs.reading import reading
from im2cube.inputs.shapes import DEFAULT_SIDE
from im2cube.zoo.families import INPUT, Layers, Parameter, build_network
from im2cube.zoo.hub import download_weights
from im2cube.zoo.recipes import UNTRAINED_KEY, Recipe, read_recipe

OPSET = 17
IR_VERSION = 8
OUTPUT = "output"


def build_model(name: str, weights_file: Path | None, untrained: bool) -> ModelProto:
    if untrained and weights_file is not None:
        raise InputError("give either --weights or --untrained, not both")
    recipe = read_recipe(name)
    net = build_network(recipe.architecture, IMAGENET_CLASSES)
    metadata = recipe.preprocessing.as_metadata()
    if untrained:
        weights = seeded_weights(net.parameters)
        metadata[UNTRAINED_KEY] = "true"
    else:
        weights = read_weights(weights_file or download_weights(recipe.hub))
        # A fine-tuned model may have other classes.
        if (bias := weights.get(_last_bias(net))) is not None and bias.size:
            net = build_network(recipe.architecture, bias.size)
        check_weights(weights, net.parameters, recipe.hub)
    model = _assemble(name, net, weights)
    helper.set_model_props(model, metadata)
    return model


def parameter_count(recipe: Recipe) -> int:
    parameters = build_network(recipe.architecture, IMAGENET_CLASSES).parameters.values()
    return sum(math.prod(parameter.shape) for parameter in parameters if parameter.learned)


def _last_bias(net: Layers) -> str:
    return next(reversed(net.parameters))


def _assemble(name: str, net: Layers, weights: Values) -> ModelProto:
    image = ("batch", INPUT.channels, DEFAULT_SIDE, DEFAULT_SIDE)
    logits = ("batch", weights[_last_bias(net)].size)
    graph = helper.make_graph(
        net.emitter.protos(),
        name,
        [helper.make_tensor_value_info(INPUT.name, TensorProto.FLOAT, image)],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, logits)],
        list(net.constants.values()),
    )
    graph.node[-1].output[0] = OUTPUT
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="im2cube"
    )
    # Added last, since each `make_` call copies what it is given.
    model.graph.initializer.extend(numpy_helper.from_array(weights[k], k) for k in net.parameters)
    return model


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
