"""A fixed size is replaced only where no constant was made for it."""

import numpy as np
import pytest

from im2cube import Session
from im2cube.errors import ModelError
from im2cube.execution.batching import with_input_shapes
from im2cube.graph.load import load_model
from tests.deploy.support import compiled, edit_manifest
from tests.models import Net

OLD, TURNED, LARGER = (1, 4, 16, 24), (1, 4, 24, 16), (1, 4, 32, 40)


def build(nodes, shape=OLD):
    net = Net()
    nodes(net, net.conv(net.input(shape), 4, 6, 3, strides=[2, 2], pads=[1] * 4))  # 8 × 12
    return load_model(net.model())


def rows(net, x):
    return net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), [1, -1, 3])


def best_place(net, x):
    return net.ArgMax(net.Reshape(x, [1, 6, -1]), axis=2)


FREE = [
    lambda net, x: net.Flatten(x),
    lambda net, x: net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(6, 5)),
    lambda net, x: net.Mul(x, net.ReduceMean(x, [2, 3])),
    lambda net, x: net.Add(net.Resize(x, None, [1.0, 1.0, 2.0, 2.0]), net.random(6, 1, 1)),
    lambda net, x: net.Resize(net.GlobalAveragePool(x), None, None, net.Shape(x)),
    lambda net, x: net.Slice(x, [1], [2**31], [2], [2]),
    lambda net, x: net.MatMul(y := net.Reshape(x, [1, 6, -1]), net.Transpose(y, perm=[0, 2, 1])),
    lambda net, x: net.TopK(net.Flatten(x), [5], outputs=2),
    lambda net, x: net.Concat(
        net.Slice(x, [-3], [99**4], [2]), net.Slice(x, [0], [-3], [2]), axis=2
    ),
    rows,
    best_place,
]
BAKED = [
    lambda net, x: net.Add(net.Reshape(x, [1, 6, -1]), net.random(96)),
    lambda net, x: net.Mul(rows(net, x), net.random(192, 3)),
    lambda net, x: net.Greater(net.Flatten(x), net.random(576)),
    lambda net, x: net.Gemm(net.Flatten(x), net.random(576, 5)),
    lambda net, x: net.Gather(net.random(96, 2), best_place(net, x)),
    lambda net, x: net.Gather(net.Flatten(x), np.arange(20), axis=1),
    lambda net, x: net.Reshape(x, [1, 6, 8, 12]),
    lambda net, x: net.Reshape(x, [1, 6, -1, 4]),
    lambda net, x: net.Reshape(x, [-1, 48]),
    lambda net, x: net.Resize(x, None, None, [1, 6, 16, 24]),
    lambda net, x: net.Slice(x, [0], [8], [2]),
    lambda net, x: net.GridSample(x, net.random(1, 8, 12, 2)),
    lambda net, x: net.AveragePool(x, kernel_shape=[8, 12]),
    lambda net, x: net.Div(net.ReduceSum(x, [2, 3]), 96.0),
    lambda net, x: net.Mul(rows(net, x), [24.0, 16.0, 1.0]),
]


@pytest.mark.parametrize("shape", [TURNED, LARGER])
@pytest.mark.parametrize("nodes", FREE)
def test_a_model_with_no_size_in_it_takes_another(nodes, shape):
    feeds = {"x": Net().random(*shape)}
    resized, fresh = with_input_shapes(build(nodes), {"x": shape}), build(nodes, shape)
    actual, expected = (Session(each, "numpy").run(None, feeds)[0] for each in (resized, fresh))
    assert actual.shape == expected.shape


@pytest.mark.parametrize("shape", [TURNED, LARGER])
@pytest.mark.parametrize("nodes", BAKED)
def test_a_model_with_its_size_in_a_constant_is_refused(nodes, shape):
    model = build(nodes)
    Session(model, "numpy").run(None, {"x": Net().random(*OLD)})
    with pytest.raises(ModelError, match=r"'x' is fixed at \[4, 16, 24\].*node.*dynamic axes"):
        with_input_shapes(model, {"x": shape})


def test_a_model_that_first_resizes_its_input_takes_any_size():
    net = Net()
    x = net.Resize(net.input(OLD), None, None, [1, 4, 8, 8])
    net.Add(net.conv(x, 4, 6), net.random(6, 8, 8))
    resized = with_input_shapes(load_model(net.model()), {"x": LARGER})
    (result,) = Session(resized, "numpy").run(None, {"x": Net().random(*LARGER)})
    assert result.shape == (1, 6, 8, 8)


def test_a_folder_that_was_compiled_without_proof_opens_and_gives_no_wrong_answer(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    net = Net()
    net.Mul(net.Reshape(net.conv(net.input(OLD), 4, 6), [1, 6, -1]), net.random(16 * 24))
    folder = compiled(net, "--device", "cpu")
    edit_manifest(folder, shapes=[{"x": TURNED}], release="0.1.0")
    with Session(folder, "cpu") as session:
        np.testing.assert_allclose(session.run(None, net.feeds)[0], net.expected()[0], atol=1e-4)
        with pytest.raises(ModelError, match="made for the old size"):
            session.run(None, {"x": Net().random(*TURNED)})
