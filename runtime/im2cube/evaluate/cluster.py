"""Scoring on Ray Data: a session for each actor, and on `npu` a card for each."""

import logging
import math
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

from im2cube.cluster import actor_needs, assigned_card, connected, worker_count
from im2cube.errors import DeviceError
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.scoring import Job, Record, in_groups
from im2cube.evaluate.workers import TaskScorer

TASKS_A_WORKER = 8  # enough to share the work evenly, and to lose little with a worker
MOST_BATCHES_A_TASK = 16
FAILED_STARTS = 5  # of workers in a row, before the run gives up


class RayScorer(TaskScorer):
    """A Ray actor that scores tasks on the card that Ray assigned to it."""

    def __init__(self, job: Job) -> None:
        card = assigned_card()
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
    with connected(address, "data") as ray:
        _configure_ray_data()
        needs = actor_needs(job.devices)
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


def _configure_ray_data() -> None:
    context = import_module("ray.data").DataContext.get_current()
    context.enable_progress_bars = False
    context.max_consecutive_actor_init_deaths = FAILED_STARTS
    context.execution_options.preserve_order = True
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
