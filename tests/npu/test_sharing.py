"""What a card's other users may rely on: turns, the timeout, the symbols and the log."""

import ctypes
import os
import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

from im2cube.common.features import PLAIN
from im2cube.common.files import cache_folder
from im2cube.errors import CardFault, SteppedDownWarning
from im2cube.npu import driver, pyacl, turns
from im2cube.npu.build import cached_library
from im2cube.npu.library import Contents
from im2cube.npu.toolkit import find_toolkit
from tests.npu.chips import CHIPS
from tests.npu.small_net import FEEDS, expected, open_net
from tests.npu.strict_acl import DEFAULT_TIMEOUT

HOLDER = """if True:
    import fcntl, os, sys
    fcntl.flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_EX)
    print(flush=True)
    sys.stdin.read()
"""


def is_free():
    try:
        turns.end_turn(turns.take_turn(turns.lock_path(0), 0))
    except TimeoutError:
        return False
    return True


def test_mixed_kernels_run_only_during_a_turn_which_the_caller_never_holds(acl, monkeypatch):
    run, free = acl._run, []
    monkeypatch.setattr(acl, "_run", lambda *args: free.append(is_free()) or run(*args))
    with open_net(fuse=True) as session:
        assert all(is_free() for _ in session.run_many(FEEDS))
    assert free == [False] * len(FEEDS)


def test_a_stopped_process_costs_fusion_and_a_killed_one_nothing(acl, monkeypatch):
    monkeypatch.setattr(driver, "TURN_TIMEOUTS", 0.01)
    assert is_free()
    command = [sys.executable, "-S", "-c", HOLDER, turns.lock_path(0)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with open_net(fuse=True) as session, pytest.warns(SteppedDownWarning, match="has held"):
            assert_allclose(session.run(None, FEEDS[0]), expected()[0], atol=5e-3)
        assert session.form.avoids == PLAIN and "chain" not in acl.launched
        holder.send_signal(signal.SIGKILL)
    with open_net(fuse=True) as session:
        session.run(None, FEEDS[0])
    assert "chain" in acl.launched and not list(cache_folder("verdicts").glob("*"))


def test_any_user_may_take_the_lock_under_any_numbering(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "FOLDER", tmp_path)
    path = turns.lock_path(5)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "2,5")
    assert turns.lock_path(1) == path
    umask = os.umask(0o077)
    try:
        assert is_free()
    finally:
        os.umask(umask)
    assert turns.lock_path(0).stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("is_theirs", [False, True])
def test_the_timeout_is_set_by_whoever_initialised_acl(acl, is_theirs):
    if is_theirs:
        acl.init()
    with open_net() as session:
        session.run(None, FEEDS[0])
    assert acl.timeout == (DEFAULT_TIMEOUT if is_theirs else 5)


@pytest.mark.parametrize("hangs", [False, True])
def test_only_a_failure_waits_for_the_cards_log(acl, monkeypatch, hangs):
    waits = []
    monkeypatch.setattr(pyacl, "LOG_SECONDS", 1000)
    with monkeypatch.context() as patch, open_net(fuse=True, guard=False) as session:
        if hangs:
            acl.quirks = CHIPS["hangs"]
            with pytest.raises(CardFault, match="AI Core timeout"):
                session.run(None, FEEDS[0])
        patch.setattr(pyacl.time, "sleep", lambda s: waits.append((s > 900, acl.leaks)))
    assert waits == [(hangs, ["device"])]


def test_a_library_exports_no_kernel(cann):
    library = ctypes.CDLL(str(cached_library(find_toolkit(), Contents.plain())))
    assert hasattr(library, "im2cube_queue") and not hasattr(library, "conv")
