import ctypes

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from im2cube.a2.builder import Builder
from im2cube.a2.ops.conv import cube, interleaved
from im2cube.a2.stages import Stored
from im2cube.a2.target.abi import headers, kernels
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.layouts import TensorDesc
from im2cube.bench import bench
from im2cube.bench.specs import conv_model
from im2cube.errors import WidenedWarning
from tests.a2.support import any_conv_tiles, assert_matches, program_of, sim_session
from tests.models import Net

PRECISIONS = st.sampled_from(["fp16", "bf16", "fp32"])


@st.composite
def convs(draw, depthwise=False):
    """A net of one conv, with any window, and perhaps a residual and an activation."""
    pair = lambda low, high: draw(st.tuples(*[st.integers(low, high)] * 2))  # noqa: E731
    kernel, strides, dilations = pair(1, 5), pair(1, 3), pair(1, 3)
    pads = [*pair(0, 4), *pair(0, 4)]
    size = [
        max((kernel[i] - 1) * dilations[i] + 1 - pads[i] - pads[i + 2], 1) + extra
        for i, extra in enumerate(pair(0, 20))
    ]
    if depthwise:
        groups, (inputs, outputs) = draw(st.integers(1, 70)), (1, 1)
    else:
        groups = draw(st.sampled_from([1, 1, 2, 3, 10, 21]))
        inputs, outputs = pair(1, 70 if groups == 1 else 6)
    net = Net(seed=draw(st.integers(0, 99)))
    x = net.input((draw(st.integers(1, 3)), groups * inputs, *size))
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    y = net.conv(x, groups * inputs, groups * outputs, kernel, groups, **window)
    # The tolerance scales with the largest result, and a lone sum may cancel to nearly nothing.
    assume(net.expected(y)[0].size > 1)
    if draw(st.booleans()):
        y = net.Add(y, net.input(net.expected(y)[0].shape))
    match draw(st.sampled_from(["none", "relu", "clip", "hard_swish"])):
        case "relu":
            net.Add(net.Relu(y), net.input(net.expected(y)[0].shape))
        case "clip":
            net.Clip(y, -0.5, 1.0)
        case "hard_swish":
            net.HardSwish(y)
    return net


@settings(max_examples=60)
@given(convs(), PRECISIONS, st.sampled_from([1, 2]), st.booleans())
def test_any_conv(net, precision, buffers, fuse):
    plan = assert_matches(net, precision=precision, buffers=buffers, fuse=fuse)
    assert next(step for step in plan.steps if "conv1" in step.nodes).unit in ("cube", "mixed")


@settings(max_examples=60)
@given(convs(), PRECISIONS, st.sampled_from([1, 2]), st.integers(0, 10**6))
def test_any_valid_tiling_gives_the_same_conv(net, precision, buffers, seed):
    """The tiler prefers a few shapes of tiling; the kernel must be right for all that it offers."""
    any_tiles = any_conv_tiles(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cube, "best_tiles", any_tiles)
        assert_matches(net, precision=precision, buffers=buffers)


@settings(max_examples=40)
@given(convs(depthwise=True), PRECISIONS, st.sampled_from([1, 2]))
def test_any_depthwise_conv_on_the_vector_cores(net, precision, buffers):
    plan = assert_matches(net, precision=precision, buffers=buffers, depthwise="vector")
    assert next(step for step in plan.steps if "conv1" in step.nodes).unit == "vector"


def conv_tiling(net, **options):
    (stage,) = (
        each for each in program_of(net, fuse=False, **options).launches if each.kernel == "conv"
    )
    assert len(stage.tiling) == ctypes.sizeof(kernels()["conv"].tiling)
    return kernels()["conv"].tiling.from_buffer_copy(stage.tiling)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "window"),
    [
        pytest.param((1, 20, 3, 3), 17, 3, {}, id="one output pixel"),
        pytest.param((1, 16, 1, 17), 16, 1, {}, id="a last tile of one pixel"),
        pytest.param((5, 40, 1, 1), 24, 1, {}, id="images of one pixel"),
        pytest.param((1, 5, 4, 4), 5, 1, {"pads": [9, 8, 7, 6]}, id="bands wholly in the padding"),
        pytest.param((1, 16, 3, 9000), 16, 3, {"pads": [1, 40, 1, 40]}, id="rows too long for L1"),
        pytest.param((1, 8, 70, 130), 8, 2, {"strides": [63, 63]}, id="the largest stride"),
        pytest.param((1, 16, 40, 40), 40, 37, {}, id="one plane deeper than L1"),
        pytest.param((1, 16, 270, 260), 16, 1, {"strides": [9, 9]}, id="planes over 2 MiB"),
    ],
)
def test_corner_cases(shape, outputs, kernel, window, precision):
    net = Net()
    net.conv(net.input(shape), shape[1], outputs, kernel, **window)
    assert_matches(net, precision=precision)


