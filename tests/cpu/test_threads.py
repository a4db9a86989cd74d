"""The promises of the thread pool."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from tests.cpu.cases import block


def thread_ids():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Running:
    """A net that has run once, and the threads that this started."""

    def __init__(self, threads):
        self.net, (*_, self.output) = block(size=40)
        self.device = CpuDevice(Options(threads=threads))
        self.executable = self.device.compile(self.net.typed_graph(self.device, self.output))
        before = thread_ids()
        self.first = self.run()
        self.workers = thread_ids() - before

    def run(self, scale=1):
        return self.executable.run({"x": self.net.feeds["x"] * scale})[self.output].tobytes()


def test_results_do_not_depend_on_the_thread_count():
    assert len({Running(threads).first for threads in (1, 2, 3, 7, 64)}) == 1


def test_workers_sleep_when_idle_and_stop_on_close():
    running = Running(3)
    assert len(running.workers) == 2
    for worker in running.workers:
        status = Path(f"/proc/self/task/{worker}/status")
        wait_until(lambda status=status: "sleeping" in status.read_text())
    assert running.run() == running.first
    running.device.close()
    wait_until(lambda: not running.workers & thread_ids())


def test_affinity_sets_the_default_count_and_binds_the_workers():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        default, two = Running(None), Running(2)
    finally:
        os.sched_setaffinity(0, allowed)
    assert default.device.description.endswith(", 1 thread") and not default.workers
    assert [os.sched_getaffinity(worker) for worker in two.workers] == [{min(allowed)}]


def test_concurrent_runs_do_not_mix():
    running = Running(2)
    scales = np.arange(1, 201, dtype=np.float32)
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(running.run, scales)) == list(map(running.run, scales))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers():
    running = Running(3)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(30)
            correct = running.run() == running.first and len(thread_ids()) == 3
            running.device.close()
            status = 0 if correct else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert running.run() == running.first
