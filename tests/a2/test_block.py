"""Inverted residual blocks in one stage."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from im2cube import Session
from im2cube.a2.ops import block
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES
from im2cube.doctor.selftest import try_case
from im2cube.sim import numerics
from tests.a2.support import (
    any_block_tiles,
    assert_matches,
    paired_block_tiles,
    plan_of,
    sim_session,
)
from tests.models import Net


def activated(net, x, kind):
    return {"none": lambda: x, "relu": lambda: net.Relu(x), "clip": lambda: net.Clip(x, 0.0, 6.0)}[
        kind
    ]()


@st.composite
def blocks(draw):
    """A net of one block, and its precision. Inputs are large enough to reach a Clip's bound."""
    pair = lambda low, high: draw(st.tuples(*[st.integers(low, high)] * 2))  # noqa: E731
    first = draw(st.sampled_from(["pointwise", "pointwise", "stem", "none"]))
    projects = first == "none" or draw(st.booleans())
    kinds = ["none", "relu", "clip"] if (clips := draw(st.booleans())) else ["none", "relu"]
    inner, kernel, strides = draw(st.integers(2, 100)), pair(1, 5), pair(1, 3)
    dilations = pair(1, 2) if draw(st.integers(0, 3)) == 0 else (1, 1)
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    pads = [draw(st.integers(0, span[i % 2] - 1)) for i in range(4)]
    size = [length + extra for length, extra in zip(span, pair(0, 22), strict=True)]
    channels = {"pointwise": draw(st.integers(1, 40)), "stem": 3, "none": inner}[first]

    net = Net(seed=draw(st.integers(0, 99)))
    y = net.input((draw(st.integers(1, 3)), channels, *(n << (first == "stem") for n in size)))
    net.feeds[y] *= 4
    activations = iter(["clip"] * clips + [draw(st.sampled_from(kinds)) for _ in range(3)])
    if first != "none":
        window = {"kernel": 3, "strides": [2, 2], "pads": [1] * 4} if first == "stem" else {}
        y = activated(net, net.conv(y, channels, inner, **window), next(activations))
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    y = activated(net, net.conv(y, inner, inner, kernel, inner, **window), next(activations))
    if projects:
        y, kind = net.conv(y, inner, draw(st.integers(1, 50))), next(activations)
        if kind != "clip" and draw(st.booleans()):
            y = net.Add(y, net.input(net.expected(y)[0].shape))
        activated(net, y, kind)
    return net, "fp16" if clips else draw(st.sampled_from(["fp16", "bf16"]))


@settings(max_examples=50)
@given(blocks(), st.sampled_from([1, 2]), st.integers(0, 10**6))
def test_any_valid_tiling_gives_the_same_block(case, buffers, seed):
    net, precision = case

    any_tiles = any_block_tiles(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block, "best_block_tiles", any_tiles)
        plan = assert_matches(net, precision=precision, buffers=buffers)
    assume(any(", " in step.operator for step in plan.steps))


