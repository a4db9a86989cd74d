"""The attributes of samplers, 3-D layers, filters, Attention and ScatterND, against the reference.

Every form runs on `cpu`. The back ends share their formulas and decompositions, so for time `sim`
gets only every third.
"""

import itertools

import numpy as np
import pytest

from im2cube import Error, Session
from im2cube.execution.batching import with_input_shapes
from im2cube.graph.load import load_model
from im2cube.validate import validate
from tests.conformance.support import assert_close
from tests.models import Net

FORMS = {}


def forms(*rows):
    def register(build):
        FORMS.update({f"{build.__name__}-{at}": (build, row) for at, row in enumerate(rows)})
        return build

    return register


@forms(
    *zip(
        itertools.cycle([(5, 7), (1, 6)]),
        ["linear", "nearest", "cubic"] * 4,
        np.repeat(["zeros", "border", "reflection", "reflection"], 3).tolist(),
        [0, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1],
        strict=False,
    ),
    ((3, 4, 5), "linear", "zeros", 0),
    ((3, 4, 5), "nearest", "reflection", 1),
    ((9,), "cubic", "border", 0),
    ((150, 160), "linear", "zeros", 0),  # two chunks of UB
)
def grid_sample(net, plane, mode, padding, aligned):
    x = net.input(np.sin(np.arange(6 * np.prod(plane), dtype=np.float32) / 9).reshape(2, 3, *plane))
    grid = net.input((2, *(4, 9, 2)[: len(plane)], len(plane)))
    net.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=aligned)


@forms(("linear",), ("nearest",))
def one_sample(net, mode):
    net.GridSample(net.input((3, 1, 4, 4)), net.Tanh(net.input((3, 1, 1, 2))), mode=mode)


@forms(((5, 1), 0), ((1, 4), 1), ((2, 3, 4), 1))
def affine_grid(net, plane, aligned):
    theta = net.input((2, len(plane), len(plane) + 1))
    net.AffineGrid(theta, [2, 1, *plane], align_corners=aligned)


