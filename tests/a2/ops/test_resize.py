import numpy as np
import pytest

from tests.a2.ops.moving import run_on_sim
from tests.models import Net


@pytest.mark.parametrize(
    ("size", "wanted", "precision"),
    [
        ((3, 5), (3, 70000), "fp16"),
        ((9001, 2), (2051, 3), "fp32"),
        ((1, 30000), (1, 2049), "bf16"),
    ],
)
def test_long_rows_and_columns_are_resized_in_pieces(size, wanted, precision):
    net = Net()
    net.Resize(net.input((1, 2, *size)), None, None, [1, 2, *wanted], mode="linear")
    y, _ = run_on_sim(net, precision=precision)
    tolerance = {"fp16": 3e-3, "bf16": 3e-2, "fp32": 1e-6}[precision]
    np.testing.assert_allclose(y, net.expected()[0], atol=tolerance)
