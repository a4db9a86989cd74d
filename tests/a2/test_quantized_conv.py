"""Quantized convs, matrix products and blocks on the Cube."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from im2cube import Session
from im2cube.a2.ops import block
from im2cube.a2.ops.conv import cube
from im2cube.a2.target.chips import CHIPS
from im2cube.bench import bench
from im2cube.lowering.requantization import short_multiplier
from tests.a2.support import any_block_tiles, any_conv_tiles, paired_block_tiles, sim_session
from tests.quantized import QdqNet

SIGNS = st.sampled_from([np.int8, np.uint8])
ACTIVATIONS = st.sampled_from(["none", "relu", "clip"])


class ExactNet(QdqNet):
    """Fixpipe holds its multipliers exactly, so the Cube must give the reference's own bytes."""

    def pair(self, x, scale=2**-5, zero_point=None, dtype=None):
        dtype = dtype or self.integer_type
        zero_point = int(self.rng.integers(90, 166)) if zero_point is None else zero_point
        return super().pair(x, scale, np.iinfo(dtype).min + zero_point, dtype)

    def DequantizeLinear(self, values, scale, *more, **attributes):
        if isinstance(values, np.ndarray):
            scale = short_multiplier(scale)
        return self.node("DequantizeLinear", values, scale, *more, **attributes)


def assert_matches(net, y, allowed=0, **options):
    """Compares the 8-bit tensor behind `y`, and returns the steps that multiply."""
    session = sim_session(net, net.integers[y], **options)
    (result,) = session.run(None, net.feeds)
    # Fixpipe sums exactly, as the float64 reference does, but multiplies in float32, as the other
    # does. Very near a tie the two references differ, so the whole result must match one.
    references = (net.expected(net.integers[y], float_type=each)[0] for each in (None, np.float64))
    errors = min((abs(result.astype(int) - each) for each in references), key=np.sum)
    assert errors.max() <= allowed and errors.sum() <= 0.04 * errors.size + 2
    return [step for step in session.plan(net.feeds).steps if step.macs]


def stored(net, y, kind):
    """A ReLU inside the range needs Fixpipe's own. A Clip at its ends is saturation."""
    if kind == "clip":
        return net.pair(net.Clip(y, 0.0, 255 * 2**-7), 2**-7, 0)
    return net.pair(net.Relu(y) if kind == "relu" else y)


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


@st.composite
def convs(draw):
    kernel, strides, dilations = draw(pairs(1, 4)), draw(pairs(1, 3)), draw(pairs(1, 2))
    size = [(k - 1) * d + draw(st.integers(1, 14)) for k, d in zip(kernel, dilations, strict=True)]
    pads = [*draw(pairs(0, 3)), *draw(pairs(0, 3))]
    groups = draw(st.sampled_from([1, 1, 1, 2, 5, 40, 70]))
    inputs, outputs = draw(pairs(1, {1: 150, 2: 40, 5: 20}.get(groups, 1)))
    inputs = 3 if groups == 1 and draw(st.integers(0, 3)) == 0 else inputs
    net = ExactNet(draw(SIGNS), seed=draw(st.integers(0, 99)))
    x = net.pair(net.input((draw(st.integers(1, 2)), groups * inputs, *size)))
    weights = {
        "per_channel": draw(st.booleans()),
        "zero_point": draw(st.sampled_from([None, 0, 90])),
    }
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    y = net.qconv(x, groups * inputs, groups * outputs, kernel, groups, **weights, **window)
    net.integer_type = draw(SIGNS)
    match draw(st.sampled_from(["alone", "alone", "tight", "residual"])):
        case "tight":
            return net, net.pair(net.Clip(y, draw(st.sampled_from([-0.5, 0.0])), 1.0))
        case "residual":
            addend = net.pair(net.input(net.expected(y)[0].shape), 2**-6, dtype=draw(SIGNS))
            y = net.Add(stored(net, y, draw(ACTIVATIONS)), addend)
    return net, stored(net, y, draw(ACTIVATIONS))


@settings(max_examples=25)
@given(convs(), st.sampled_from([1, 2]), st.integers(0, 10**6))
def test_any_valid_tiling_gives_the_same_conv(case, buffers, seed):
    with pytest.MonkeyPatch.context() as patch:
        any_tiles = any_conv_tiles(seed)
        patch.setattr(cube, "best_tiles", any_tiles)
        (step,) = assert_matches(*case, buffers=buffers)
    assert step.precision == "int8" and step.outputs == (case[0].integers[case[1]],)


@pytest.mark.parametrize(("rows", "zero_point"), [(1, None), (5, None), (20, 255)])
def test_a_matrix_product(rows, zero_point):
    net = ExactNet()
    y = net.qgemm(net.pair(net.input((rows, 100))), 100, 300, zero_point=zero_point)
    (step,) = assert_matches(net, net.pair(y))
    assert (step.operator, step.precision) == ("MatMul", "int8")


def test_bench_sets_int8_steps_against_twice_the_peak_of_fp16():
    net = ExactNet()
    net.pair(net.qconv(net.pair(net.input((1, 8, 6, 6))), 8, 8))
    peak = bench(net.model(), device="sim").peaks.macs_per_us
    assert peak == 2 * CHIPS["Ascend910B2"].peaks("fp16").macs_per_us


def test_a_transposed_conv_spreads_its_input_with_the_zero_point():
    net = ExactNet(np.uint8)
    x = net.pair(net.input((2, 40, 5, 6)))
    y = net.ConvTranspose(x, *net.weights(x, (40, 20, 3, 3), axis=1), strides=[2, 2])
    assert [step.precision for step in assert_matches(net, net.pair(y))] == ["int8"]


