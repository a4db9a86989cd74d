import numpy as np
import pytest

from im2cube.errors import InputError
from im2cube.graph.load import load_model
from im2cube.model.feeds import as_array, check_feeds
from tests.models import Net

IMAGE = np.arange(60, dtype=np.float32).reshape(1, 3, 4, 5)


def identity(value=IMAGE, declared=("N", 3, 4, 5)):
    net = Net()
    net.Identity(net.input(value, declared=declared))
    return load_model(net.model())


def test_a_good_array_is_not_copied():
    assert check_feeds(identity(), {"x": IMAGE})["x"] is IMAGE


@pytest.mark.parametrize(
    "feed",
    [
        IMAGE.astype(np.float64),
        IMAGE.astype(">f4"),
        np.asfortranarray(IMAGE),
        np.repeat(IMAGE, 2, axis=3)[..., ::2],
        np.frombuffer(b"\0" + IMAGE.tobytes(), np.float32, offset=1).reshape(IMAGE.shape),
        IMAGE[0],
        IMAGE.tolist(),
    ],
    ids=["float64", "big-endian", "fortran", "strided", "unaligned", "unbatched", "list"],
)
def test_arrays_as_people_have_them_become_plain(feed):
    checked = check_feeds(identity(), {"x": feed})["x"]
    assert checked.flags.c_contiguous and checked.flags.aligned
    np.testing.assert_array_equal(checked, IMAGE, strict=True)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"input": IMAGE}, "inputs are 'x'; got 'input'"),
        ({"x": IMAGE, "y": IMAGE}, "inputs are 'x'; got 'x', 'y'"),
        ({}, "inputs are 'x'; got none"),
        (IMAGE, "must be a dict with the keys 'x'; got ndarray"),
        ({"x": IMAGE[:, :2]}, r"shape \[N, 3, 4, 5\]; got \[1, 2, 4, 5\]$"),
        ({"x": IMAGE.transpose(0, 2, 3, 1)}, "looks like NHWC"),
        ({"x": IMAGE.astype(np.uint8)}, "type float32; got uint8"),
        ({"x": None}, "an array of regular shape: got NoneType"),
        ({"x": [[1.0], [1.0, 2.0]]}, "must be an array"),
        ({"x": np.broadcast_to(IMAGE, (10**9, 3, 4, 5))}, "too large"),
    ],
)
def test_wrong_feeds_name_what_was_expected_and_given(feeds, message):
    with pytest.raises(InputError, match=message):
        check_feeds(identity(), feeds)


def test_integers_are_converted_only_if_they_fit():
    model = identity(np.zeros(2, np.int8), None)
    assert check_feeds(model, {"x": [1, -2]})["x"].dtype == np.int8
    with pytest.raises(InputError, match="type int8; got int64"):
        check_feeds(model, {"x": [1, 200]})


def test_a_dlpack_tensor_is_taken_and_whatever_is_no_array_is_refused():
    x = np.ones((2, 3), np.float32)

    class Tensor:
        def __init__(self, export):
            self._export = export

        def __dlpack__(self, **options):
            return self._export(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    class Broken:
        def __array__(self, *_, **__):
            raise RuntimeError("it needs a gradient")

    assert np.shares_memory(as_array("x", Tensor(x.__dlpack__)), x)
    for feed in (Tensor(Broken().__array__), Broken(), object(), None, [[1], [2, 3]]):
        with pytest.raises(InputError, match="'x' must be an array"):
            as_array("x", feed)
