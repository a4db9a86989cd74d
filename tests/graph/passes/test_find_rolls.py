from im2cube.graph.ops.roll import Roll
from tests.conformance.variants import sliced_roll
from tests.graph.support import kinds
from tests.models import Net

SHAPE = (1, 4, 5, 6)


def test_rolls_on_several_axes_are_one_step():
    net = Net()
    sliced_roll(net, sliced_roll(net, sliced_roll(net, net.input(SHAPE), 2, 2), -1, -1), 4, 2)
    (step,) = net.graph().steps
    assert (step.op, len(step.nodes)) == (Roll(SHAPE, (0, 0, 1, 5)), 9)


def test_a_flat_roll_takes_its_reshapes():
    net = Net()
    net.Reshape(sliced_roll(net, net.Reshape(net.input(SHAPE), [-1]), 7, 0), list(SHAPE))
    assert [step.op for step in net.graph().steps] == [Roll((120,), (7,))]


def test_slices_that_do_not_swap_two_halves_of_one_tensor_are_not_a_roll():
    net = Net()
    x, other = net.input(SHAPE), net.input(SHAPE)
    outputs = [
        net.Concat(net.Slice(x, [0], [2], [2]), net.Slice(x, [2], [5], [2]), axis=2),
        net.Concat(net.Slice(x, [3], [5], [2]), net.Slice(x, [0], [2], [2]), axis=2),
        net.Concat(net.Slice(x, [2], [5], [2]), net.Slice(other, [0], [2], [2]), axis=2),
        net.Concat(net.Slice(x, [3], [6], [3]), net.Slice(x, [0], [3], [3]), axis=2),
    ]
    assert "Roll" not in kinds(net.graph(*outputs))
