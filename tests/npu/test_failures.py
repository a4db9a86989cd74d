"""A failure at each call in turn, on a card that only pretends to compute."""

import sys
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from im2cube.common.options import Options
from im2cube.errors import DeviceError
from im2cube.npu import NpuDriver
from tests.npu.small_net import FEEDS, expected, open_net, program_of
from tests.npu.strict_acl import INJECTED, Refusal, StrictAcl

RELEASES = {
    "free": "memory",
    "free_host": "pinned",
    "destroy_event": "event",
    "destroy_stream": "stream",
    "destroy_context": "context",
    "reset_device": "device",
}


@pytest.fixture
def program():
    with open_net("sim") as session:
        return program_of(session)


def use_everything(program):
    (given,), (wanted,) = program.inputs.values(), program.outputs.values()
    data = np.zeros(given.region.size, np.uint8)
    with closing(NpuDriver(Options())) as driver, closing(driver.load(program)) as arena:
        arena.write(given.region, data)
        arena.launch(program.launches)
        for _ in arena.run_many([[data]] * 2):
            arena.read(wanted.region)
        arena.profile(warmup=0, repeats=1, timeline=False)


def each_failure(program, monkeypatch, failure=None):
    """For each call: its index, the calls of a good run, the card, and what was raised."""

    def fresh_card(fail_call):
        card = StrictAcl(computes=False)
        card.fail_call, card.failure = fail_call, failure or card.failure
        monkeypatch.setitem(sys.modules, "acl", card)
        return card

    good = fresh_card(None)
    use_everything(program)
    for index in range(len(good.calls)):
        card = fresh_card(index)
        try:
            use_everything(program)
            yield index, good.calls, card, None
        except (DeviceError, KeyboardInterrupt) as error:
            yield index, good.calls, card, error


def test_each_failure_is_reported_and_nothing_leaks(cann, program, monkeypatch):
    for index, calls, card, error in each_failure(program, monkeypatch):
        name = calls[index]
        assert card.leaks == ([RELEASES[name]] if name in RELEASES else []), (index, name)
        if error is None:
            # Only the caller's own context, and work that is thrown away, may fail in silence.
            restores = name == "set_context" and calls[index - 1] != "get_context"
            drains = name == "synchronize_stream" and index > calls.index("event_elapsed_time")
            assert name == "get_context" or restores or drains, (index, name)
        else:
            assert all(part in str(error) for part in (name, str(INJECTED), "EE9999: injected"))
    assert set(calls) == set(vars(card.rt)) - {"finalize"} | {"launch"}


def test_ctrl_c_at_each_call_leaks_nothing(cann, program, monkeypatch):
    for index, calls, card, error in each_failure(program, monkeypatch, KeyboardInterrupt()):
        name = calls[index]
        assert error is not None
        assert card.leaks == ([RELEASES[name]] if name in RELEASES else []), (index, name)


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize("fuse", [False, True])
def test_a_kernels_fault_names_its_node_and_the_session_lives_on(acl, fuse, many):
    def run():
        return next(session.run_many(FEEDS)) if many else session.run(None, FEEDS[0])

    with open_net(fuse=fuse, guard=False) as session:
        before, program = run(), program_of(session)
        launches = [*program.launches, *(each for step in program.steps for each in step.launches)]
        acl.faulty_tilings = {each.tiling for each in launches if "y" in program.nodes(each)}
        with pytest.raises(DeviceError, match=r"(?s)nodes: y\).*AI Core exception.*EZ9999"):
            run()
        acl.faulty_tilings = set()
        assert_array_equal(run(), before)


@pytest.mark.parametrize("many", [False, True])
def test_a_refused_launch_names_its_node(acl, many):
    with open_net() as session:
        program = program_of(session)
        acl.refused_tilings = {
            launch.tiling for launch in program.launches if program.nodes(launch) == ["y"]
        }
        with pytest.raises(DeviceError, match=r"(?s)kernel \w+ \(nodes: y\).*launch.*injected"):
            list(session.run_many(FEEDS)) if many else session.run(None, FEEDS[0])
        acl.refused_tilings = set()
        assert_array_equal(session.run(None, FEEDS[1]), expected()[1])


def test_the_callers_own_failed_call_is_not_blamed_on_a_launch(acl):
    with open_net() as session:
        acl.fail_call = len(acl.calls)
        assert acl.rt.get_device_count() == (0, INJECTED)
        assert_array_equal(session.run(None, FEEDS[0]), expected()[0])


def test_vendor_text_that_is_not_utf_8_does_not_hide_the_error(acl):
    acl.fail_call, acl.failure = 0, Refusal(INJECTED, b"EE9999: cannot open /home/\xd5\xc5")
    with pytest.raises(DeviceError, match=f"(?s)init.*{INJECTED}.*cannot open /home/"):
        open_net()