@forms(
    ((3, 2), (6, 3), {"offset_group": 2, "group": 2, "strides": [1, 2], "pads": [1, 0, 1, 0]}),
    ((3, 3), (4, 7), {"dilations": [2, 1], "pads": [1, 1, 1, 1], "group": 4}),
    ((1, 1), (6, 7), {"offset_group": 4}),
    ((2,), (5,), {}),
)
def deform_conv(net, kernel, plane, attributes):
    x, taps = net.input((2, 4, 6, 7)[: 2 + len(kernel)]), int(np.prod(kernel))
    taps *= attributes.get("offset_group", 1)
    weight = net.random(8, 4 // attributes.get("group", 1), *kernel)
    offset, mask = (net.input((2, n, *plane)) for n in (taps * len(kernel), taps))
    net.Relu(net.DeformConv(x, weight, offset, net.random(8), mask, **attributes))


@forms(
    ("Conv", (3, 3, 3), {"pads": [1, 1, 1, 1, 1, 1]}),
    ("Conv", (2, 1, 3), {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [3, 0, 0, 0, 0, 1]}),
    ("Conv", (1, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [1, 2, 2]}),
    ("Conv", (3, 3, 3), {"group": 4, "pads": [1, 1, 1, 1, 1, 1]}),
    ("Conv", (3, 1, 1), {"group": 2, "pads": [2, 0, 0, 1, 0, 0], "strides": [2, 1, 1]}),
    ("ConvTranspose", (3, 1, 1), {"strides": [2, 1, 1], "output_padding": [1, 0, 0]}),
    ("ConvTranspose", (2, 2, 2), {"strides": [2, 2, 2]}),
    (
        "ConvTranspose",
        (3, 3, 2),
        {"strides": [2, 2, 3], "pads": [1, 1, 0] * 2, "output_padding": [1, 1, 2]},
    ),
    ("ConvTranspose", (3, 3, 3), {"strides": [2, 2, 2], "auto_pad": "SAME_UPPER", "group": 2}),
    ("ConvTranspose", (1, 2, 3), {"strides": [3, 3, 2], "output_shape": [12, 14, 11]}),
)
def conv_3d(net, op_type, kernel, attributes):
    weight = net.random(4, 4 // attributes.get("group", 1), *kernel, scale=0.3)
    y = net.node(op_type, net.input((2, 4, 4, 5, 6)), weight, net.random(4), **attributes)
    net.Relu(net.batch_norm(y, 4))


@forms(
    (
        "MaxPool",
        {"kernel_shape": [3, 3, 2], "strides": [2, 2, 2], "pads": [1, 0, 1] * 2, "ceil_mode": 1},
    ),
    ("MaxPool", {"kernel_shape": [1, 2, 2], "dilations": [1, 2, 1]}),
    ("GlobalMaxPool", {}),
    ("AveragePool", {"kernel_shape": [3, 2, 3], "auto_pad": "SAME_UPPER"}),
    (
        "AveragePool",
        {
            "kernel_shape": [3] * 3,
            "pads": [1] * 6,
            "strides": [2] * 3,
            "count_include_pad": 1,
            "ceil_mode": 1,
        },
    ),
)
def pool_3d(net, op_type, attributes):
    net.node(op_type, net.input((2, 3, 4, 5, 6)), **attributes)


@forms(
    ((9, 8), (14, 5), {"mode": "cubic"}),
    ((9, 8), (9, 20), {"mode": "cubic", "coordinate_transformation_mode": "align_corners"}),
    ((30, 41), (4, 7), {"mode": "linear", "antialias": 1}),
    (
        (30, 9),
        (7, 11),
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ),
    ((17,), (6,), {"mode": "cubic", "coordinate_transformation_mode": "asymmetric"}),
    ((4, 1), (1, 3), {"mode": "cubic", "coordinate_transformation_mode": "pytorch_half_pixel"}),
    ((3, 4, 5), (6, 3, 10), {"mode": "linear"}),
)
def resize(net, plane, sizes, attributes):
    channels = 1 if len(plane) == 1 else 8
    x = net.input((2, channels, *plane))
    y = net.Resize(net.Relu(x), None, None, [2, channels, *sizes], **attributes)
    net.Concat(y, net.Neg(y), axis=1)


@forms(
    (4, None, {"is_causal": 1}),
    (4, "float", {"scale": 0.2, "softcap": 1.5}),
    (3, None, {"q_num_heads": 4, "kv_num_heads": 2}),
    (3, "bool", {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}),
    (4, "short", {}),
)
def attention(net, rank, masked, attributes):
    shapes = (2, 4, 5, 3), (2, 2, 6, 3), (2, 2, 6, 7)
    inputs = [net.input(s if rank == 4 else (2, s[2], s[1] * s[3])) for s in shapes]
    allowed = net.rng.random((2, 1, 5, 6)) < 0.6
    allowed[0, 0, 1] = False
    masks = {"float": net.random(5, 6), "bool": allowed, "short": net.random(5, 4)}
    net.Attention(*inputs, *([net.input(masks[masked])] if masked else []), **attributes)


@forms(
    (np.argwhere(np.ones((2, 3, 2))) + np.array([0, 0, 1]), "none"),
    ([[1, -1], [0, 2]], "add"),
    ([[1]], "mul"),
    ([[1, 2, 3], [0, 0, 1], [1, 0, 0]], "min"),
)
def scatter(net, indices, reduction):
    x, indices = net.input((2, 3, 4)), np.array(indices)
    for _ in range(5):
        updates = net.input((len(indices), *(2, 3, 4)[indices.shape[1] :]))
        x = net.ScatterND(x, indices, updates, reduction=reduction)


@forms(((2, 5),), ((2, 5, 3, 4),))
def computed_statistics(net, shape):
    mean, variance = net.Tanh(net.input((5,))), net.Exp(net.input((5,)))
    net.BatchNormalization(net.input(shape), net.random(5), net.random(5), mean, variance)


@pytest.mark.parametrize(
    ("name", "device"),
    [(name, "cpu") for name in FORMS]
    + [(name, "sim") for name in FORMS if int(name.split("-")[1]) % 3 == 0],
)
def test_form(name, device):
    net, (build, row) = Net(24), FORMS[name]
    build(net, *row)
    with Session(net.model(), device, strict=True, guard=False) as session:
        assert_close(
            session.run(None, net.feeds), net.expected(), 5e-3 if device == "sim" else 2e-5
        )
        assert not validate(session, net.feeds).failures


@pytest.mark.parametrize("name", ["affine_grid-0", "attention-1", "attention-3"])
def test_a_decomposition_keeps_the_digits_of_its_own_constants_in_an_fp16_model(name):
    net, (build, row) = Net(24, np.float16), FORMS[name]
    build(net, *row)
    assert not validate(net.model(), net.feeds, device="cpu").failures


@pytest.mark.parametrize(
    "name", ["grid_sample-0", "affine_grid-0", "deform_conv-0", "conv_3d-0", "attention-3"]
)
def test_the_batch_size_may_change(name):
    net, (build, row) = Net(24), FORMS[name]
    build(net, *row)
    feeds = {name: value[[0, 1, 0]] for name, value in net.feeds.items()}
    shapes = {name: value.shape for name, value in feeds.items()}
    model = with_input_shapes(load_model(net.model()), shapes)
    outputs = Session(model, "cpu", strict=True).run(None, feeds)
    assert_close(outputs, [net.expected()[0][[0, 1, 0]]], 2e-5)


@pytest.mark.parametrize("device", ["numpy", "cpu", "sim"])
@pytest.mark.parametrize(("padding", "outside"), [("zeros", 0), ("border", 7)])
def test_a_sampler_takes_any_position(device, padding, outside):
    net = Net(20)
    image = np.float32([[[[np.inf, 1, 3, 7]]]])
    across = np.float32([np.nan, 1e30, np.inf, 0, 5])
    grid = np.stack([across, np.zeros_like(across)], -1)[np.newaxis, np.newaxis]
    net.GridSample(net.input(image), net.input(grid), padding_mode=padding)
    (actual,) = Session(net.model(), device, guard=False).run(None, net.feeds)
    np.testing.assert_array_equal(actual.ravel(), [np.nan, outside, outside, 2, outside])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.GridSample(x, net.input((1, 3, 3, 3))), "grid .* does not suit"),
        (lambda net, x: net.GridSample(x, net.input((1, 3, 3, 2)), mode="area"), "mode must be"),
        (
            lambda net, x: net.DeformConv(x, net.random(2, 2, 1, 1), net.input((1, 3, 4, 4))),
            "offset",
        ),
        (lambda net, x: net.ScatterND(x, [[0, 2]], net.random(1, 4, 4)), "out of range"),
    ],
)
def test_a_bad_node_is_refused(build, message):
    net = Net(20)
    build(net, net.input((1, 2, 4, 4)))
    with pytest.raises(Error, match=message):
        Session(net.model(), "cpu").run(None, net.feeds)


def test_each_value_of_a_scale_that_is_an_input_gets_a_plan():
    net = Net()
    ratio = net.input(np.float32([0.5]), "ratio")
    scales = net.Concat([1.0, 1.0], ratio, ratio, axis=0)
    net.Resize(net.input((1, 2, 8, 8), "x"), None, scales, mode="linear")
    with Session(net.model(), "cpu", strict=True) as session:
        for value in (0.5, 1.5):
            net.feeds["ratio"][0] = value
            assert_close(session.run(None, net.feeds), net.expected(), 1e-6)
