"""Run with `pytest tests/benchmarks`. The models are the zoo's, untrained."""

import warnings

import pytest

from im2cube import zoo
from im2cube.bench.specs import conv_model
from im2cube.execution.pipeline import build_graph
from im2cube.graph.load import load_model
from im2cube.graph.ops.conv import Conv
from im2cube.inputs import seeded_feeds

MOBILENETS = [name for name in zoo.names() if name.startswith("mobilenet")]


def untrained(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model(zoo.resolve(name, untrained=True))


def conv_specs(name):
    """Each conv of a model, as `bench --conv` takes it."""
    model = untrained(name)
    outputs = [output.name for output in model.outputs]
    graph = build_graph(model, seeded_feeds(model), outputs, fuse=True)
    for step in graph.steps:
        if isinstance(conv := step.op, Conv):
            _, channels, height, _ = graph.tensors[step.inputs[0]].nchw
            window = conv.window
            yield (
                f"c={channels},h={height},o={len(conv.weight)},k={window.kernel[0]},"
                f"stride={window.strides[0]},pad={window.pads[0]},groups={conv.groups}"
            )


@pytest.mark.parametrize("name", MOBILENETS)
def test_model(time_model, name):
    time_model(untrained(name))


@pytest.mark.parametrize("spec", dict.fromkeys(s for name in MOBILENETS for s in conv_specs(name)))
def test_layer(time_model, spec):
    time_model(conv_model(spec))
