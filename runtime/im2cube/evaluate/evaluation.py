"""A whole evaluation: set it up, resume from earlier results, and score the rest."""

import math
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np

from im2cube import cpu
from im2cube.common.arrays import is_float
from im2cube.common.cache import mark_used, trim
from im2cube.common.files import cache_folder
from im2cube.common.options import Options
from im2cube.errors import InputError
from im2cube.evaluate.cluster import score_on_ray
from im2cube.evaluate.dataset import Classes, Dataset
from im2cube.evaluate.identity import RunIdentity
from im2cube.evaluate.journal import open_journal
from im2cube.evaluate.ranking import class_scores
from im2cube.evaluate.scoring import Classifier, Job, Record, Scorer
from im2cube.evaluate.workers import IMAGES_A_PROCESS, score_in_processes
from im2cube.execution.pipeline import build_graph
from im2cube.graph.ops.quantize import output_quantization
from im2cube.inputs.labels import labels_for
from im2cube.inputs.photos import check_takes_photos
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import default_shape, with_shapes
from im2cube.model import Model
from im2cube.opening import model_to_plan, preferred_batch

DEFAULT_BATCHES = {"npu": 32, "cpu": 4}  # for a model that leaves it open; elsewhere 1
MOST_CACHED_BYTES = 1 << 30  # of unfinished runs


@dataclass
class Accuracy:
    """One device's right answers so far."""

    images: int = 0
    first: int = 0  # images whose class came first
    placed: int = 0  # images whose class was among the first five

    def add(self, label: int, top: list[int]) -> None:
        self.images += 1
        self.first += label in top[:1]
        self.placed += label in top

    @property
    def top1(self) -> float:
        return self.first / self.images if self.images else math.nan

    @property
    def top5(self) -> float:
        return self.placed / self.images if self.images else math.nan


@dataclass
class Tally:
    """Accuracy and agreement, counted record by record."""

    accuracies: list[Accuracy]  # one for each device
    skipped: list[Record] = field(default_factory=list)
    undefined: list[Record] = field(default_factory=list)  # a device gave NaN
    differing: list[Record] = field(default_factory=list)  # the devices' first classes differ

    def add(self, record: Record) -> None:
        if record.error:
            self.skipped.append(record)
            return
        if not all(record.top):
            self.undefined.append(record)
            return
        for accuracy, top in zip(self.accuracies, record.top, strict=True):
            accuracy.add(record.label, top)
        if record.top[0][:1] != record.top[-1][:1]:
            self.differing.append(record)

    @property
    def images(self) -> int:
        return self.accuracies[0].images

    @property
    def seen(self) -> int:
        return self.images + len(self.skipped) + len(self.undefined)

    @property
    def agreement(self) -> float:
        return 1 - len(self.differing) / self.images if self.images else math.nan