def test_weights_too_large_for_l1_are_cut_in_depth():
    net = Net()
    net.conv(net.input((1, 1100, 4, 4)), 1100, 32, 3, pads=[1] * 4)
    tiling = conv_tiling(net)
    assert tiling.panelDepth < 1104 * 9
    assert_matches(net)


@pytest.mark.parametrize(("channels", "width"), [(3, 33), (1, 8), (4, 300)])
def test_a_stem_reads_four_channels(channels, width):
    net = Net()
    net.conv(
        net.input((2, channels, 21, width)), channels, 24, 3, strides=[2, 2], pads=[0, 0, 1, 1]
    )
    assert conv_tiling(net).source.value == headers().enum("ConvSource")["four_channels"]
    assert "NHWC4" in assert_matches(net).steps[0].operator


def test_the_cube_may_not_outrun_its_vector_cores_flag_counter():
    """Each core has far more than the 15 items that a cross-core flag can count."""
    net = Net()
    net.Clip(net.conv(net.input((500, 16, 2, 2)), 16, 16), 0.0, 1.0)
    assert assert_matches(net).steps[1].unit == "mixed"


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("shape", [(1, 70), (37, 70), (2, 3, 70)])
@pytest.mark.parametrize("columns", [7, 300])
def test_matmul(shape, columns, precision):
    net = Net()
    product = net.MatMul(net.input(shape), net.random(70, columns, scale=0.1))
    net.Sigmoid(net.Add(product, net.random(columns)))
    assert_matches(net, precision=precision)


@pytest.mark.parametrize(
    ("shape", "kernel", "window"),
    [
        pytest.param((1, 16, 5, 5000), 3, {"pads": [1] * 4}, id="rows too long for UB"),
        pytest.param((1, 20, 90, 140), 2, {"strides": [40, 66]}, id="a stride past a repeat's"),
        pytest.param((1, 5, 4, 4), 1, {"pads": [30, 8, 7, 6]}, id="bands wholly in the padding"),
    ],
)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_vector_depthwise_corner_cases(shape, kernel, window, precision):
    net = Net()
    net.conv(net.input(shape), shape[1], shape[1], kernel, shape[1], **window)
    assert assert_matches(net, depthwise="vector", precision=precision).steps[1].unit == "vector"


@pytest.mark.parametrize(
    ("spec", "precision"),
    [("n=8,c=512,h=7,k=3,pad=1", "fp16"), ("n=4,c=128,h=64,k=3,pad=1", "fp32")],
)
def test_the_tilers_estimate_holds_for_layers_that_stream_their_weights(
    monkeypatch, tmp_path, spec, precision
):
    """The estimate leaves out the first fetch of the code, which the layers of a launch share."""
    warm = tmp_path / "warm.json"
    warm.write_text('{"format_version": 2, "constants": {"first_run_operation": 0}}')
    estimates, search = [], cube.best_tiles
    monkeypatch.setattr(
        cube, "best_tiles", lambda *a: estimates.append(search(*a)) or estimates[-1]
    )
    options = {"precision": precision, "fuse": False, "calibration": str(warm)}
    result = bench(conv_model(spec), device="sim", **options)
    layer = max(result.layers, key=lambda each: each.step.macs)
    assert layer.us * CHIPS["Ascend910B2"].mhz == pytest.approx(estimates[-1][1], rel=0.05)


@pytest.mark.parametrize("depthwise", ["cube", "vector"])
def test_a_conv_reads_and_writes_slices_of_wider_tensors(monkeypatch, depthwise):
    """Each tensor between the convs becomes the middle planes of one of another width."""
    extra = iter(range(1, 9))

    def write(self, name, layout, dtype):
        own = TensorDesc(layout, dtype, self.graph.tensors[name].nchw)
        if name in self.graph.outputs:
            return self.bind(name, self.scratch(own))
        whole = self.scratch(own.resized(1, (own.c1 + 1 + next(extra)) * own.c0))
        return self.bind(name, Stored(whole.buffer, own, own.pixels * 32, whole.desc.c1))

    monkeypatch.setattr(Builder, "write", write)
    net = Net()
    first = net.conv(net.input((3, 8, 6, 5)), 8, 24)
    second = net.conv(first, 24, 24, 3, 24, pads=[1] * 4)
    net.conv(net.Add(net.conv(second, 24, 24), first), 24, 8)
    assert_matches(net, depthwise=depthwise)


