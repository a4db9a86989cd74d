from tests.conformance.variants import shuffle
from tests.graph.support import kinds
from tests.models import Net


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
