"""A fixed batch size is replaced only where each item gives what it gave alone."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.errors import InputError, ModelError
from im2cube.execution.batching import mixes_items, with_input_shapes
from im2cube.graph.load import load_model
from tests.models import Net

SHAPE = (1, 4, 2, 3)


def build(nodes, declared=None):
    net = Net()
    nodes(net, net.input(SHAPE, declared=declared))
    return load_model(net.model())


def weights_and_data_share_a_shape(net, x):
    shape = net.constant([1, -1, 1, 1])
    pooled = net.Reshape(net.GlobalAveragePool(x), shape)
    net.Resize(net.Add(pooled, net.Reshape(net.random(4), shape)), None, None, [1, 4, 2, 2])


def even_channels(net, x):
    pairs = net.Transpose(net.Reshape(x, [2, 2, 6]), perm=[1, 0, 2])
    net.Gather(net.Reshape(pairs, [2, 1, 2, 2, 3]), 0)


def attention(net, x):
    heads = net.Reshape(x, [2, 2, 6])
    scores = net.Softmax(net.MatMul(heads, net.Transpose(heads, perm=[0, 2, 1])))
    net.Reshape(net.MatMul(scores, heads), [1, 24])


def quantizers(net, x, scale=0.05, axis=1):
    net.DequantizeLinear(net.QuantizeLinear(x, scale, axis=axis), scale, axis=axis)


APART = [
    lambda net, x: net.Einsum(x, x, equation="bchw,bdhw->bcd"),
    quantizers,
    lambda net, x: quantizers(net, x, [0.1, 0.2, 0.3, 0.4]),
    weights_and_data_share_a_shape,
    even_channels,
    attention,
    lambda net, x: net.Gather(net.Reshape(x, [-1]), np.arange(24).reshape(1, 4, 6)),
    lambda net, x: net.Concat(x, net.ConstantOfShape(net.Shape(x)), axis=1),
    lambda net, x: net.Reshape(net.Sin(net.Reshape(x, [-1])), [1, 24]),
]
MIXED = [
    lambda net, x: net.Einsum(x, x, equation="bchw,adhw->bcd"),
    lambda net, x: net.Einsum(x, x, equation="bchw,achw->ba"),
    lambda net, x: quantizers(net, net.Reshape(x, [-1, 12]), [0.1, 0.2], axis=0),
    lambda net, x: net.DynamicQuantizeLinear(x, outputs=3),
    lambda net, x: net.Reshape(net.Softmax(net.Reshape(x, [-1])), [1, 24]),
    lambda net, x: net.Sub(x, net.ReduceMean(x)),
    lambda net, x: net.Div(x, net.Cast(net.Size(x), to=1)),
    lambda net, x: net.Gather(x, 0),
    lambda net, x: net.Slice(x, [-1], [-9], [0], [-1]),
    lambda net, x: net.Concat(x, x, axis=0),
    lambda net, x: net.MatMul(net.Flatten(x), net.Transpose(net.Flatten(x))),
    lambda net, x: net.Add(net.Reshape(x, [24]), net.Reshape(net.Transpose(x), [24])),
    lambda net, x: net.MaxPool(x, kernel_shape=[1, 1], outputs=2),
    lambda net, x: net.NonZero(x),
    lambda net, x: net.GatherElements(net.random(3, 4, 2, 3), net.Cast(x, to=7), axis=1),
]


def assert_each_item_gives_what_it_did(fixed, model, feeds):
    together = Session(model, "numpy").run(None, feeds)
    for item in range(3):
        alone = Session(fixed, "numpy").run(
            None, {k: np.split(v, 3)[item] for k, v in feeds.items()}
        )
        for whole, part in zip(together, alone, strict=True):
            (axis,) = np.flatnonzero(np.not_equal(whole.shape, part.shape))
            np.testing.assert_allclose(np.split(whole, 3, axis)[item], part, 1e-4, 1e-4)


@pytest.mark.parametrize("nodes", APART)
def test_typical_exports_take_another_batch(nodes):
    fixed, x = build(nodes), Net().random(3, *SHAPE[1:])
    assert_each_item_gives_what_it_did(fixed, with_input_shapes(fixed, {"x": x.shape}), {"x": x})


@pytest.mark.parametrize("nodes", MIXED)
def test_a_model_that_would_mix_items_is_refused(nodes):
    with pytest.raises(ModelError, match=r"fixed at 1, and cannot become 3: node .* dynamic"):
        with_input_shapes(build(nodes), {"x": (3, *SHAPE[1:])})
    assert mixes_items(build(nodes, ["N", *SHAPE[1:]]), {"x": (3, *SHAPE[1:])})


def test_a_dynamic_batch_must_lead_each_output():
    shapes, declared = {"x": SHAPE}, ["N", *SHAPE[1:]]
    assert mixes_items(build(lambda net, x: net.Flatten(x), declared), shapes) is None
    assert "first axis" in mixes_items(build(lambda net, x: net.Transpose(x), declared), shapes)


def test_shapes_that_the_model_cannot_take_are_refused():
    fixed = build(lambda net, x: net.Reshape(x, [1, 24]))
    assert with_input_shapes(fixed, {"x": SHAPE}) is fixed
    with pytest.raises(InputError, match="inputs are 'x'; got 'y'"):
        with_input_shapes(fixed, {"y": SHAPE})
    with pytest.raises(InputError, match=r"got \[3, 4\]"):
        with_input_shapes(fixed, {"x": (3, 4)})
    with pytest.raises(ModelError, match=r"reshape1.*cannot reshape \[1, 4, 5, 5\] to \[1, 24\]"):
        with_input_shapes(fixed, {"x": (2, 4, 5, 5)})


def test_an_output_may_not_interleave_the_items():
    fixed = build(lambda net, x: net.Reshape(net.Transpose(net.Reshape(x, [2, -1])), [1, 24]))
    with pytest.raises(ModelError, match="interleaved in its output"):
        with_input_shapes(fixed, {"x": (3, *SHAPE[1:])})
