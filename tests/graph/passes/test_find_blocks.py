from im2cube.lowering.blocks import find_blocks
from tests.graph.support import kinds
from tests.models import with_types
from tests.validate.support import block


def test_an_inverted_residual_is_one_step():
    plain = with_types(block().graph(), "fp16")
    graph = find_blocks(plain)
    assert kinds(graph) == ["Conv", "Block", "Conv"]
    step = graph.steps[1]
    assert step.nodes == ("expand", "expand.relu6", "dw", "dw.relu6", "project", "add")
    assert (step.inputs, step.outputs) == (plain.steps[0].outputs, plain.steps[3].outputs)
    assert graph.macs(step) == 12 * 12 * 48 * (16 + 9 + 16)


def test_a_tensor_that_is_asked_for_ends_a_block():
    net = block()
    graph = find_blocks(with_types(net.graph("clip3_out", net.nodes[-1].output[0]), "fp16"))
    assert kinds(graph) == ["Conv", "Conv", "Block", "Conv"]
    assert graph.steps[2].nodes[0] == "dw"
