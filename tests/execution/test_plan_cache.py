"""Plans of several shapes: what they share, how many are kept, and that none blocks another."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from im2cube import Session, session
from im2cube.execution import plan_cache
from tests.models import Net
from tests.npu.fixtures import acl, cann, cann_home  # noqa: F401


def wide_net(channels=16, weight_type=np.float32):
    net = Net()
    x = net.input((1, channels, 2, 4), declared=["N", channels, 2, "W"])
    weight = net.random(channels, channels, 3, 3, scale=0.1).astype(weight_type)
    scaled = net.Mul(net.Conv(x, net.Cast(weight, to=1), pads=[1] * 4), net.random(channels, 1, 1))
    net.conv(net.Relu(scaled), channels, channels)
    return net


def feed(net, width):
    return {"x": net.random(1, net.feeds["x"].shape[1], 2, width)}


def test_the_least_recently_used_plan_is_dropped(monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_PLANS", 9)
    opened = Session((net := wide_net()).model(), "numpy")
    feeds = [feed(net, width) for width in range(1, 11)]
    plans = [opened.plan(each) for each in feeds[:-1]]
    assert opened.plan(feeds[0]) is plans[0]
    opened.plan(feeds[-1])
    assert [opened.has_plan(each) for each in feeds[:3]] == [True, False, True]


@pytest.mark.parametrize(("budget", "kept"), [(1 << 20, 20), (0, plan_cache.MIN_PLANS)])
def test_weights_are_prepared_and_counted_once(monkeypatch, budget, kept):
    monkeypatch.setattr(plan_cache, "MAX_PLAN_BYTES", budget)
    net = wide_net(256, np.float16)  # 2 MiB of weights, which are folded, scaled and packed
    opened, feeds = Session(net.model(), "cpu"), [feed(net, width) for width in range(2, 22)]
    opened.run(None, feeds[-1])
    tracemalloc.start()
    try:
        for each in feeds:
            opened.run(None, each)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
    assert sum(map(opened.has_plan, feeds)) == kept


def test_planning_does_not_hold_up_another_shape(monkeypatch):
    opened = Session((net := wide_net()).model(), "cpu")
    opened.run(None, net.feeds)
    began, go, plan_model, calls = threading.Event(), threading.Event(), session.plan_model, []

    def slowly(*args):
        calls.append(began.set())
        assert go.wait(60)
        return plan_model(*args)

    monkeypatch.setattr(session, "plan_model", slowly)
    with ThreadPoolExecutor(2) as pool:
        new = [pool.submit(opened.run, None, feed(net, 9)) for _ in range(2)]
        assert began.wait(60)
        opened.run(None, net.feeds)
        go.set()
    assert [each.result()[0].shape[-1] for each in new] == [9, 9] and len(calls) == 1


def test_plans_on_a_card_take_turns_in_one_arena(acl, monkeypatch):  # noqa: F811
    # Without batch mode, every launch is waited for anyway.
    monkeypatch.setattr("im2cube.npu.driver.lock_path", lambda _: None)
    net = wide_net()
    feeds = [feed(net, width) for width in (3, 4, 5, 6)]
    with Session(net.model(), "npu", guard=False) as card:
        sim = (Session(net.model(), "sim", guard=False) for _ in feeds)
        alone = [each.run(None, x)[0] for each, x in zip(sim, feeds, strict=True)]
        for each in feeds:
            card.run(None, each)
        assert acl.leaks.count("memory") == 2  # the first plan's, and the others'

        # Each stream has an inference in flight while the other, and a plain run, use the arena.
        streams = [card.run_many([feeds[index]] * 3) for index in (1, 2)]
        for (first,), (second,) in zip(*streams, strict=True):
            (third,) = card.run(None, feeds[3])
            assert all(map(np.array_equal, (first, second, third), alone[1:]))


def test_a_plan_that_does_not_fit_the_arena_opens_another():
    net = wide_net()
    opened = Session(net.model(), "sim")
    plans = [opened.plan(feed(net, width)) for width in (3, 4, 5, 4000, 6)]
    first, small, other, large, last = (plan.executables[0].program.shared for plan in plans)
    assert first is None and small is other is not large and last in (small, large)
    assert plans[2].memory["weights"] == plans[0].memory["weights"]
