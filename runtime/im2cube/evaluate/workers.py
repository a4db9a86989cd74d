"""Scoring in other processes. On `cpu`, threads would queue for the GIL between native calls."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import NamedTuple

from im2cube.errors import DeviceError, Error
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.scoring import Job, Record, Scorer, in_groups, map_ahead

IMAGES_A_TASK = 16
IMAGES_A_PROCESS = 128  # with fewer, starting a process costs more than it saves
TASKS_AHEAD = 4  # for each process, so that a slow one does not leave the rest idle


class TaskResult(NamedTuple):
    """A task's records or its error, and its warnings, for the parent process to report."""

    outcome: list[Record] | Error
    warnings: list[str]

    def records(self) -> list[Record]:
        for message in self.warnings:
            warnings.warn(message, stacklevel=1)
        if isinstance(self.outcome, Error):
            raise self.outcome
        return self.outcome


class TaskScorer:
    """Scores tasks in a worker process. It opens its sessions at the first task."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._scorer: Scorer | None = None

    def answer(self, examples: list[Example]) -> TaskResult:
        outcome: list[Record] | Error
        with warnings.catch_warnings(record=True) as caught:
            try:
                self._scorer = self._scorer or Scorer(self._job)
                outcome = list(self._scorer.score(examples))
            except Error as error:
                outcome = error
        return TaskResult(outcome, [str(each.message) for each in caught])


_worker: TaskScorer  # of this process, if it is one of the pool's


def score_in_processes(job: Job, examples: Iterable[Example], count: int) -> Iterator[Record]:
    """A record for each example, in order. Each process has one thread."""
    job = replace(job, devices=tuple(replace(options, threads=1) for options in job.devices))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # so that NumPy and ONNX are imported once
    pool = ProcessPoolExecutor(count, context, _start, (job,))
    tasks = in_groups(examples, job.batch * max(IMAGES_A_TASK // job.batch, 1))
    try:
        for answer in map_ahead(pool, _answer, tasks, TASKS_AHEAD * count):
            yield from answer.records()
    except BrokenProcessPool as error:
        raise DeviceError(
            "a worker process was killed, perhaps for memory. Run the command again to resume."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(job: Job) -> None:
    global _worker
    _worker = TaskScorer(job)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exit when the parent dies, since a killed parent cannot stop its pool."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _answer(examples: list[Example]) -> TaskResult:
    return _worker.answer(examples)