class Evaluation:
    """One model on one data set.

    The constructor reads every file's name and class, so a mistake shows before any image runs.
    """

    def __init__(
        self,
        model: Model,
        source: Path,
        devices: tuple[Options, ...],
        preprocessing: Preprocessing,
        labels_file: Path | None,
        other: Classifier | None = None,
    ) -> None:
        device = devices[0].device
        batch = preferred_batch(model, device, DEFAULT_BATCHES.get(device, 1))
        model = _with_fixed_shape(model, batch)
        count = _count_classes(model)
        if other:
            other = other._replace(model=_like(other.model, model, count))
        for each in filter(None, [Classifier(model, preprocessing), other]):
            if is_float(each.model.inputs[0].dtype):
                each.preprocessing.check_scaling()  # or else each image would be skipped
        self.classes = Classes(count, labels_for(count, labels_file))
        self.dataset = Dataset(source, self.classes)
        self.job = Job(model, preprocessing, devices, self.dataset.root.absolute(), other)
        self._run = RunIdentity(self.job, self.dataset)
        self.total = self._run.count
        self.resumed = 0

    def run(
        self,
        results: Path | None,
        ray: str | None,
        workers: int | None,
        advance: Callable[[int], None],
    ) -> Tally:
        """Score all images. Without `results`, a cache file holds them until the run ends."""
        tally = Tally([Accuracy() for _ in self.job.devices])
        place = nullcontext(results) if results else _cache_file(f"{self._run.name}.jsonl")
        with place as path, open_journal(path, self._run) as journal:
            if results is None:  # only now is this run's own file locked, and so safe
                trim(path.parent, "*.jsonl", MOST_CACHED_BYTES)
            for record in journal.resume(self.dataset, len(self.job.devices), self.classes.count):
                tally.add(record)
            self.resumed = tally.seen
            advance(self.resumed)
            with closing(self._score_the_rest(ray, workers)) as records:
                for record in records:
                    journal.append(record)
                    tally.add(record)
                    advance(1)
            if results is None:
                path.unlink(missing_ok=True)
        if len(tally.skipped) == tally.seen:
            raise InputError(f"none of the images could be read. {tally.skipped[0].error}")
        return tally

    def _score_the_rest(
        self, ray: str | None, workers: int | None
    ) -> Generator[Record, None, None]:
        examples = islice(self.dataset, self.resumed, None)
        cores = self.job.devices[0].threads or cpu.features().cores
        processes = min(cores, (self.total - self.resumed) // IMAGES_A_PROCESS)
        if ray is not None:
            yield from score_on_ray(self.job, examples, ray, workers)
        elif self.job.on_cpu and processes > 1:
            yield from score_in_processes(self.job, examples, processes)
        else:
            with Scorer(self.job) as scorer:
                yield from scorer.score(examples)


@contextmanager
def _cache_file(name: str) -> Iterator[Path]:
    """A file for results in the cache, or in a temporary folder if that cannot be written."""
    path = cache_folder("eval") / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
        mark_used(path)
        TemporaryFile(dir=path.parent).close()  # removing the file will need the folder too
    except OSError as error:
        warnings.warn(
            f"cannot write to {path.parent}: {error.strerror}. "
            "Without --results FILE, this run cannot be resumed.",
            stacklevel=1,
        )
    else:
        yield path
        return
    with TemporaryDirectory() as folder:
        yield Path(folder, name)


def _with_fixed_shape(model: Model, batch: int) -> Model:
    """The model with a fixed input shape. `batch` applies if its batch size is dynamic."""
    if len(model.inputs) != 1 or len(model.inputs[0].shape) != 4:
        given = ", ".join(f"{info.name!r} {info.shape}" for info in model.inputs) or "none"
        raise InputError(f"eval needs one input, a batch of images; the model has {given}")
    (info,) = model.inputs
    check_takes_photos(info)
    is_open = not isinstance(info.shape[0], int)
    return with_shapes(model, {info.name: default_shape(info)}, batch if is_open else None)


def _like(other: Model, model: Model, classes: int) -> Model:
    """Another classifier at this model's batch size. It must have the same number of classes."""
    batch = default_shape(model.inputs[0])[0]
    other = with_shapes(_with_fixed_shape(other, batch), {}, batch)
    if (count := _count_classes(other)) != classes:
        raise InputError(f"the model has {classes} classes, and the one to compare it with {count}")
    return other


def _count_classes(model: Model) -> int:
    """The number of classes, from the graph, since a file need not declare its output shape."""
    (info,), name = model.inputs, model.outputs[0].name
    feeds = {info.name: np.zeros(default_shape(info), info.dtype)}
    model = model_to_plan(model, feeds)
    output = build_graph(model, feeds, [name], fuse=False).tensors[name]
    scores = class_scores(np.zeros(output.shape, output.dtype), output_quantization(model, name))
    if scores is None or len(scores) != info.shape[0]:
        raise InputError(
            "eval needs a first output of class scores for each image, [batch, classes];"
            f" {name!r} is {output.dtype} {list(output.shape)}"
        )
    return int(scores.shape[1])
