"""Seeded small graphs with branches, shared weights, and intermediate tensors as outputs.

A graph is a few layers, each an operator of `recipes.py` or one of the `PATTERNS` here. A harsh
one also has large and tiny constants, and may be fed pixel values or a lone Inf.
"""

import warnings

import numpy as np
from onnx import TensorProto

from im2cube import Session
from im2cube.errors import HostFallbackWarning, WidenedWarning
from im2cube.validate import validate
from tests.conformance.recipes import DISCONTINUOUS, RECIPES, RandomNet, weights
from tests.conformance.variants import SPELLINGS, shuffle, sliced_roll, to_nchw, to_nhwc

ODD_SIZES = (1e-8, 1e-6, 1 / 65535, 1e-4, 1 / 255, 114.0, 255.0, 4096.0, 65535.0, 1e6)
TOLERANCES = {"sim": 3e-2, "cpu": 1e-3}  # of `error`, for a harsh graph
PATTERNS = []


def pattern(build):
    """Registers `build(net, x)`: nodes that a pass or a lowering treats as a whole."""
    PATTERNS.append(build)
    return build


@pattern
def activation(net, x):
    if net.int(0, 2) == 0:
        return net.choose(*SPELLINGS.values())(net, x)
    return net.node(net.choose("Relu", "HardSwish", "LeakyRelu"), x)


@pattern
def residual(net, x):
    channels = net.shape(x)[1]
    return net.Add(*net.choose(list, reversed)([net.conv(x, channels, channels), net.alike(x)]))


@pattern
def inverted_residual(net, x):
    channels, wide = net.shape(x)[1], net.choose(16, 32, net.int(5, 40))
    limit = net.choose(net.Relu, net.HardSwish, *[lambda y: net.Clip(y, 0.0, 6.0)] * 2)
    y = limit(net.Conv(x, weights(net, wide, channels, 1, 1), net.random(wide)))
    y = limit(net.Conv(y, weights(net, wide, 1, 3, 3), group=wide, pads=[1] * 4))
    y = net.Conv(y, weights(net, channels, wide, 1, 1), net.random(channels))
    return net.Add(x, y) if net.int(0, 1) else y


@pattern
def excitation(net, x):
    channels = net.shape(x)[1]
    return net.Mul(net.HardSigmoid(net.conv(net.GlobalAveragePool(x), channels, channels)), x)


@pattern
def ghost(net, x):
    channels, half = net.shape(x)[1], net.int(1, 17)
    first = net.Relu(net.conv(x, channels, half))
    both = net.Concat(first, net.conv(first, half, half, 3, group=half, pads=[1] * 4), axis=1)
    return net.Add(both, net.alike(both))


@pattern
def shuffled(net, x):
    both = net.Concat(x, net.Relu(x), axis=1)
    halves = net.Split(shuffle(net, both, net.shape(both), 2), axis=1, outputs=2, num_outputs=2)
    return net.Add(*halves)


@pattern
def rolled(net, x):
    return sliced_roll(net, x, net.int(-2, 2), net.int(1, 3))


@pattern
def channels_last(net, x):
    y = to_nhwc(net, x)
    z = activation(net, net.Add(y, net.random(net.shape(x)[1])))
    return to_nchw(net, net.choose(z, net.Add(y, z)))


@pattern
def spelled_out_norm(net, x):
    epsilon = net.choose(1e-10, 1e-5) if net.odds else 0.1
    squares = net.Mul(x, x) if net.int(0, 1) else net.Pow(x, 2.0)
    total = net.node(net.choose("ReduceSum", "ReduceMean"), squares, [net.int(1, 3)])
    return net.Div(x, net.Sqrt(net.Add(total, epsilon)))


@pattern
def on_host(net, x):
    return net.Atan(x)


def _image(net):
    shape = (net.int(1, 2), net.int(1, 20), net.int(4, 10), net.int(4, 10))
    kind = net.choose("uint8", *["normal"] * 5, *(["pixels", "pixels", "inf"] if net.odds else []))
    if kind == "uint8":
        photo = net.rng.integers(0, 256, (shape[0], *shape[2:], net.int(1, 4)), np.uint8)
        x = to_nchw(net, net.Cast(net.input(photo), to=TensorProto.FLOAT))
        return net.Div(net.Sub(x, 127.5), 64.0)
    value = net.random(*shape)
    if kind == "pixels":
        value = net.rng.integers(0, net.choose(256, 256, 65536), shape).astype(np.float32)
    elif kind == "inf":
        value.flat[net.int(0, value.size - 1)] = net.choose(np.inf, -np.inf)
    return net.input(value)


def random_graph(seed, harsh=False):
    """A Net and the names of its outputs."""
    net = RandomNet(seed, ODD_SIZES, odds=0.2 if harsh else 0.0)
    recipes = [build for name, build in RECIPES.items() if harsh or name not in DISCONTINUOUS]
    usual = [RECIPES[name] for name in ("Conv", "Conv", "Conv", "BatchNormalization", "Mul")]
    images = net.images
    images.append(_image(net))
    for _ in range(net.int(4, 9)):
        layer = net.choose(*net.choose(recipes, recipes, usual, PATTERNS))
        images.append(layer(net, images[-1] if net.int(0, 3) else net.choose(*images)))
    inner = [node.output[0] for node in net.nodes if node.op_type in ("Conv", "Transpose")]
    extras = [net.choose(*inner, *images) for _ in range(net.int(0, 2))]
    return net, list(dict.fromkeys([images[-1], *extras]))


def error(actual, expected):
    """The largest difference over the largest expected magnitude. Inf and NaN must be the same."""
    finite = np.isfinite(expected)
    if actual.shape != expected.shape:
        return np.inf
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.nan_to_num(np.abs(actual[finite] - expected[finite]), nan=np.inf, posinf=np.inf)
    return difference.max() / np.abs(expected[finite]).max() if difference.any() else 0.0


def outcome(seed, device, validate_every=4, **options):
    """What becomes of a harsh graph: "right", "named: REASON", a warning, or a "FAULT"."""
    net, names = random_graph(seed, harsh=True)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", HostFallbackWarning)
        warnings.simplefilter("ignore", WidenedWarning)
        model, expected = net.model(*names), net.expected(*names)

        def worst_error(session):
            return max(map(error, session.run(None, net.feeds), expected))

        with Session(model, device, **options) as session:
            worst = worst_error(session)
            # Validation takes most of the time, so it sees only some of the right results.
            if worst <= TOLERANCES[device] and seed % validate_every:
                return "right"
            if worst > TOLERANCES[device] and session.options.guard:
                with Session(model, device, "fp32", guard=False, fuse=session.options.fuse) as wide:
                    if worst_error(wide) <= TOLERANCES[device]:
                        return f"FAULT: an error of {worst:.2g}, though fp32 is right"
            result = validate(session, net.feeds)
    reasons = [check.reason for check in result.failures]
    if faults := {"mismatch", "overwritten", "whole run"}.intersection(reasons):
        return f"FAULT: {min(faults)} at {result.first_bad}"
    if worst <= TOLERANCES[device]:
        return "right"
    if not result.passed and result.first_bad in session.model.op_types:
        return f"named: {reasons[0] if reasons else 'drift'}"
    if result.passed and any(check.chooses_otherwise for check in result.steps):
        return "named: near tie"
    if result.passed and result.has_outliers:
        return "passed, with a warning of a few elements"
    return f"FAULT: an error of {worst:.2g} passes, with a drift of {result.drift:.2g}"
