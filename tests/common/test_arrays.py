import numpy as np

from im2cube.common.arrays import coalesce, dense_strides


def offsets(sizes, strides):
    return [int(np.dot(index, strides)) for index in np.ndindex(*sizes)]


def test_axes_merge_only_where_every_array_is_contiguous():
    assert coalesce((2, 1, 3, 4), (12, 7, 4, 1)) == [(24, (1,))]
    assert coalesce((2, 3, 4), (12, 4, 1), (0, 0, 1)) == [(6, (4, 0)), (4, (1, 1))]
    assert coalesce((1, 1), (5, 1)) == []


def test_merged_axes_visit_the_same_elements_in_the_same_order():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape, order = rng.integers(1, 4, 4), rng.permutation(4)
        sizes, strides = shape[order].tolist(), np.take(dense_strides(shape), order).tolist()
        axes = coalesce(sizes, strides)
        merged = [axis.size for axis in axes], [axis.strides[0] for axis in axes]
        assert offsets(*merged) == offsets(sizes, strides)
