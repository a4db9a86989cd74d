import numpy as np
import pytest

from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.lowering.blocks import find_blocks
from im2cube.lowering.requantization import Requantization, short_multiplier
from tests.models import with_int8
from tests.quantized import QdqNet


def folded(net, *outputs, refuses=lambda step: "", fuse=True, **options):
    graph = net.graph(*outputs, fuse=fuse)
    return with_int8(graph, why_not=lambda s, _: refuses(s), fuse=fuse, **options)


def kinds(graph):
    """With an 8 for a quantized step, and a + for each further input."""
    return [
        type(s.op).__name__ + "8" * s.is_quantized + "+" * (len(s.inputs) - 1) for s in graph.steps
    ]


def start(integer_type=np.int8, channels=4):
    net = QdqNet(integer_type)
    return net, net.pair(net.input((1, channels, 5, 5)))


def by_the_contract(step, graph, x):
    """A pointwise conv as `Requantization` spells it out."""
    rule, weight = Requantization.of(step, graph), step.op.weight[:, :, 0, 0].astype(np.int64)
    sums = np.einsum("oc,nchw->nohw", weight, x.astype(np.int64) - rule.input_zero_point)
    sums += step.op.bias[:, None, None]
    assert np.abs(sums).max() < 2**31
    scaled = sums.astype(np.float32) * rule.multiplier[:, None, None]
    return np.clip(np.rint(scaled) + rule.zero_point, rule.low, rule.high)


def off_from_reference(net, y):
    graph = folded(net, y)
    (conv,) = (step for step in graph.steps if step.is_quantized)
    x, expected = net.expected(conv.inputs[0], net.integers[y], float_type=None)
    return np.abs(by_the_contract(conv, graph, x) - expected).max()


def test_a_block_is_three_convs_and_every_node_is_in_one_step():
    net, x = start()
    net.block(x, 4, 8, 4)
    graph = folded(net)
    assert kinds(graph) == ["Quantize", "Conv8", "Conv8", "Conv8+", "Dequantize"]
    assert [step.types.precision for step in graph.steps] == ["int8"] * 5
    assert [graph.op_types[step.nodes[0]] for step in graph.steps[1:4]] == ["Conv"] * 3
    running = [node.name for node in net.nodes if node.output[0] not in graph.constants]
    assert sorted(node for step in graph.steps for node in step.nodes) == sorted(running)
    assert kinds(find_blocks(graph, lambda *_: True)) == ["Quantize", "Block8", "Dequantize"]
    assert len(find_blocks(graph).steps) == 5
    assert kinds(folded(net, fuse=False))[1:-1] == ["Conv8", "Conv8", "Conv8", "Binary8+"]


def test_a_step_that_is_refused_stays_in_float_and_says_why():
    net, x = start()
    net.block(x, 4, 8, 4)

    def refuses(step):
        return "not this" if step.is_quantized and getattr(step.op, "groups", 1) > 1 else ""

    graph = folded(net, refuses=refuses)
    assert kinds(graph)[1:6] == ["Conv8", "Dequantize", "Conv", "Quantize", "Conv8+"]
    assert (graph.steps[3].types.precision, graph.steps[3].widened) == ("fp16", "not this")
    kept = folded(net, keep_fp32=[graph.steps[3].nodes[0]]).steps[3]
    assert (kept.types.precision, kept.widened) == ("fp32", "asked for")


@pytest.mark.parametrize("integer_type", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "weights", [{}, {"per_channel": False, "zero_point": 201}, {"bias": False}]
)
def test_the_integers_are_the_files(integer_type, weights):
    net, x = start(integer_type)
    y = net.pair(net.Clip(net.qconv(x, 4, 6, **weights), -0.5, 1.0), 0.02, 100)
    assert off_from_reference(net, y) <= 1
    graph = folded(net)
    op, rule = graph.steps[1].op, Requantization.of(graph.steps[1], graph)
    assert (rule.low, rule.high) == (75, min(150, np.iinfo(integer_type).max))
    assert op.activation is None
    parts = op.weight_parts()
    assert len(parts) == 1 + ("zero_point" in weights)
    assert (np.sum(parts, axis=0) == op.weight).all()


def test_qat_has_float_weights_and_a_batch_norm_with_any_gains():
    net, x = start()
    scale = np.full(6, 0.01, np.float32), np.zeros(6, np.int8)
    weight = net.QuantizeLinear(net.random(6, 4, 1, 1, scale=0.3), *scale, axis=0)
    y = net.Conv(x, net.DequantizeLinear(weight, *scale, axis=0), net.random(6))
    gain = np.array([1, -2, 0, 1e-12, 0.5, 1], np.float32)
    y = net.BatchNormalization(y, gain, net.random(6), net.random(6), np.ones(6, np.float32))
    assert off_from_reference(net, net.pair(net.Relu(y))) <= 1


