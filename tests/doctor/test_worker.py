import ctypes
import os

import pytest

from im2cube.doctor.worker import CrashError, TimedWorker


def hang_like_a_kernel():
    ctypes.PyDLL(None).sleep(600)  # in C, and holding the interpreter's lock


def test_a_hang_or_a_crash_costs_one_call():
    worker = TimedWorker()
    first = worker.call(30, os.getpid)
    assert worker.call(30, os.getpid) == first != os.getpid()
    with pytest.raises(TimeoutError, match=r"0\.5 s"):
        worker.call(0.5, hang_like_a_kernel)
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)
    with pytest.raises(CrashError, match="status 7"):
        worker.call(30, os._exit, 7)
    assert worker.call(30, abs, -1) == 1
    assert worker.stop() == 0
