"""A session under threads, `fork` and `close`."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from im2cube import Session
from im2cube.errors import InputError
from tests.models import Net

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")


@pytest.fixture
def net():
    net = Net()
    net.Atan(net.Relu(net.input((1, 2, 2, 2))))
    return net


def test_a_feed_may_come_from_a_run_on_another_thread(net):
    session = Session(net.model(), "sim")
    pool = ThreadPoolExecutor(1)
    feeds = ({"x": pool.submit(session.run, None, net.feeds).result(30)[0]} for _ in range(3))
    expected = np.arctan(net.expected()[0])
    for (y,) in session.run_many(feeds):
        np.testing.assert_allclose(y, expected, atol=2e-3)
    pool.shutdown()


@pytest.mark.parametrize("device", ["numpy", "cpu", "sim"])
def test_closing_ends_a_stream_with_an_error_of_our_own(net, device):
    session = Session(net.model(), device)
    stream = session.run_many([net.feeds] * 3)
    next(stream)
    session.close()
    with pytest.raises(InputError, match="closed"):
        next(stream)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_run_though_another_thread_was_planning(net, monkeypatch):
    session, planning = Session(net.model(), "sim"), threading.Event()
    compile_graph = session._device.compile

    def slowly(*arguments):
        planning.set()
        time.sleep(0.1)
        return compile_graph(*arguments)

    monkeypatch.setattr(session._device, "compile", slowly)
    thread = threading.Thread(target=session.run, args=(None, net.feeds))
    thread.start()
    planning.wait()
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            os._exit(not np.allclose(session.run(None, net.feeds), net.expected(), atol=2e-3))
        finally:
            os._exit(2)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