def test_a_bias_at_the_end_of_int32_cannot_overflow():
    net, x = start()
    scale = np.array([1e-8, 1e-2], np.float32)
    weight = net.DequantizeLinear(np.full((2, 4, 1, 1), 127, np.int8), scale, axis=0)
    bias = net.DequantizeLinear(np.array([2**31 - 1, 5], np.int32), scale * net.scales[x], axis=0)
    assert off_from_reference(net, net.pair(net.Conv(x, weight, bias))) <= 1


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda net, x: net.pair(net.conv(x, 4, 4)), "weights that are not quantized"),
        (lambda net, x: net.pair(net.Conv(x, *net.weights(x, (4, 4, 1, 1), 1))), "not quantized"),
        (lambda net, x: net.Conv(net.Sin(x), *net.weights(x, (4, 4, 1, 1))), "its input is not"),
        (
            lambda net, x: net.pair(net.Add(net.qconv(x, 4, 4), 0.1234), 1e-6, 0),
            "a bias or a sum that int32 cannot hold",
        ),
    ],
)
def test_convs_that_integers_cannot_stand_for(build, reason):
    net, x = start()
    build(net, x)
    (conv,) = (step for step in folded(net).steps if step.op.weight_count)
    assert not conv.is_quantized and reason in conv.widened


def test_quantizers_that_disagree_are_not_folded():
    net, x = start()
    other = net.DequantizeLinear(net.integers[x], np.float32(0.5), np.array(3, np.int8))
    net.pair(net.Add(x, other))
    assert not any(step.is_quantized for step in folded(net).steps)


@pytest.mark.parametrize("beside_a_pool", [False, True])
def test_nor_are_they_across_a_copy_or_beside_a_step_on_the_integers(beside_a_pool):
    net, x = start()
    integers = net.integers[net.pair(net.qconv(x, 4, 4), 0.02, 0)]
    y = net.DequantizeLinear(
        integers if beside_a_pool else net.Identity(integers), 0.5, np.array(3, np.int8)
    )
    outputs = [y, net.MaxPool(integers, kernel_shape=[2, 2])] if beside_a_pool else [y]
    assert kinds(folded(net, *outputs))[:3] == ["Quantize", "Conv8", "Quantize"]


def test_a_tensor_that_is_asked_for_is_still_computed():
    net, x = start()
    y = net.pair(sums := net.qconv(x, 4, 4))
    assert kinds(folded(net, x, y)) == ["Quantize", "Dequantize", "Conv8", "Dequantize"]
    assert kinds(folded(net, sums, y)) == ["Quantize", "Conv8", "Quantize", "Dequantize"]


def test_copies_around_a_conv_move_bytes():
    """As tf2onnx writes them: on the float side of each quantizer, and on the weights."""
    net = QdqNet()
    x = net.pair(net.input((1, 6, 6, 4)))
    weight = net.Transpose(net.weights(x, (1, 1, 4, 5), 3, bias=False)[0], perm=[3, 2, 0, 1])
    y = net.MaxPool(net.Transpose(x, perm=[0, 3, 1, 2]), kernel_shape=[2, 2])
    net.pair(net.Transpose(net.Conv(y, weight), perm=[0, 2, 3, 1]))
    graph = folded(net)
    assert kinds(graph) == ["Quantize", "Transpose", "Pool8", "Conv8", "Transpose", "Dequantize"]
    assert all(graph.tensors[step.outputs[0]].dtype == np.int8 for step in graph.steps[:-1])


def test_no_quantizer_is_moved_that_the_host_would_have_to_run():
    net, x = start()
    net.pair(net.Flatten(net.qconv(x, 4, 4)))
    graph = folded(net, refuses=lambda s: "no" * isinstance(s.op, Quantize | Dequantize))
    assert {name for s in graph.steps for name in s.outputs} <= {n.output[0] for n in net.nodes}


@pytest.mark.parametrize(("fill", "joins"), [(0.0, True), (1.0, False)])
def test_a_pad_between_quantizers_becomes_the_convs(fill, joins):
    net = QdqNet()
    x = net.pair(net.input((1, 4, 5, 5)), 0.05, 7)
    y = net.pair(net.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1], fill), 0.05, 7)
    net.pair(net.qconv(y, 4, 4, 3))
    steps = folded(net).steps
    assert steps[-2].op.window.pads == ((0, 1, 0, 1) if joins else (0, 0, 0, 0))
    assert joins or steps[1].op.fill == 27


def test_zeros_that_a_copy_inserts_are_not_bytes():
    net = QdqNet()
    x = net.pair(net.input((1, 4, 5, 5)), 0.05, 7)
    net.pair(net.Im2col(x, kernel_size=[3], padding=[1]), 0.05, 7)
    assert kinds(folded(net)) == ["Quantize", "Im2col8", "Dequantize"]


def test_a_pool_and_a_clip_of_the_integers_themselves():
    net, scale = QdqNet(), (np.float32(0.05), np.array(10, np.uint8))
    y = net.MaxPool(net.QuantizeLinear(net.input((1, 4, 5, 5)), *scale), kernel_shape=[2, 2])
    net.DequantizeLinear(net.Clip(y, np.array(0, np.uint8), np.array(127, np.uint8)), *scale)
    graph = folded(net)
    assert kinds(graph) == ["Quantize", "Pool8", "Activation8", "Dequantize"]
    assert [graph.steps[2].op.alpha, graph.steps[2].op.beta] == pytest.approx([-0.5, 5.85])


def test_a_short_multiplier_is_the_nearest_with_ten_bits():
    exact = np.random.default_rng(0).lognormal(-4, 4, 1000).astype(np.float32)
    short = short_multiplier(exact)
    assert not (short.view(np.uint32) & 0x1FFF).any()
    assert 2**-12 < np.abs(short / exact - 1).max() <= 2**-11
