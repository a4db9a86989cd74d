"""A transformer layer: the moves that its products absorb, and the barriers that it needs."""

from dataclasses import replace

import numpy as np
import pytest

from im2cube import Session
from im2cube.a2.ops import batched_matmul
from im2cube.bench import bench
from im2cube.errors import WidenedWarning
from im2cube.guard.coverage import Coverage
from im2cube.validate import validate
from tests.a2.support import assert_matches
from tests.models import Net


def linear(net, x, depth, columns):
    return net.Add(
        net.MatMul(x, net.random(depth, columns, scale=depth**-0.5)), net.random(columns)
    )


def normalised(net, x, width):
    return net.LayerNormalization(x, 1 + net.random(width, scale=0.1), net.random(width, scale=0.1))


def attention(net, qkv, shape, heads, mask=None):
    """As PyTorch exports it, with the scale shared between the queries and the keys."""
    batch, tokens, width = shape
    by_head = net.Reshape(qkv, [batch, tokens, 3, heads, width // heads])
    parts = net.Split(net.Transpose(by_head, perm=[2, 0, 3, 1, 4]), [1, 1, 1], axis=0, outputs=3)
    q, k, v = (net.Squeeze(part, [0]) for part in parts)
    scale = (width // heads) ** -0.25
    keys = net.Mul(net.Transpose(k, perm=[0, 1, 3, 2]), scale)
    scores = net.MatMul(net.Mul(q, scale), keys, name=f"scores{len(net.nodes)}")
    weights = net.Softmax(net.Add(scores, mask) if mask else scores, axis=-1)
    return net.Reshape(net.Transpose(net.MatMul(weights, v), perm=[0, 2, 1, 3]), list(shape))


def transformer(shape, heads, layers=1, mask=None):
    net, width = Net(), shape[-1]
    x, mask = net.input(shape), mask and net.input(mask)
    for _ in range(layers):
        qkv = linear(net, normalised(net, x, width), width, 3 * width)
        x = net.Add(x, linear(net, attention(net, qkv, shape, heads, mask), width, width))
        wide = net.Relu(linear(net, normalised(net, x, width), width, 2 * width))
        x = net.Add(linear(net, wide, 2 * width, width), x)
    return net


def operators(plan):
    return [step.operator for step in plan.steps if step.nodes]


@pytest.mark.parametrize(
    ("shape", "heads", "mask", "precision"),
    [
        ((2, 50, 80), 4, None, "fp16"),
        ((3, 7, 30), 3, (3, 1, 1, 7), "fp16"),
        ((1, 1, 32), 2, None, "fp16"),
        ((1, 150, 16), 1, (150, 150), "fp16"),
        ((2, 19, 24), 2, None, "fp32"),
        ((2, 19, 32), 2, None, "bf16"),
    ],
)
def test_a_layer_is_right(shape, heads, mask, precision):
    assert_matches(transformer(shape, heads, mask=mask), precision=precision, guard=False)


@pytest.mark.parametrize(("shape", "waits"), [((1, 96, 32), [2, 4]), ((5, 16, 32), [])])
def test_a_layer_moves_nothing_needs_no_watch_and_waits_only_around_attention(shape, waits):
    net = transformer(shape, 2, layers=2)
    layer = ["LayerNormalization", "MatMul", "BatchedMatMul, Softmax", "BatchedMatMul"]
    layer += ["MatMul", "LayerNormalization", "MatMul", "MatMul"]
    plan = assert_matches(net)
    assert operators(plan)[8:] == layer
    assert "Watch" not in [step.operator for step in plan.steps]
    layers = [each for each in bench(net.model(), device="sim").layers if each.step.nodes]
    assert [index for index, each in enumerate(layers[8:]) if each.wait_us] == waits


def test_scores_are_right_under_a_softmax_down_their_columns():
    net = Net()
    scores = net.MatMul(net.Mul(net.input((1, 100, 16)), 0.25), net.input((1, 16, 40)))
    net.MatMul(net.Softmax(scores, axis=1), net.input((1, 40, 8)))
    assert "BatchedMatMul, Softmax" in operators(assert_matches(net, guard=False))


def test_validate_names_the_scores_if_they_alone_are_wrong(monkeypatch):
    net, launch = transformer((2, 10, 32), 2), batched_matmul._launch
    assert validate(net.model(), net.feeds, device="sim").passed

    def with_the_keys_as_queries(step, builder, split):
        if step.types.output != step.types.input:
            left = replace(step.op.left, offset=step.op.right.offset)
            step = replace(step, op=replace(step.op, left=left))
        return launch(step, builder, split)

    monkeypatch.setattr(batched_matmul, "_launch", with_the_keys_as_queries)
    result = validate(net.model(), net.feeds, device="sim", guard=False)
    failed = [check.step.operator for check in result.steps if check.status == "fail"]
    assert failed == ["BatchedMatMul, Softmax"]


def test_a_key_that_overflows_is_noticed_though_the_softmax_would_hide_it(monkeypatch):
    monkeypatch.setattr(Coverage, "holds", lambda self, ranges: True)
    net, x = Net(), np.ones((1, 4, 16), np.float32)
    x[0, :, 1] = 1, 2, 3, 4
    weight = np.zeros((16, 48), np.float32)
    weight[0, 0], weight[1, 16], weight[1, 32] = 1e-4, -2e4, 1  # a query, a key and a value
    attention(net, net.MatMul(net.input(x), weight), x.shape, 1)
    (expected,), session = net.expected(), Session(net.model(), "sim")
    (unguarded,) = Session(net.model(), "sim", guard=False).run(None, net.feeds)
    assert 0.1 < np.abs(unguarded - expected).max() < 1
    session.run(None, {"x": x / 2})
    with pytest.warns(WidenedWarning):
        (guarded,) = session.run(None, net.feeds)
    np.testing.assert_allclose(guarded, expected, atol=5e-3)


@pytest.mark.parametrize("channels", [16, 5])
def test_patches_unfold_and_fold_in_one_transpose_each(channels):
    net = Net()
    x = net.conv(net.input((2, 8, 8, 12)), 8, channels)
    x = net.Transpose(net.Reshape(x, [2 * channels * 4, 2, 6, 2]), perm=[0, 2, 1, 3])
    x = net.Transpose(net.Reshape(x, [2, channels, 24, 4]), perm=[0, 3, 2, 1])
    x = normalised(net, net.Reshape(x, [8, 24, channels]), channels)
    x = net.Transpose(net.Reshape(x, [2, 4, 24, channels]), perm=[0, 3, 2, 1])
    x = net.Transpose(net.Reshape(x, [2 * channels * 4, 6, 2, 2]), perm=[0, 2, 1, 3])
    net.conv(net.Reshape(x, [2, channels, 8, 12]), channels, 8)
    steps = operators(assert_matches(net, guard=False))
    assert steps == ["Conv 1×1", "Transpose", "LayerNormalization", "Transpose", "Conv 1×1"]
