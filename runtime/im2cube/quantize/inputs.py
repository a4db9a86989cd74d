"""The inputs of `quantize`: read once, kept in a temporary file, and parted in two."""

import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any, TypeAlias

from numpy.typing import NDArray

from im2cube.common.arrays import Shape, Values, all_finite, is_float
from im2cube.errors import InputError
from im2cube.execution.batching import mixes_items
from im2cube.inputs import Preprocessing, read_feeds
from im2cube.inputs.reading import files_under
from im2cube.model import Model
from im2cube.model.feeds import check_feeds

Input: TypeAlias = str | os.PathLike[str] | NDArray[Any] | Mapping[str, Any]
# A quarter of the runs is held out, or up to half of a few: one or two would pass a model by luck.
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 8, 32


@dataclass(frozen=True)
class StoredRun:
    """One run of the model, whose feeds wait in a file."""

    names: tuple[str, ...]  # of its inputs
    file: IO[bytes]
    offset: int

    def feeds(self) -> Values:
        self.file.seek(self.offset)
        feeds: Values = pickle.load(self.file)
        return feeds


def store_runs(
    model: Model,
    inputs: Input | Iterable[Input],
    preprocessing: Preprocessing | None,
    file: IO[bytes],
) -> Iterator[StoredRun]:
    """Reads and checks the inputs, and writes them to an empty file that nothing else can open."""
    for names, feeds in _single_items(model, _batches(model, inputs, preprocessing)):
        if not all(all_finite(value) for value in feeds.values() if is_float(value.dtype)):
            raise InputError(
                f"{names[0]} holds NaN or Inf, which no range can hold; leave that input out"
            )
        run = StoredRun(names, file, file.tell())
        pickle.dump(feeds, file, pickle.HIGHEST_PROTOCOL)
        yield run


def hold_out(runs: Sequence[StoredRun]) -> tuple[Sequence[StoredRun], Sequence[StoredRun]]:
    """The runs to calibrate on, and others, evenly spread, to judge by. A lone run does both."""
    fewest = min(max(len(runs) // 2, 1), _FEWEST_HELD_OUT)
    count = min(max(len(runs) // 4, fewest), _MOST_HELD_OUT)
    held = {(2 * at + 1) * len(runs) // (2 * count) for at in range(count)}
    rest = [run for at, run in enumerate(runs) if at not in held]
    return rest or runs, [runs[at] for at in sorted(held)]


def input_files(given: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """The files that were given, with each folder replaced by the files in it."""
    for path in map(Path, given):
        files = files_under(path) if path.is_dir() else iter([path])
        if (first := next(files, None)) is None:
            raise InputError(f"found no photos or tensors in {path}")
        yield from map(str, chain([first], files))


def _single_items(
    model: Model, batches: Iterable[tuple[tuple[str, ...], Values]]
) -> Iterator[tuple[tuple[str, ...], Values]]:
    """Cuts batches up where the model allows it, so that some of their items can be held out."""
    is_open = all(value.shape and not isinstance(value.shape[0], int) for value in model.inputs)

    @cache
    def count_items(*shapes: tuple[str, Shape]) -> int:
        count = shapes[0][1][0] if is_open and shapes else 1
        return count if count > 1 and not mixes_items(model, dict(shapes)) else 1

    for names, feeds in batches:
        count = count_items(*((name, value.shape) for name, value in feeds.items()))
        if count == 1:
            yield names, feeds
            continue
        for at in range(count):
            item = {name: value[at : at + 1] for name, value in feeds.items()}
            yield (f"item {at} of {names[0]}",), item


def _batches(
    model: Model, inputs: Input | Iterable[Input], preprocessing: Preprocessing | None
) -> Iterator[tuple[tuple[str, ...], Values]]:
    """The checked feeds of each run, with the names of its inputs."""
    is_one = isinstance(inputs, str | os.PathLike | Mapping) or any(
        hasattr(inputs, name) for name in ("shape", "__dlpack__")
    )
    items: Iterable[Any] = [inputs] if is_one else inputs  # type: ignore[assignment]
    number = 0
    for are_paths, alike in groupby(items, lambda item: isinstance(item, str | os.PathLike)):
        if are_paths:
            for batch in read_feeds(model, list(input_files(alike)), preprocessing):
                yield batch.names, check_feeds(model, batch.feeds)
            continue
        for item in alike:
            feeds = (
                item
                if isinstance(item, Mapping)
                else {each.name: item for each in model.inputs[:1]}
            )
            yield (f"input {number}",), check_feeds(model, feeds)
            number += 1
