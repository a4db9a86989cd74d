"""Running a classifier over images, with decoding overlapped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from typing_extensions import Self

from im2cube import cpu
from im2cube.common.arrays import Array
from im2cube.common.options import Options
from im2cube.errors import InputError
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.ranking import best_classes
from im2cube.inputs.photos import read_photo
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import default_shape
from im2cube.model import Model
from im2cube.session import Session

TOP = 5
MOST_DECODERS = 16
Done = TypeVar("Done")


class Classifier(NamedTuple):
    """A model, with how photos are fed to it."""

    model: Model
    preprocessing: Preprocessing


@dataclass(frozen=True)
class Job:
    """Everything that a process needs to score examples."""

    model: Model  # a classifier whose one input has a fixed shape
    preprocessing: Preprocessing
    devices: tuple[Options, ...]  # the one under test, and any to compare it with
    root: Path
    other: Classifier | None = None  # what the second device runs instead of `model`

    @property
    def classifiers(self) -> list[Classifier]:
        """The model under test, and any other. Each has its own copy of the images."""
        return [Classifier(self.model, self.preprocessing), *filter(None, [self.other])]

    @property
    def batch(self) -> int:
        return default_shape(self.model.inputs[0])[0]

    @property
    def on_cpu(self) -> bool:
        return all(options.device == "cpu" for options in self.devices)


@dataclass(frozen=True)
class Record:
    """One image's result, as a line of the results file holds it."""

    index: int
    file: str
    label: int
    top: list[list[int]]  # the best classes on each device; none for a skipped image
    error: str | None = None


@dataclass(frozen=True)
class _Decoded:
    """A batch of examples as a tensor."""

    examples: list[Example]
    pixels: list[Array]  # for each classifier
    errors: dict[int, str]  # by row


class Scorer:
    """Decodes examples and runs them on each of a job's devices."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._decoders = min(cpu.features().cores, MOST_DECODERS)
        with ExitStack() as stack:
            self._sessions = [
                stack.enter_context(Session(classifier.model, **asdict(options)))
                for options, classifier in zip(job.devices, cycle(job.classifiers))
            ]
            self._pool = ThreadPoolExecutor(self._decoders)
            stack.callback(self._pool.shutdown, cancel_futures=True)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def score(self, examples: Iterable[Example]) -> Iterator[Record]:
        """A record for each example, in order."""
        groups = in_groups(examples, self._job.batch)
        if self._job.on_cpu:  # decoder threads would stall the inference threads
            return self._run(map(self._decode, groups))
        return self._run(map_ahead(self._pool, self._decode, groups, 2 * self._decoders))

    def _run(self, decoded: Iterator[_Decoded]) -> Iterator[Record]:
        batches, *copies = _fan_out(decoded, 1 + len(self._sessions))
        runs = map(self._scores, range(len(copies)), copies)
        for batch, *scores in zip(batches, *runs, strict=True):
            for row, example in enumerate(batch.examples):
                error = batch.errors.get(row)
                top = [] if error else [_ranking(each[row]) for each in scores]
                yield Record(example.index, example.file, example.label, top, error)

    def _scores(self, index: int, batches: Iterator[_Decoded]) -> Iterator[Array]:
        """One session's scores for each batch."""
        session, at = self._sessions[index], index if self._job.other else 0
        name, outputs = session.model.inputs[0].name, [session.model.outputs[0].name]
        for (output,) in session.run_many(({name: each.pixels[at]} for each in batches), outputs):
            yield output.reshape(self._job.batch, -1).astype(float)

    def _decode(self, examples: list[Example]) -> _Decoded:
        """Decode a batch, padded with zeros to its full size so that every batch uses one plan."""
        decoded = _Decoded(examples, [], {})
        for model, preprocessing in self._job.classifiers:
            (info,) = model.inputs
            decoded.pixels.append(pixels := np.zeros(default_shape(info), info.dtype))
            for row, example in enumerate(examples):
                try:
                    pixels[row] = read_photo(self._job.root / example.file, info, preprocessing)[0]
                except InputError as error:
                    decoded.errors[row] = str(error)
        return decoded


def _ranking(scores: Array) -> list[int]:
    """One image's best classes, or none if any score is NaN, since that might have been best."""
    return [] if np.isnan(scores).any() else best_classes(scores, TOP)


def in_groups(examples: Iterable[Example], size: int) -> Iterator[list[Example]]:
    remaining = iter(examples)
    while group := list(islice(remaining, size)):
        yield group


def map_ahead(
    pool: Executor,
    work: Callable[[list[Example]], Done],
    groups: Iterable[list[Example]],
    ahead: int,
) -> Iterator[Done]:
    """Each group's result, in order. The pool works at most `ahead` groups ahead of the reader."""
    pending: deque[Future[Done]] = deque()
    for group in groups:
        pending.append(pool.submit(work, group))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _fan_out(batches: Iterator[_Decoded], count: int) -> list[Iterator[_Decoded]]:
    """Several iterators over the same batches. Unlike `tee`, this frees a batch once all had it."""
    queues: list[deque[_Decoded]] = [deque() for _ in range(count)]

    def read(queue: deque[_Decoded]) -> Iterator[_Decoded]:
        while True:
            if not queue:
                if (batch := next(batches, None)) is None:
                    return
                for each in queues:
                    each.append(batch)
            yield queue.popleft()

    return [read(queue) for queue in queues]
