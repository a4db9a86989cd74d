import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from im2cube.errors import ModelError
from tests.conformance.variants import VARIANTS
from tests.models import Net, subgraph

# Variants that onnx.reference gets wrong or lacks. Their kinds are worked out below.
DISPUTED = {
    "batch_norm": (0, 1),
    "conv_transpose": (2, 4, 6),
    "other_resizes": (0, 1, 2),
    "own_domain": (0, 1),
    "pool": (0, 1, 4, 6),
    "resize": (5, 9),
    "softmax": (0, 1),
}
AGREED = VARIANTS.keys() - {f"{kind}-{row}" for kind, rows in DISPUTED.items() for row in rows}


@pytest.mark.parametrize("name", sorted(AGREED))
def test_variants_agree_with_onnx_reference(name):
    net, outputs = VARIANTS[name]()
    theirs = ReferenceEvaluator(net.model(*outputs)).run(None, net.feeds)
    tolerance = 5e-3 if net.dtype == np.float16 else 1e-5
    for ours, expected in zip(net.expected(*outputs), theirs, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance)


def compute(opset, op_type, x, *inputs, **attributes):
    net = Net(opset)
    net.node(op_type, net.input(np.float32(x)), *inputs, **attributes)
    return net.expected()[0]


def test_softmax_and_its_kin_flatten_before_opset_13():
    x = np.log([[[1, 3], [2, 4]]])
    np.testing.assert_allclose(compute(11, "Softmax", x).ravel(), [0.1, 0.3, 0.2, 0.4], 1e-6)
    np.testing.assert_allclose(np.exp(compute(11, "LogSoftmax", x)).sum(), 1)
    assert compute(11, "Hardmax", x).ravel().tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(compute(13, "Softmax", x)[0, 0], [0.25, 0.75], 1e-6)


@pytest.mark.parametrize("opset", [7, 9, 15])
def test_batch_normalization_uses_the_stored_statistics(opset):
    y = compute(opset, "BatchNormalization", [[[3, 7]]], [2.0], [1.0], [3.0], [3.0], epsilon=1.0)
    assert y.ravel().tolist() == [1, 5]


@pytest.mark.parametrize(
    ("op_type", "attributes", "expected"),
    [
        ("MaxPool", {}, [-1, -2, -4]),
        ("AveragePool", {}, [-1.5, -3, -5]),
        ("AveragePool", {"count_include_pad": 1}, [-1, -3, -5]),
    ],
)
def test_what_hangs_over_the_padded_image_never_counts(op_type, attributes, expected):
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 0], "ceil_mode": 1}
    y = compute(19, op_type, [[[-1, -2, -3, -4, -6]]], **window, **attributes)
    assert y.ravel().tolist() == expected


def test_conv_transpose_adds_each_pixels_taps_and_crops():
    weight = np.float32([[[1, 10, 100]], [[2, 20, 200]]])
    y = compute(17, "ConvTranspose", [[[1, 2], [1, 0]]], weight, strides=[2], pads=[1, 0], group=2)
    assert y.tolist() == [[[10, 102, 20, 200], [20, 200, 0, 0]]]


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        ("half_pixel", [0, 3, 9, 12]),
        ("align_corners", [0, 4, 8, 12]),
        ("asymmetric", [0, 6, 12, 12]),
    ],
)
def test_linear_resize_follows_its_grid(grid, expected):
    attributes = {"mode": "linear", "coordinate_transformation_mode": grid}
    np.testing.assert_allclose(compute(13, "Resize", [0, 12], None, [2.0], **attributes), expected)


def test_old_resizes_use_the_asymmetric_grid():
    assert compute(9, "Upsample", [0, 12], [2.0], mode="linear").tolist() == [0, 6, 12, 12]
    assert compute(10, "Resize", [1, 2, 3, 4, 5], [0.6]).tolist() == [1, 3, 5]


def test_im2col_and_edge_follow_their_definitions():
    columns = compute(17, "Im2col", [[[[1, 2], [3, 4]]]], kernel_size=[2, 1], padding=[1, 0, 0, 0])
    assert columns.tolist() == [[[0, 0, 1, 2], [1, 2, 3, 4]]]
    edges = compute(17, "Edge", [[1, 0, 4, 900], [2, 0, 0, 0], [9, 0, 2, 0]])
    assert edges.tolist() == [[0, 0, 0, 0], [0, 2, 255, 0], [0, 0, 0, 0]]


def test_a_subgraph_reads_outer_tensors_and_gets_our_operators():
    net = Net(11)
    x = net.Relu(net.input((1, 2, 2)))
    branch = subgraph([helper.make_node("Softmax", [x], ["y"])], [], ["y"])
    net.If(net.input(np.array(True)), then_branch=branch, else_branch=branch)
    np.testing.assert_allclose(net.expected()[0].sum(), 1)


