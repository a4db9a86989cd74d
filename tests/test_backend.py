import unittest
import warnings

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test import BackendTest

from im2cube import Error, backend
from tests.models import Net


def test_onnx_can_drive_the_module():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    names = [name for name in dir(cases) if name.startswith("test_conv_") and name.endswith("cpu")]
    result = unittest.TestSuite(map(cases, names)).run(unittest.TestResult())
    assert result.testsRun >= 4
    assert result.errors + result.failures + result.skipped == []


def test_inputs_may_be_an_array_a_list_or_a_dict():
    net = Net()
    y = net.Relu(net.input(np.float32([-1, 2])))
    prepared = backend.prepare(net.model(), "cpu", threads=1)
    for inputs in (net.feeds["x"], [net.feeds["x"]], net.feeds):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs[y].tolist() == [0, 2]
    with pytest.raises(Error, match=r"expected 1 inputs, \['x'\]; got 2"):
        prepared.run([net.feeds["x"]] * 2)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_weights_fed_at_run_time_reach_a_device_kernel(device):
    node = helper.make_node("Conv", ["x", "w"], ["y"])
    ones = np.ones((1, 1, 2, 2), np.float32)
    (y,) = backend.run_node(node, [ones, 3 * ones], device, strict=True, opset_version=11)
    assert y.tolist() == [[[[12]]]]


def test_it_says_what_it_can_run():
    net = Net()
    net.Relu(x := net.input((2,)))
    assert backend.is_compatible(net.model())
    assert not backend.is_compatible(net.model(), "CUDA")
    assert not backend.is_compatible(net.model(net.Blur(x, domain="com.example")))
