"""Quantized tensors on the Vector cores."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from im2cube import Session
from im2cube.a2.offers import OfferContext
from im2cube.a2.ops import formula, quantize
from im2cube.a2.ops.formula.shorten import shortened
from im2cube.a2.passes import barriers
from im2cube.a2.target.layouts import Layout
from im2cube.a2.tiling.splits import output_splits
from im2cube.graph import terms
from im2cube.graph.ops.quantize import rounded
from im2cube.validate import validate
from tests.a2.support import sim_session
from tests.quantized import QdqNet

SHAPE = (2, 37, 5, 7)


def compare(net, *outputs, off_by_one=0.0, **options):
    """Against the exact reference. Returns the plan."""
    session = sim_session(net, *outputs, **options)
    expected = Session(net.model(*outputs), "numpy").run(None, net.feeds)
    for result, wanted in zip(session.run(None, net.feeds), expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        errors = np.abs(result.astype(float) - wanted)
        assert errors.max() <= 1 and np.mean(errors > 0) <= off_by_one
    return session.plan(net.feeds)


def planar(net, shape=SHAPE):
    """An input that the device holds in the planar layout."""
    x = net.pair(net.input(shape))
    return net.pair(net.MaxPool(x, kernel_shape=[1, 1]), *parameters(net, x))


def parameters(net, x):
    (integers,), (values,) = (net.expected(n, float_type=None) for n in (net.integers[x], x))
    return net.scales[x], int(integers.flat[0]) - round(values.flat[0] / net.scales[x])


@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 70), st.integers(1, 9), st.integers(1, 40)),
    dtype=st.sampled_from([np.int8, np.uint8]),
    precision=st.sampled_from(["fp16", "fp16", "bf16", "fp32"]),
    layouts=st.tuples(*[st.sampled_from(Layout)] * 4),
    buffers=st.sampled_from([1, 2]),
)
def test_quantizers_between_any_layouts(shape, dtype, precision, layouts, buffers):
    net = QdqNet(dtype)
    x = net.input(shape)
    # Half of the values are ties, and the steps are exact in every type.
    net.feeds[x] = (np.rint(net.feeds[x] * 100) / 8).astype(np.float32)
    first = net.pair(x, 0.25, np.iinfo(dtype).min + 127)
    second = net.pair(net.Cast(first, to=1), 0.5, np.iinfo(dtype).min + 30)
    fits = shape[1] <= 4 and shape[2] * shape[3] > 1
    chosen = iter(layouts)

    def any_layout(name, dtype, builder):
        layout = next(chosen, Layout.PLAIN)
        return (
            Layout.PLANAR if layout is Layout.C04 and not (fits and dtype.itemsize < 4) else layout
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantize, "wanted_layout", any_layout)
        compare(net, second, net.integers[second], precision=precision, buffers=buffers)


STEPS = {
    "Add": lambda net, x: net.Relu(net.Add(x, planar(net))),
    "Mul": lambda net, x: net.Mul(x, planar(net, (2, 37, 1, 1))),
    "Sub": lambda net, x: net.Sub(net.random(37, 1, 1), x),
    "HardSwish": lambda net, x: net.HardSwish(x),
    "Sigmoid": lambda net, x: net.Sigmoid(x),
    "Softmax": lambda net, x: net.Softmax(x, axis=1),
    "GlobalAverage": lambda net, x: net.GlobalAveragePool(x),
    "MaxPool 3×3/2": lambda net, x: net.MaxPool(
        x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    "AveragePool 3×3": lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "AveragePool 2×3": lambda net, x: net.AveragePool(
        x, kernel_shape=[2, 3], pads=[1] * 4, count_include_pad=1
    ),
    "Concat": lambda net, x: net.Concat(
        planar(net, (2, 32, 5, 7)), net.random(2, 3, 5, 7), x, axis=1
    ),
    "Pad": lambda net, x: net.Pad(x, np.int64([0, 0, 1, 2] * 2), np.float32(9)),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_between_quantizers_works_in_8_bits(name, dtype):
    net = QdqNet(dtype)
    y = net.pair(STEPS[name](net, planar(net)))
    plan = compare(net, net.integers[y], off_by_one=0.002)
    *_, last = (step for step in plan.steps if step.nodes)
    assert (last.operator, last.precision) == (name, "int8")
    assert "Dequantize" not in {step.operator for step in plan.steps}


@pytest.mark.parametrize(
    ("by", "shape"),
    [
        ("planes", (1, 800, 2, 3)),
        ("planes", (1, 40, 23, 29)),
        ("pixels", (1, 70, 29, 5)),
        ("pixels", (1, 70, 1, 1)),
        ("images", (27, 33, 2, 3)),
    ],
)
def test_under_a_split_only_a_group_of_cores_waits(by, shape, monkeypatch):
    net = QdqNet()
    x = planar(net, shape)
    y = net.pair(net.Add(net.pair(net.HardSwish(x)), x))
    if by != "pixels":
        y = net.pair(net.Mul(y, net.pair(net.GlobalAveragePool(y))))
    offered, scopes, seen = OfferContext.splits, barriers.scopes, []
    monkeypatch.setattr(
        OfferContext, "splits", lambda *a, **k: [s for s in offered(*a, **k) if s and s.by == by]
    )
    monkeypatch.setattr(barriers, "scopes", lambda stages: seen.append(scopes(stages)) or seen[-1])
    plan = compare(net, net.integers[y], off_by_one=0.002)
    steps = plan.executables[0].program.steps
    stages = [s.summary.operator for s in steps for each in s.launches for _ in each.steps]
    assert set(seen[0][stages.index("Add") : -1]) == {"group"}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_moves_keep_the_files_own_integers(dtype):
    net = QdqNet(dtype)
    x = planar(net)
    padded = net.pair(net.Pad(x, np.int64([0, 0, 1, 2] * 2)), *parameters(net, x))
    y = net.pair(net.Transpose(padded, perm=[0, 2, 3, 1]), *parameters(net, x))
    compare(net, net.integers[y], net.integers[padded])


def test_a_concat_that_rescales_leaves_its_inputs_alone():
    net = QdqNet()
    x, z = (planar(net, (1, 32, 3, 3)) for _ in range(2))
    y = net.pair(net.Concat(x, z, axis=1), 0.1, 3)
    later = net.pair(net.Add(x, net.pair(net.Slice(y, *np.int64([[32], [64], [1]])), 0.1, 3)))
    compare(net, net.integers[later])


@pytest.mark.parametrize(
    ("shape", "by", "dtype"),
    [((3, 40, 5, 7), 0, np.uint8), ((1, 70, 29, 3), 0, np.int8), ((1, 70, 29, 3), 1, np.int8)],
)
def test_a_gate_in_8_bits_multiplies_in_fp16(shape, by, dtype, monkeypatch):
    monkeypatch.setattr(OfferContext, "splits", lambda c, d, **_: [output_splits(d, c.chip)[by]])
    monkeypatch.setattr(formula, "_QUANTIZED_PASSES", 1e6)  # as if the image were large
    net = QdqNet(dtype)
    x = net.pair(net.qconv(net.pair(net.input(shape)), shape[1], shape[1]))
    gate = net.pair(net.Sigmoid(net.pair(net.input((*shape[:2], 1, 1)))))
    y = net.integers[net.pair(net.Mul(gate, x))]
    steps = sim_session(net, y).plan(net.feeds).steps
    assert {"Sigmoid", "Mul"} <= {step.operator for step in steps}
    assert validate(net.model(y), net.feeds, device="sim").passed


@pytest.mark.parametrize("zero_point", [-7, 10])
def test_its_ties_go_to_even_before_the_zero_point(zero_point, monkeypatch):
    monkeypatch.setattr(formula, "_QUANTIZED_PASSES", 1e6)
    net = QdqNet()
    x = net.pair(net.qconv(net.pair(net.input(SHAPE)), 37, 37), 2**-5, 3)
    gate = net.pair(net.input((2, 37, 1, 1)), 0.5, 1)
    y = net.pair(net.Mul(x, gate), 2**-5, zero_point)
    session = sim_session(net, *(net.integers[each] for each in (x, gate, y)))
    left, right, result = (each.astype(int) for each in session.run(None, net.feeds))
    assert (result == np.clip(np.rint((left - 3) * (right - 1) / 2) + zero_point, -128, 127)).all()


def test_a_formula_of_one_tensor_is_shortened_only_if_no_result_moves():
    def lengths(scale, gain):
        inner = rounded((terms.Input(0) - 3) * scale / (scale * 6), -100, 100)
        gains = terms.constant(np.array([gain, 0.37]))
        result = terms.apply("rint", (inner * 0.5 * gains + 0.113) / 0.5) + -128
        return [
            sum(isinstance(term, terms.Apply) for term in terms.in_order(each))
            for each in (result, shortened(result))
        ]

    assert lengths(0.25, 0.01) == [12, 6]
    assert lengths(0.0317, 5.0) == [12, 12]  # a sixth lies on ties, and the gain would show it