def test_a_loop_stacks_its_scan_outputs():
    net = Net()
    nodes = [
        helper.make_node("Add", ["v", "v"], ["next"]),
        helper.make_node("Neg", ["v"], ["scan"]),
    ]
    body = subgraph(nodes, ["turn", "go", "v"], ["go", "next", "scan"])
    net.Loop(3, np.array(True), net.input(np.float32([[1, 2]])), body=body, outputs=2)
    last, scan = net.expected()
    assert (last.tolist(), scan.tolist()) == ([[8, 16]], [[[-1, -2]], [[-2, -4]], [[-4, -8]]])


def test_a_failure_at_run_time_names_the_node():
    net = Net()
    net.GatherND(net.input((2, 2)), net.input(np.array([[5]])))
    with pytest.raises(ModelError, match=r"node 'gathernd1' \(GatherND\)"):
        net.expected()


def outputs(opset, op_type, *inputs, count=1, **attributes):
    net = Net(opset)
    net.node(op_type, *inputs, outputs=count, **attributes)
    return [each.tolist() for each in net.expected()]


@pytest.mark.parametrize(("opset", "expected"), [(10, 2), (16, 1.5)])
def test_roi_align_shifts_by_half_a_pixel_only_from_opset_16(opset, expected):
    ramp = np.tile(np.float32(range(5)), (1, 1, 5, 1))
    assert outputs(opset, "RoiAlign", ramp, [[1.0, 1, 3, 3]], [0]) == [[[[[expected]]]]]


def test_max_pool_indices_count_through_the_whole_input():
    x = [[[1.0, 3, 3], [5, 4, 6]]]
    assert outputs(12, "MaxPool", x, kernel_shape=[2], count=2)[1] == [[[1, 1], [3, 5]]]


def test_lp_operators_take_absolute_values_and_do_not_count_the_padding():
    assert outputs(17, "LpNormalization", [-1.0, 3], p=1) == [[-0.25, 0.75]]
    assert outputs(18, "LpPool", [[[-3.0, 4]]], kernel_shape=[2], pads=[1, 0]) == [[[[3, 5]]]]


def test_one_hot_and_unique_keep_to_the_standard_in_their_corners():
    assert outputs(11, "OneHot", [-1, 2], 2, [0, 1]) == [[[0, 1], [0, 0]]]
    assert outputs(11, "Unique", [2, 1, 2], sorted=0) == [[2, 1]]


def test_center_crop_pad_mod_and_rms_normalization_do_not_depend_on_the_version_of_onnx():
    assert outputs(18, "CenterCropPad", [[1.0, 2, 3, 4]], [2, 1]) == [[[2], [0]]]
    assert np.isnan(outputs(13, "Mod", [1.0], [0.0], fmod=1)).all()
    net = Net(23, np.float16)
    net.RMSNormalization(net.input(np.float16([[300, -300]])), [2.0, 1.0])
    assert net.expected(float_type=None)[0].tolist() == [[2, -1]]


def test_deform_conv_reads_between_pixels_and_zeros_outside():
    x, weight = [[[[1.0, 3, 5]]]], [[[[1.0, 10]]]]
    offsets = np.float32([[0, 0], [0.5, -1.5], [0, 0.5], [0, 0]]).reshape(1, 4, 1, 2)
    assert outputs(19, "DeformConv", x, weight, offsets, [100.0]) == [[[[[132, 125.5]]]]]


def test_a_recurrent_layer_heeds_lengths_and_activations():
    x, one, lengths = np.float32([[[1], [1]], [[2], [2]]]), [[[1.0]]], np.int32([2, 1])
    attributes = {"hidden_size": 1, "direction": "reverse", "activations": ["Relu"]}
    y, last = outputs(14, "RNN", x, one, one, None, lengths, count=2, **attributes)
    assert (np.ravel(y).tolist(), last) == ([3, 1, 2, 0], [[[3], [1]]])


@pytest.mark.parametrize("most", [7, 1000])
def test_non_max_suppression_equals_the_plain_greedy_search(most):
    rng = np.random.default_rng(0)
    low = rng.integers(0, 30, (600, 2)) + 50 * rng.integers(0, 3, (600, 1))
    high, scores = low + rng.integers(1, 12, (600, 2)), rng.integers(0, 99, 600)
    areas, kept = (high - low).prod(1), []
    for box in np.argsort(-scores, kind="stable"):
        sides = np.minimum(high[kept], high[box]) - np.maximum(low[kept], low[box])
        common = sides.clip(0).prod(1)
        if scores[box] > 5 and (4 * common <= areas[kept] + areas[box] - common).all():
            kept.append(box)
    inputs = np.float32([np.hstack([high, low])]), np.float32([[scores]]), most, 0.25, 5.0
    assert outputs(11, "NonMaxSuppression", *inputs) == [[[0, 0, box] for box in kept[:most]]]


def test_a_failure_inside_onnx_reference_is_told_in_our_words():
    with pytest.raises(ModelError, match=r"\(Det\): it is invalid .*: float64\[2, 3\]$") as caught:
        outputs(17, "Det", np.ones((2, 3)))
    assert caught.value.__suppress_context__
