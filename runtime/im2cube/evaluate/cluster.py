"""Scoring on Ray Data: a session for each actor, and on `npu` a card for each."""

import logging
import math
import os
import pickle
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest import mock

from im2cube.errors import DeviceError, InputError
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.scoring import Job, Record, in_groups
from im2cube.evaluate.workers import TaskScorer

LOCAL = "local"
TASKS_A_WORKER = 8  # enough to share the work evenly, and to lose little with a worker
MOST_BATCHES_A_TASK = 16
CONNECT_SECONDS = 10
VISIBLE_CARDS = "ASCEND_RT_VISIBLE_DEVICES"
FAILED_STARTS = 5  # of workers in a row, before the run gives up

# Ray reads these as it is imported, and hands them to the processes that it starts.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
# Despite its name, this is Ray's switch on every system for staying on the loopback address.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class RayScorer(TaskScorer):
    """A Ray actor that scores tasks on the card that Ray assigned to it."""

    def __init__(self, job: Job) -> None:
        assigned = import_module("ray").get_runtime_context().get_accelerator_ids().get("NPU")
        card = card_number(assigned[0], os.environ.get(VISIBLE_CARDS)) if assigned else 0
        super().__init__(
            replace(job, devices=tuple(replace(o, device_id=card) for o in job.devices))
        )

    def __call__(self, rows: dict[str, Any]) -> dict[str, list[bytes]]:
        examples = [example for task in rows["task"] for example in pickle.loads(task)]
        return {"answer": [pickle.dumps(self.answer(examples))]}


def score_on_ray(
    job: Job, examples: Iterable[Example], address: str, workers: int | None
) -> Iterator[Record]:
    """A record for each example, in order. Ray runs a lost worker's tasks again."""
    if not (examples := list(examples)):
        return
    job = replace(job, devices=tuple(replace(o, threads=o.threads or 1) for o in job.devices))
    with _connected(address) as ray:
        needs = actor_needs(job)
        workers = worker_count(needs, ray.cluster_resources(), workers)
        batches = math.ceil(len(examples) / (job.batch * workers * TASKS_A_WORKER))
        groups = in_groups(examples, job.batch * min(batches, MOST_BATCHES_A_TASK))
        tasks = [{"task": pickle.dumps(group)} for group in groups]
        answers = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
            RayScorer,
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=min(workers, len(tasks))),
            fn_constructor_args=[job],
            num_cpus=needs.pop("CPU"),
            resources=needs,
        )
        try:
            for row in answers.iter_rows():
                yield from pickle.loads(row["answer"]).records()
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise DeviceError(f"Ray failed: {cause}\nRun the command again to resume.") from error


def actor_needs(job: Job) -> dict[str, int]:
    """The resources of Ray's that one worker takes."""
    cards = {"NPU": 1} if any(options.device == "npu" for options in job.devices) else {}
    return {"CPU": job.devices[0].threads or 1, **cards}


def worker_count(needs: dict[str, int], resources: dict[str, float], wanted: int | None) -> int:
    """The workers asked for, or all that fit. Too many are refused, since Ray would hang."""
    room, scarce = min((int(resources.get(name, 0) // need), name) for name, need in needs.items())
    workers = wanted or max(room, 1)
    if workers > room:
        raise InputError(
            f"the workers need {workers * needs[scarce]} of Ray's {scarce} resource;"
            f" the cluster has {resources.get(scarce, 0):g}"
        )
    return workers


def card_number(assigned: str, visible: str | None) -> int:
    """ACL's number for the card that Ray assigned.

    ACL numbers the visible cards from 0, and Ray hides all others unless it is told not to.
    """
    return (
        [each.strip() for each in visible.split(",")].index(assigned) if visible else int(assigned)
    )


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray Data; install it with: pip install 'ray[data]'")
    if address.startswith("ray://"):
        raise InputError(
            "Ray Data does not work through a ray:// address: run this on a node of the cluster,"
            " with --ray auto, or with the head's HOST:PORT (6379 by default)"
        )
    if address not in (LOCAL, "auto"):
        _check_answers(address)
    settings = QUIET | (LOOPBACK_ONLY if address == LOCAL else {})
    # Ray reports a lost worker on standard output, which is for results.
    with mock.patch.dict(os.environ, settings), redirect_stdout(sys.stderr):
        ray = import_module("ray")
        try:
            _start(ray, address)
            yield ray
        finally:
            ray.shutdown()


def _check_answers(address: str) -> None:
    """Refuse an address where nothing listens. Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"no Ray cluster answers at {address} (HOST:PORT): {error}") from error


def _start(ray: Any, address: str) -> None:
    # Even with no dashboard and no usage reports, the API server asks cloud metadata addresses
    # where it is running. No setting stops that, and Ray Data does not need the server.
    with mock.patch("ray._private.node.Node.start_api_server"):
        try:
            ray.init(
                address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR
            )
        except (ConnectionError, ValueError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot use Ray at {address}: {cause}") from error
    context = import_module("ray.data").DataContext.get_current()
    context.enable_progress_bars = False
    context.max_consecutive_actor_init_deaths = FAILED_STARTS
    context.execution_options.preserve_order = True
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