def test_an_explicit_im2col_runs_in_float():
    net = ExactNet()
    y = net.pair(net.qconv(net.pair(net.input((1, 8, 6, 6))), 8, 8, 3))
    (step,) = assert_matches(net, y, allowed=1, im2col="explicit")
    assert step.precision == "fp16"


@st.composite
def blocks(draw):
    first = draw(st.sampled_from(["pointwise", "pointwise", "stem", "none"]))
    inner, kernel, strides = draw(st.integers(2, 150)), draw(pairs(1, 5)), draw(pairs(1, 2))
    pads = [draw(st.integers(0, kernel[i % 2] - 1)) for i in range(4)]
    size = [(length + draw(st.integers(0, 18))) << (first == "stem") for length in kernel]
    channels = {"pointwise": draw(st.integers(1, 70)), "stem": 3, "none": inner}[first]
    net = ExactNet(draw(SIGNS), seed=draw(st.integers(0, 99)))
    # Less these zero points, a few weights leave int8, or many do.
    net.qconv = partial(net.qconv, zero_point=draw(st.sampled_from([None, 127, 170])))

    y = net.pair(net.input((draw(st.integers(1, 2)), channels, *size)))
    if first != "none":
        window = {"kernel": 3, "strides": [2, 2], "pads": [1] * 4} if first == "stem" else {}
        y = stored(net, net.qconv(y, channels, inner, **window), draw(ACTIVATIONS))
    y = net.qconv(y, inner, inner, kernel, inner, strides=strides, pads=pads)
    y = stored(net, y, draw(ACTIVATIONS))
    if first == "none" or draw(st.booleans()):
        y = stored(net, net.qconv(y, inner, draw(st.integers(1, 70))), draw(ACTIVATIONS))
        if draw(st.booleans()):
            addend = net.pair(net.input(net.expected(y)[0].shape), 2**-6, dtype=draw(SIGNS))
            y = stored(net, net.Add(y, addend), draw(ACTIVATIONS))
    return net, y


@settings(max_examples=20)
@given(blocks(), st.sampled_from([1, 2]), st.integers(0, 10**6))
def test_any_valid_tiling_gives_the_same_block(case, buffers, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block, "best_block_tiles", any_block_tiles(seed))
        steps = assert_matches(*case, buffers=buffers)
    assert {step.precision for step in steps} == {"int8"}
    assume(any(", " in step.operator for step in steps))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("projects", [False, True])
def test_a_few_weights_outside_int8_stay_in_the_block(projects, seed, monkeypatch):
    monkeypatch.setattr(block, "best_block_tiles", any_block_tiles(seed))
    net = ExactNet()

    def conv(x, shape, places, **attributes):
        values = net.rng.integers(60, 140, shape, np.uint8)
        values[places] = 255
        weight = net.DequantizeLinear(values, np.float32(2**-9), np.uint8(100))
        return net.pair(net.Conv(x, weight, **attributes))

    y = conv(net.pair(net.input((2, 40, 9, 18))), (170, 40, 1, 1), np.s_[[40, 169], 35])
    y = conv(y, (170, 1, 3, 3), np.s_[[3, 100], 0, 2], group=170, pads=[1] * 4)
    y = conv(y, (40, 170, 1, 1), np.s_[33, [70, 165]]) if projects else y
    assert len(assert_matches(net, y, barrier_us=20)) == 1


def test_narrow_images_go_through_a_block_in_pairs(monkeypatch):
    monkeypatch.setattr(block, "best_block_tiles", paired_block_tiles)
    net = ExactNet()
    x = net.pair(net.input((6, 40, 7, 7)))
    y = net.pair(net.qconv(net.pair(net.qconv(x, 40, 70)), 70, 70, 3, 70, pads=[1] * 4))
    y = net.pair(net.Add(net.pair(net.qconv(y, 70, 40)), x))
    assert any("pairs of images" in step.tiling for step in assert_matches(net, y))


@pytest.mark.parametrize(
    ("ratio", "is_fused"), [(1.0, True), (1.003, True), (0.371, True), (23.4, True), (700, False)]
)
def test_a_residual_is_added_in_the_block_if_whole_factors_come_close_enough(ratio, is_fused):
    net = ExactNet()
    x = net.pair(net.input((1, 32, 9, 9)), 2**-5 * ratio)
    y = net.pair(net.qconv(net.pair(net.input((1, 32, 9, 9))), 32, 32, 3, 32, pads=[1] * 4))
    y = net.pair(net.Add(net.pair(net.qconv(y, 32, 32)), x, name="add"), 0.041)
    last = assert_matches(net, y, allowed=1)[-1]
    assert (last.precision, last.unit) == ("int8", "cube" if is_fused else "mixed")
    assert "add" in last.nodes


def test_mobilenet_runs_in_int8_and_within_its_modelled_time(shared):
    path = shared / "models-int8" / "mobilenet-v2-qdq-s8.onnx"
    stored, session = np.load(path.with_suffix(".npz")), Session(path, "sim", strict=True)
    feeds = {each.name: stored[each.name] for each in session.get_inputs()}
    (result,), expected = session.run(None, feeds), stored[session.get_outputs()[0].name]
    assert np.linalg.norm(result - expected) <= 0.1 * np.linalg.norm(expected)
    plan = session.plan(feeds)
    assert {step.precision for step in plan.steps if step.macs} == {"int8"}
    assert plan.profile(feeds, warmup=0, repeats=1, timeline=False).samples_us[0] <= 120
