"""The ways in which exporters write the same graph all run, and validate without a false alarm."""

import numpy as np
import onnx
import pytest

from im2cube import Session
from im2cube.validate import validate
from tests.conformance.support import DEVICES, FP16_TOLERANCE, assert_close
from tests.models import Net


def rename_nodes(name):
    def edit(model):
        for index, node in enumerate(model.graph.node):
            node.name = name.format(index)

    return edit


def reverse_nodes(model):
    model.graph.node.reverse()


def list_initializers_as_inputs(model):
    for tensor in model.graph.initializer:
        value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.append(value)


def open_the_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"


def move_weights_out(model):
    onnx.external_data_helper.convert_model_to_external_data(model, True, "m.bin", 0)


STYLES = {
    "unnamed-nodes": rename_nodes(""),
    "duplicate-names": rename_nodes("layer"),
    "slashes-in-names": rename_nodes("/features/../{}/Conv:0"),
    "non-ascii-names": rename_nodes("卷积 {} é"),
    "unsorted-nodes": reverse_nodes,
    "initializers-as-inputs": list_initializers_as_inputs,
    "open-batch": open_the_batch,
    "external-data": move_weights_out,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("style", STYLES)
def test_style(tmp_path, style, device):
    net = Net()
    x = net.Relu(net.conv(net.input((2, 3, 6, 6)), 3, 8))
    net.Add(x, net.conv(x, 8, 8, 3, pads=[1] * 4))
    model = net.model()
    STYLES[style](model)
    onnx.save(model, tmp_path / "m.onnx")
    with Session(tmp_path / "m.onnx", device, strict=True) as session:
        assert [value.name for value in session.get_inputs()] == ["x"]
        outputs = session.run(None, net.feeds)
        assert outputs[0].dtype == np.float32
        assert_close(outputs, net.expected(), FP16_TOLERANCE if device == "sim" else 1e-5)
        assert device == "numpy" or validate(session, net.feeds).passed
