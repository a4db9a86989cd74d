from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from im2cube.errors import InputError
from tests.npu.small_net import FEEDS, expected, open_net, program_of


@pytest.fixture
def session(acl):
    with open_net(guard=False) as session:
        yield session


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_results_come_in_order(session, count):
    assert_array_equal(list(session.run_many(FEEDS[:count])), expected()[:count])


def test_the_next_upload_is_under_way_before_the_first_result(acl, session):
    results = session.run_many(FEEDS)
    next(results)
    launches = len(program_of(session).launches)
    waiting = [task.kind for stream in acl.streams() for task in stream.tasks]
    assert waiting == ["wait", "copy", *["launch"] * launches, "copy", "record", "copy"]


@pytest.mark.parametrize("dropped", ["stream_wait_event", "synchronize_stream"])
def test_a_missing_wait_gives_a_wrong_answer(acl, session, monkeypatch, dropped):
    list(session.run_many(FEEDS[2:4]))
    with monkeypatch.context() as patch:
        patch.setattr(acl.rt, dropped, lambda *handles: 0)
        assert not np.array_equal(list(session.run_many(FEEDS[:2])), expected()[:2])


def test_other_calls_may_come_between_results(session):
    forwards, backwards = session.run_many(FEEDS), session.run_many(FEEDS[::-1])
    for index in range(5):
        assert_array_equal(next(forwards), expected()[index])
        assert_array_equal(session.run(None, FEEDS[index - 2]), expected()[index - 2])
        assert_array_equal(next(backwards), expected()[4 - index])


def test_slots_that_were_left_early_are_used_again(acl, session):
    assert_array_equal(list(islice(session.run_many(FEEDS), 1)), expected()[:1])
    acl.calls.clear()
    assert_array_equal(list(session.run_many(FEEDS[2:])), expected()[2:])
    assert "malloc_host" not in acl.calls


def test_a_bad_input_does_not_cost_the_results_before_it(session):
    results = session.run_many([*FEEDS[:2], {"nonsense": 1}])
    assert_array_equal([next(results), next(results)], expected()[:2])
    with pytest.raises(InputError):
        next(results)