@st.composite
def mixed_blocks(draw):
    """A net that ends a block in its depthwise conv, with any activation and perhaps a mean."""
    pair = lambda low, high: draw(st.tuples(*[st.integers(low, high)] * 2))  # noqa: E731
    net, channels, kernel = Net(seed=draw(st.integers(0, 99))), draw(st.integers(2, 90)), pair(1, 9)
    y = net.input((draw(st.integers(1, 4)), channels, *pair(2, 20)))
    if draw(st.booleans()):
        y = net.Relu(net.conv(y, channels, channels))
    window = {"strides": pair(1, 2), "pads": [k // 2 for k in kernel] * 2}
    y = net.conv(y, channels, channels, kernel, channels, **window)
    y = net.node(draw(st.sampled_from(["HardSwish", "Relu", "Tanh", "Identity"])), y)
    return net, [y, net.GlobalAveragePool(net.Identity(y))][: draw(st.integers(1, 2))]


@settings(max_examples=30)
@given(
    mixed_blocks(), st.sampled_from(["fp16", "bf16"]), st.sampled_from([1, 2]), st.integers(0, 999)
)
def test_any_valid_tiling_gives_the_same_activation_and_means(case, precision, buffers, seed):
    net, outputs = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block, "best_block_tiles", any_block_tiles(seed))
        plan = assert_matches(net, *outputs, precision=precision, buffers=buffers, guard=False)
    tilings = " ".join(step.tiling for step in plan.steps)
    assume("at a time" in tilings)
    assert ("summed by the step before" in tilings) == (len(outputs) == 2)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "ending"),
    [(7, 5, 1, "means"), (14, 5, 2, "activation"), (8, 3, 1, "residual"), (5, 3, 1, "residual")],
)
def test_narrow_images_go_through_in_pairs(size, kernel, stride, ending, monkeypatch):
    monkeypatch.setattr(block, "best_block_tiles", paired_block_tiles)
    net = Net()
    x = y = net.input((6, 40, size, size))
    if ending != "activation":
        y = net.Relu(net.conv(y, 40, 40))
    y = net.conv(y, 40, 40, kernel, 40, strides=[stride] * 2, pads=[kernel // 2] * 4)
    y = net.Add(net.conv(y, 40, 40), x) if ending == "residual" else net.HardSwish(y)
    outputs = [y, net.GlobalAveragePool(y)] if ending == "means" else [y]
    plan = assert_matches(net, *outputs, guard=False)
    assert sum("pairs of images" in step.tiling for step in plan.steps) == 1


def test_the_self_test_has_a_pair():
    (case,) = (case for case in CASES if "paired" in case.name)
    plan = Session(case.model(), "sim", guard=False, **case.options).plan(case.feeds())
    assert any("pairs of images" in step.tiling for step in plan.steps)


def test_a_window_with_more_taps_than_l0b_holds_goes_through_by_columns(monkeypatch):
    monkeypatch.setattr(block, "best_block_tiles", any_block_tiles(0))
    net = Net()
    net.conv(net.input((2, 24, 14, 14)), 24, 24, 13, 24, pads=[6] * 4)
    assert any("at a time" in step.tiling for step in assert_matches(net, guard=False).steps)


def test_weights_that_scaling_would_overflow_are_added_in_shares():
    plan = assert_matches(inverted_residual(expand=2.5, project=0.01), guard=False)
    assert operators(plan) == ["Conv 1×1, dw 3×3, 1×1"]


def inverted_residual(activation=("Clip", 0.0, 6.0), expand=0.25, project=0.15, bias=0.0):
    net = Net()
    x = y = net.input((1, 16, 9, 9))
    y = net.Conv(y, net.random(48, 16, 1, 1, scale=expand), name="expand")
    y = net.conv(net.node(activation[0], y, *activation[1:]), 48, 48, 3, 48, pads=[1] * 4)
    weight, biases = net.random(16, 48, 1, 1, scale=project), np.float32([bias] + [0] * 15)
    net.Add(net.Conv(net.node(activation[0], y, *activation[1:]), weight, biases), x)
    return net


def operators(plan):
    return [step.operator for step in plan.steps if step.nodes]


def test_a_block_is_one_step_of_the_cube_that_names_its_convs_and_nodes():
    net = inverted_residual()
    (step,) = (step for step in assert_matches(net).steps if step.nodes)
    assert (step.operator, step.unit, len(step.nodes)) == ("Conv 1×1, dw 3×3, 1×1", "cube", 6)
    assert step.macs == 81 * 48 * (16 + 9 + 16)
    assert step.bytes == 2 * (2 * 81 * 16 + 48 * (16 + 9 + 16))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        pytest.param({}, {"fuse": False}, id="not fused"),
        pytest.param({}, {"depthwise": "vector"}, id="Vector cores asked for"),
        pytest.param({}, {"precision": "fp32"}, id="fp32"),
        pytest.param({}, {"precision": "bf16"}, id="bf16 cannot saturate"),
        pytest.param({"activation": ("Clip", -1.0, 6.0)}, {}, id="a lower bound"),
        pytest.param({"activation": ("Clip", 0.0, 0.01)}, {}, id="a tiny upper bound"),
        pytest.param({"activation": ("HardSwish",)}, {}, id="another activation"),
    ],
)
def test_what_the_kernel_cannot_do_runs_as_three_convs(shape, options):
    names = operators(assert_matches(inverted_residual(**shape), **options))
    assert [name for name in names if "×" in name] == ["Conv 1×1", "Depthwise 3×3", "Conv 1×1"]


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param({"expand": 12.0}, id="scaled weights would overflow"),
        pytest.param({"project": 1e-3, "bias": 3e4}, id="scaled weights would lose their digits"),
        pytest.param({"project": 2e3}, id="saturation might hide an overflow"),
    ],
)
def test_a_conv_that_cannot_be_scaled_stays_out_of_the_block(shape):
    assert "Conv 1×1" in operators(plan_of(inverted_residual(**shape)))


def test_saturation_gives_the_clips_own_bound_and_ends_with_the_block(monkeypatch):
    monkeypatch.setattr(block, "best_block_tiles", any_block_tiles(0))
    net = Net()
    y = net.Clip(net.conv(net.input((1, 16, 9, 9)), 16, 16), 0.0, 6.0)
    y = net.Clip(net.Conv(y, np.full((16, 1, 1, 1), 2, np.float32), group=16), 0.0, 6.0)
    large = net.Conv(y, np.full((16, 16, 2, 2), 1e4, np.float32))
    session = sim_session(net, y, large, guard=False)
    clipped, overflown = session.run(None, {name: 1e4 * x for name, x in net.feeds.items()})
    assert operators(session.plan(net.feeds))[0] == "Conv 1×1, dw 1×1"
    assert np.isin(clipped, [0, 6]).mean() > 0.99 and clipped.max() == 6
    assert np.isinf(overflown).all()


@pytest.mark.parametrize("name", ["Clip by saturation", "stem block with subnormal weights"])
def test_the_self_test_fails_without_saturation_or_subnormals(name, monkeypatch):
    (case,) = (case for case in CASES if case.name.startswith(name))
    assert try_case(case, Options(device="sim")).status == "pass"
    if "saturation" in name:
        monkeypatch.setattr(numerics, "saturate", lambda values, dtype: values)
    else:
        table = numerics.EVERY_FLOAT16
        monkeypatch.setattr(numerics, "EVERY_FLOAT16", np.where(abs(table) < 2.0**-14, 0, table))
    assert try_case(case, Options(device="sim")).status == "fail"
