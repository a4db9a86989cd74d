import numpy as np
import pytest

from im2cube import Session
from im2cube.validate import validate
from tests.models import Net


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_tanh_keeps_its_digits_near_zero_and_never_passes_one(device):
    sizes = np.concatenate([np.geomspace(1e-30, 1, 5000), np.linspace(0, 12, 50_000), [1e38]])
    net = Net()
    net.Tanh(net.input(np.float32([sizes, -sizes])))
    session = Session(net.model(), device, "fp32", strict=True)
    (actual,) = session.run(None, net.feeds)
    np.testing.assert_allclose(actual, net.expected()[0], rtol=6e-7)
    assert np.abs(actual).max() == 1
    assert validate(session, net.feeds).passed

    net.feeds["x"][0, :3] = np.inf, -np.inf, np.nan
    np.testing.assert_array_equal(session.run(None, net.feeds)[0][0, :3], [1, -1, np.nan])
