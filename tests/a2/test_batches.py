from dataclasses import replace

import numpy as np
import pytest

from im2cube.a2.passes.batches import best_slice
from im2cube.a2.target.chips import CHIPS
from im2cube.common.options import Options
from im2cube.validate import validate
from tests.a2.support import assert_matches, sim_session
from tests.models import Net, with_types

FREE_STEPS = {"launch_us": 0.0, "barrier_us": 0.0}


@pytest.fixture
def small_l2(monkeypatch):
    chip = replace(CHIPS["Ascend910B2"], l2_bytes=5_000_000)
    monkeypatch.setitem(CHIPS, chip.name, chip)
    return chip


def wide_net(batch):
    net = Net()
    x = net.conv(net.input((batch, 16, 64, 64)), 16, 16)
    net.Add(net.conv(net.Relu(net.conv(x, 16, 192)), 192, 16), x)
    return net


def test_a_batch_that_fits_l2_is_not_cut():
    assert (
        best_slice(with_types(wide_net(32).graph(), "fp16"), CHIPS["Ascend910B2"], Options())
        is None
    )


def test_slices_need_not_divide_the_batch(small_l2):
    net = wide_net(7)
    plan = assert_matches(net, **FREE_STEPS)
    assert plan.steps[1].tiling.startswith("3 slices")
    assert plan.steps[1].macs == 7 * 64 * 64 * 16 * 16
    profile = plan.profile(net.feeds, warmup=0, repeats=1, timeline=False)
    assert sum(step.launches for step in profile.steps) == 3


def test_a_cut_batch_validates_and_streams(small_l2):
    net = wide_net(7)
    session = sim_session(net, **FREE_STEPS)
    assert validate(session, net.feeds).passed
    feeds = [net.feeds, {"x": net.feeds["x"][::-1]}]
    (forward,), (backward,) = session.run_many(feeds)
    np.testing.assert_array_equal(forward, backward[::-1])


@pytest.mark.parametrize("mix", ["softmax", "constant"])
def test_steps_that_tell_images_apart_are_never_cut(small_l2, mix):
    net = wide_net(7)
    assert best_slice(with_types(net.graph(), "fp16"), small_l2, Options(**FREE_STEPS))
    y = net.nodes[-1].output[0]
    net.Softmax(y, axis=0) if mix == "softmax" else net.Mul(y, net.random(7, 1, 1, 1))
    assert best_slice(with_types(net.graph(), "fp16"), small_l2, Options(**FREE_STEPS)) is None
