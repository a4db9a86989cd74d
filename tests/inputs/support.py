"""Models and photos whose right answers are plain to see."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from im2cube.inputs import Preprocessing
from im2cube.model import Model, ValueInfo

# Class i has red, green and blue as the bits of i.
COLOURS = ("black", "blue", "lime", "cyan", "red", "magenta", "yellow", "white")


def value(shape, dtype="float32", name="x"):
    return ValueInfo(name, list(shape), f"tensor({dtype})", np.dtype(dtype))


def signature(*inputs, output=("N", 10), metadata=None):
    """A model with no nodes, which is all that reading its feeds needs."""
    return Model(inputs, (value(output, name="y"),), (), {}, metadata or {})


def save_photo(path, colour, size=(24, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def save_model(path, nodes, inputs, outputs, constants=None, metadata=None):
    """`inputs` and `outputs` map names to the shapes of float tensors."""
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in s.items()]
        for s in (inputs, outputs)
    )
    weights = [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def save_colour_model(path, batch="N", nhwc=False, says_scaling=True):
    """Names a photo's colour. A fixed batch is written into a Reshape too, as exporters do."""
    signs = [[1 if index & bit else -1 for bit in (4, 2, 1)] for index in range(len(COLOURS))]
    constants = {
        "w": np.array(signs, np.float32).reshape(-1, 3, 1, 1),
        "shape": np.array([batch if isinstance(batch, int) else 0, -1]),
    }
    nodes = [
        helper.make_node("Transpose", ["x"], ["nchw"], perm=[0, 3, 1, 2] if nhwc else [0, 1, 2, 3]),
        helper.make_node("Conv", ["nchw", "w"], ["match"], "conv"),
        helper.make_node("GlobalAveragePool", ["match"], ["mean"]),
        helper.make_node("Reshape", ["mean", "shape"], ["y"]),
    ]
    shape = [batch, 8, 8, 3] if nhwc else [batch, 3, 8, 8]
    metadata = Preprocessing().as_metadata() if says_scaling else None
    return save_model(path, nodes, {"x": shape}, {"y": [batch, len(COLOURS)]}, constants, metadata)
