from im2cube.graph.ops.roll import Roll
from tests.conformance.variants import shuffle, sliced_roll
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


def test_concat_shuffle_and_split_are_one_gather():
    net = Net()
    joined = net.Concat(net.input((2, 3, 4, 4)), net.input((2, 3, 4, 4)), axis=1)
    net.Split(shuffle(net, joined, (2, 6, 4, 4), 2), axis=1, outputs=2)
    (step,) = net.graph().steps
    assert [indices.tolist() for indices in step.op.indices] == [[0, 3, 1], [4, 2, 5]]


def test_even_and_odd_channels_picked_by_scalar_gathers_are_one_gather():
    net = Net()
    pairs = net.Transpose(net.Reshape(net.input((2, 6, 4, 4)), [6, 2, 16]), perm=[1, 0, 2])
    halves = net.Reshape(pairs, [2, 2, 3, 4, 4])
    even, odd = net.Relu(net.Gather(halves, 0)), net.Gather(halves, 1)
    gather, _ = net.graph(even, odd).steps
    assert dict(zip(gather.outputs, gather.op.indices, strict=True))[odd].tolist() == [1, 3, 5]


def test_padded_channels_stay_zero():
    net = Net()
    net.Pad(net.Slice(net.input((1, 4, 2, 2)), [1], [3], [1]), [0, 1, 0, 0, 0, 0, 0, 0])
    (step,) = net.graph().steps
    assert step.op.indices[0].tolist() == [-1, 1, 2]


def test_a_transpose_that_mixes_pixels_is_not_a_shuffle():
    net = Net()
    grouped = net.Reshape(net.input((1, 6, 4, 4)), [1, 2, 6, 2, 4])
    net.Reshape(net.Transpose(grouped, perm=[0, 2, 1, 3, 4]), [1, 6, 4, 4])
    assert kinds(net.graph()) == ["Reshape", "Transpose", "Reshape"]


def test_copies_join_the_step_before_or_after():
    net = Net()
    net.Relu(net.Dropout(net.conv(net.Identity(net.input((1, 2, 3, 3))), 2, 2)))
    (step,) = net.graph().steps
    assert (step.inputs, step.nodes) == (("x",), ("identity1", "conv2", "dropout3", "relu4"))


def test_reshapes_in_a_row_are_one():
    net = Net()
    net.Unsqueeze(net.Flatten(net.input((2, 3, 4))), [0])
    assert kinds(net.graph()) == ["Reshape"]


def test_a_copy_between_two_outputs_stays():
    net = Net()
    y = net.Relu(net.input((2, 3)))
    assert kinds(net.graph(y, net.Identity(y))) == ["Activation", "Reshape"]
