"""Correct kernels never fail. `scripts.check.validate_all` tries every model at every precision.

tests/conformance/test_cases.py validates each operator, since it has their plans made already.
"""

import numpy as np
import pytest

from im2cube import zoo
from im2cube.cpu import features
from im2cube.validate import validate
from tests.cli.support import cli
from tests.models import Net
from tests.validate.support import block

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
SETTINGS = [("cpu", precision) for precision in features().precisions]
SETTINGS += [("sim", precision) for precision in ("fp16", "bf16", "fp32")]


def failures(*args, **options):
    return [(check.bad_node, check.worst) for check in validate(*args, **options).failures]


def test_a_node_of_several_steps_is_judged_by_the_copy_of_its_input_that_it_read():
    net = Net()
    x = net.input((1, 7, 7, 4))
    pooled = net.conv(x, 7, 3)
    scattered = net.ScatterND(x, np.array([[0, 6]]), net.random(1, 7, 4))
    assert failures(net.model(pooled, scattered), net.feeds, keep_fp32=["ScatterND"]) == []


def test_a_whole_seeded_network_on_a_photo():
    flags = ("--untrained", "--shape", "input:1,3,64,64", "--device", "cpu", "--json", "-")
    steps = cli("validate", "mobilenet-v3-small", zoo.sample_photo(), *flags).json["steps"]
    assert {step["status"] for step in steps} == {"pass"}


@pytest.mark.parametrize(
    "name", ["mobilenet-v2", "mobilenet-v3-large-untrained", "ultraface", "roll-flat"]
)
def test_shared_models(shared, name):
    assert failures(shared / f"models/{name}.onnx", device="cpu") == []


@pytest.mark.parametrize(("device", "precision"), SETTINGS)
@pytest.mark.parametrize("scale", [0, 1e-6, 300])
def test_inputs_of_any_size(device, precision, scale):
    net = block()
    feeds = {"x": net.feeds["x"] * scale}
    assert failures(net.model(), feeds, device=device, precision=precision) == []


def test_outputs_that_the_device_reads_but_did_not_write():
    net = Net()
    y = net.Atan(net.input((1, 16, 4, 4)))
    assert failures(net.model("x", y, net.Add("x", y)), device="sim") == []


@pytest.mark.parametrize(
    ("size", "padding"),
    [(12, {"pads": [1] * 4}), (19, {"auto_pad": "SAME_UPPER"}), (19, {"pads": [3, 0, 0, 2]})],
)
def test_winograd_where_a_lone_tap_meets_zeros(size, padding):
    net = Net()
    weight = net.random(64, 64, 3, 3)
    weight[:, :, :, :2] = 0
    x = net.random(1, 64, size, size)
    x[..., ::2] = 0
    x[..., 5, 7] *= 1e6  # its rounding reaches outputs whose windows do not hold it
    net.Conv(net.input(x), weight, **padding)
    [check] = validate(net.model(), net.feeds, device="cpu").steps
    assert check.step.tiling.startswith("Winograd") and check.status == "pass"


@pytest.mark.parametrize(
    "padding", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {}]
)
def test_winograd_with_a_stride_where_an_outlier_meets_a_zero_tap(padding):
    net = Net()
    weight, x = net.random(48, 48, 3, 3), net.random(1, 48, 22, 23)
    weight[..., 0] = 0
    x[..., 4:8, 9] *= 1e6
    x[..., 14:18, [2, 7, 12, 17]] *= 1e6
    net.Conv(net.input(x), weight, strides=[2, 2], **padding)
    [check] = validate(net.model(), net.feeds, device="cpu").steps
    assert check.step.tiling.startswith("Winograd") and check.status == "pass"


@pytest.mark.parametrize("padding", [{"pads": [7, 2]}, {"auto_pad": "SAME_LOWER"}, {}])
def test_winograd_along_one_axis_near_an_outlier(padding):
    net = Net()
    x = net.random(2, 32, 150)
    x[..., [20, 61, 102, 143]] *= 1e6
    net.Conv(net.input(x), net.random(32, 32, 3), dilations=[5], **padding)
    [check] = validate(net.model(), net.feeds, device="cpu").steps
    assert check.step.tiling.startswith("Winograd") and check.status == "pass"
