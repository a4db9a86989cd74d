import numpy as np
import pytest

from im2cube.errors import ModelError
from im2cube.graph import HostOperator
from im2cube.graph.ops.roll import Roll
from im2cube.model.windows import Window
from tests.conformance.variants import VARIANTS
from tests.models import Net

SHAPE = (1, 4, 6, 5)


def only_step(build, shape=SHAPE, dtype=np.float32, opset=19):
    net = Net(opset, dtype)
    build(net, net.input(shape))
    graph = net.graph(fuse=False)
    (step,) = graph.steps
    return step.op, graph.tensors[step.outputs[0]].shape


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_has_device_operators(name):
    net, outputs = VARIANTS[name]()
    assert not [step.op for step in net.graph(*outputs).steps if isinstance(step.op, HostOperator)]


@pytest.mark.parametrize(
    ("attributes", "pads", "size"),
    [
        ({"pads": [1, 2, 3, 4]}, (1, 3, 2, 4), (8, 9)),
        ({"auto_pad": "SAME_UPPER", "strides": [2, 2]}, (0, 1, 1, 1), (3, 3)),
        ({"auto_pad": "SAME_LOWER", "strides": [2, 2]}, (1, 0, 1, 1), (3, 3)),
        ({"auto_pad": "SAME_UPPER", "dilations": [2, 3]}, (2, 2, 3, 3), (6, 5)),
        ({"auto_pad": "VALID"}, (0, 0, 0, 0), (4, 3)),
    ],
)
def test_conv_pads_are_resolved(attributes, pads, size):
    op, shape = only_step(lambda net, x: net.conv(x, 4, 2, 3, **attributes))
    assert (op.window.pads, shape[2:]) == (pads, size)


def test_conv1d_has_a_height_of_one():
    op, shape = only_step(lambda net, x: net.conv(x, 4, 2, (3,), pads=[1, 2]), (1, 4, 9))
    assert op.window == Window((1, 3), pads=(0, 0, 1, 2))
    assert (op.weight.shape, shape) == ((2, 4, 1, 3), (1, 2, 10))


def test_no_ceil_mode_window_starts_in_the_padding():
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    assert only_step(lambda net, x: net.MaxPool(x, **attributes))[1] == (1, 4, 4, 3)


def test_a_scale_means_the_decimal_that_it_was_rounded_from():
    resize = only_step(lambda net, x: net.Resize(x, None, [1, 1, 0.7, 1 / 3]), (1, 1, 10, 9))
    assert resize[1] == (1, 1, 7, 3)


def test_custom_nodes_have_shapes():
    im2col = only_step(lambda net, x: net.Im2col(x, kernel_size=[3, 2], padding="same", stride=2))
    assert im2col[1] == (1, 24, 9)
    assert only_step(lambda net, x: net.Im2col(x, kernel_size=3, padding=1), (2, 4, 6))[1] == (
        2,
        12,
        6,
    )
    roll, _ = only_step(lambda net, x: net.Roll(x, shifts=[4, 3, -1], dims=[2, -2, 3]))
    assert roll == Roll(SHAPE, (0, 0, 1, 4))
    depthwise, shape = only_step(lambda net, x: net.DepthwiseConv(x, net.random(8, 1, 3, 3)))
    assert (depthwise.groups, shape) == (4, (1, 8, 4, 3))


@pytest.mark.parametrize(
    ("build", "shape", "dtype"),
    [
        (lambda net, x: net.Atan(x), SHAPE, np.float32),
        (lambda net, x: net.Relu(x), SHAPE, np.float64),
        (lambda net, x: net.Add(x, x), SHAPE, np.int32),
        (lambda net, x: net.conv(x, 2, 2, (1, 1, 1, 1)), (1, 2, 3, 3, 3, 3), np.float32),
        (lambda net, x: net.Pow(x, x), SHAPE, np.float32),
        (lambda net, x: net.Resize(x, None, [1, 2.0, 1, 1], mode="linear"), SHAPE, np.float32),
        (lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], outputs=2), SHAPE, np.float32),
    ],
)
def test_forms_that_no_operator_expresses_are_other(build, shape, dtype):
    assert isinstance(only_step(build, shape, dtype)[0], HostOperator)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda net, x: net.conv(x, 4, 2, 7), "too small: a window spans 7"),
        (lambda net, x: net.conv(x, 4, 2, dilations=[0, 1]), r"dilations must be.*\[0, 1\]"),
        (lambda net, x: net.conv(x, 4, 2, pads=[1, 1]), "pads must be 4 whole numbers"),
        (lambda net, x: net.conv(x, 4, 2, auto_pad="SAME"), "auto_pad must be one of"),
        (lambda net, x: net.conv(x, 4, 2, kernel_shape=[3, 3]), "kernel_shape is"),
        (lambda net, x: net.conv(x, 4, 3, group=2), "group must divide"),
        (lambda net, x: net.Conv(x, net.random(2, 4, 1, 1), net.random(3)), r"bias.*\[2\]"),
        (lambda net, x: net.Conv(x), "input 1 is missing"),
        (lambda net, x: net.MaxPool(x), "kernel_shape is missing"),
        (lambda net, x: net.batch_norm(x, 3), "the input has 4 channels"),
        (lambda net, x: net.MatMul(x, net.random(4, 2)), "5 features, but the weight expects 4"),
        (lambda net, x: net.Add(x, net.random(4)), "do not broadcast"),
        (lambda net, x: net.Add(x, 1), "one type; got float32 and int64"),
        (lambda net, x: net.Concat(x, net.random(1, 4, 2, 5), axis=1), "differ only on axis 1"),
        (lambda net, x: net.Reshape(x, [7, -1]), "cannot reshape"),
        (lambda net, x: net.Softmax(x, axis=4), "axis 4 is out of range"),
        (lambda net, x: net.Transpose(x, perm=[0, 1, 1, 2]), "perm must be"),
        (lambda net, x: net.Gather(x, [4], axis=1), "out of range"),
        (lambda net, x: net.Atan(x, x), "input size 2"),
        (lambda net, x: net.Im2col(x, kernel_size=256), "kernel_size must be from 1 to 255"),
        (lambda net, x: net.Im2col(x, kernel_size=2, strides=2), "got strides"),
        (lambda net, x: net.Roll(x, shifts=[1], dims=[4]), "dims must be from -4 to 3"),
        (lambda net, x: net.DepthwiseConv(x, net.random(4, 2, 1, 1), group=2), "channel count"),
    ],
)
def test_a_bad_node_is_named_with_its_fault(build, cause):
    with pytest.raises(ModelError, match=rf"^node '\w+1' \(\w+\).*{cause}"):
        only_step(build)