def conv_step(plan):
    return next(step for step in plan.steps if "conv1" in step.nodes)


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "precision", "activation", "unit"),
    [
        ((2, 24, 7, 7), 40, 1, "fp16", "Relu", "cube"),
        ((1, 16, 1, 17), 300, 3, "bf16", "Identity", "cube"),
        ((1, 16, 5, 5), 16, 1, "fp16", "HardSwish", "mixed"),
        ((1, 16, 5, 5), 16, 1, "fp32", "Relu", "mixed"),
    ],
)
def test_the_cube_adds_a_residual_if_that_leaves_the_vector_cores_nothing(
    shape, outputs, kernel, precision, activation, unit
):
    net = Net()
    y = net.conv(net.input(shape), shape[1], outputs, kernel, pads=[kernel // 2] * 4)
    net.node(activation, net.Add(y, net.input((shape[0], outputs, *shape[2:]))))
    assert conv_step(assert_matches(net, precision=precision, guard=False)).unit == unit


def test_an_infinite_residual_stays_in_its_own_channel():
    net = Net()
    y, residual = net.conv(net.input((1, 16, 3, 3)), 16, 16), net.input((1, 16, 3, 3))
    net.Relu(net.Add(y, residual))
    net.feeds[residual][0, :2, 1, 1] = np.inf, -np.inf
    with pytest.warns(WidenedWarning):
        (result,) = sim_session(net).run(None, net.feeds)
    np.testing.assert_allclose(result, net.expected()[0], atol=1e-2)


@pytest.mark.parametrize(
    ("size", "window", "precision"),
    [
        ((2, 2), {"pads": [1] * 4}, "fp16"),
        ((4, 3), {"pads": [2, 0, 1, 3], "strides": [2, 1], "dilations": [1, 2]}, "bf16"),
        ((1, 3), {"pads": [1] * 4}, "fp32"),
    ],
)
@pytest.mark.parametrize("has_epilogue", [False, True])
def test_many_tiny_images_are_the_rows_of_one_matrix(size, window, precision, has_epilogue):
    net = Net()
    y = net.conv(net.input((150, 20, *size)), 20, 27, 3, **window)
    if has_epilogue:
        net.HardSwish(net.Add(y, net.input(net.expected(y)[0].shape)))
    assert "unrolled" in conv_step(assert_matches(net, precision=precision, guard=False)).tiling


@pytest.mark.parametrize(
    ("kernel", "groups", "window", "precision"),
    [
        (1, 1, {}, "bf16"),
        (1, 1, {"strides": [3, 2]}, "fp16"),
        (3, 1, {"pads": [2, 3, 1, 0], "strides": [2, 1], "dilations": [1, 2]}, "fp16"),
        (3, 4, {"pads": [1] * 4}, "fp32"),
    ],
)
def test_interleaved_images_give_the_same_conv(kernel, groups, window, precision, monkeypatch):
    monkeypatch.setattr(interleaved, "_MOST_IMAGES", 7)
    monkeypatch.setattr(interleaved, "_DATABLOCK_CYCLES", -1e6)
    net = Net()
    y = net.conv(net.input((18, 20, 4, 3)), 20, 28, kernel, groups, **window)
    net.Relu(net.Add(y, net.input(net.expected(y)[0].shape)))
    plan = assert_matches(net, precision=precision, guard=False)
    assert conv_step(plan).tiling.startswith("6 interleaved")


@pytest.mark.parametrize(
    ("shape", "kernel", "window", "precision"),
    [
        ((4, 20, 19, 6), (9, 3), {"pads": [4, 2, 1, 0], "dilations": [1, 2]}, "fp16"),
        (
            (3, 5, 35, 9),
            (8, 4),
            {"pads": [7, 1, 9, 2], "strides": [2, 2], "dilations": [2, 1]},
            "bf16",
        ),
        ((1, 16, 9, 1), (9, 1), {}, "fp16"),
    ],
)
def test_banded_matrices_give_the_same_depthwise_conv(
    shape, kernel, window, precision, monkeypatch
):
    monkeypatch.setattr(interleaved, "_MOST_IMAGES", 3)
    monkeypatch.setattr(interleaved, "_DATABLOCK_CYCLES", -1e6)
    net, channels = Net(), shape[1]
    y = net.conv(net.input(shape), channels, channels, kernel, channels, **window)
    if precision == "bf16":
        net.HardSwish(net.Add(y, net.input(net.expected(y)[0].shape)))
    assert "banded" in conv_step(assert_matches(net, precision=precision, guard=False)).tiling


def test_a_column_is_tiled_as_a_row():
    tilings = set()
    for flip in (1, -1):
        net = Net()
        x = net.input((2, 20, *(90, 1)[::flip]))
        net.conv(x, 20, 20, (7, 1)[::flip], pads=[*(3, 0)[::flip], *(2, 0)[::flip]])
        tilings.add(conv_step(assert_matches(net)).tiling)
    assert len(tilings) == 1
