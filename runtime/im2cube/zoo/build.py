"""A zoo model as ONNX, carrying its own preprocessing."""

import math
from pathlib import Path

from onnx import ModelProto, TensorProto, helper, numpy_helper

from im2cube.common.arrays import Values
from im2cube.errors import InputError
from im2cube.inputs.labels import IMAGENET_CLASSES
from im2cube.inputs.shapes import DEFAULT_SIDE
from im2cube.zoo.families import INPUT, build_network
from im2cube.zoo.hub import download_weights
from im2cube.zoo.network import Network
from im2cube.zoo.recipes import UNTRAINED_KEY, Recipe, read_recipe
from im2cube.zoo.weights import check_weights, read_weights, seeded_weights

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


def _last_bias(net: Network) -> str:
    return next(reversed(net.parameters))


def _assemble(name: str, net: Network, weights: Values) -> ModelProto:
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
