"""A model's feeds, from files or from a seed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from im2cube.common.arrays import QUANTIZED_TYPES, Array, Shape, Values, is_float
from im2cube.errors import InputError
from im2cube.inputs.photo_sizes import check_photo_sizes, open_sides
from im2cube.inputs.photos import read_photo
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import default_shape, input_named, input_names, with_shapes
from im2cube.inputs.tensors import READERS, read_npz
from im2cube.model import Model, ValueInfo
from im2cube.model.limits import check_size

SEEDED = "seeded input"


@dataclass(frozen=True)
class Batch:
    """The feeds of one run."""

    names: tuple[str, ...]  # of its input files
    feeds: dict[str, Array]
    stacked: int = 0  # the batch size, if single items were stacked; copies of the last one pad it

    def split(self, outputs: Values) -> Iterator[tuple[str, Values]]:
        """Each file's name, with its rows of the run's outputs."""
        if not self.stacked:
            yield self.names[0], outputs
            return
        for name, array in outputs.items():
            if array.shape[:1] != (self.stacked,):
                raise InputError(
                    f"output {name!r} has the shape {list(array.shape)}, which cannot be shared"
                    f" among a batch of {self.stacked}; use --batch 1"
                )
        for row, name in enumerate(self.names):
            yield name, {key: array[row : row + 1] for key, array in outputs.items()}


def read_feeds(
    model: Model, files: Sequence[str], preprocessing: Preprocessing | None = None
) -> Iterator[Batch]:
    """The feeds of each run, read lazily from these files. With no files, seeded values.

    Files feed the inputs in order, and then start again; `NAME=FILE` names the input.
    """
    if not files:
        return iter([Batch((SEEDED,), seeded_feeds(model))])
    return _stack(model, _read_items(model, files, preprocessing or Preprocessing.of(model)))


def seeded_feeds(
    model: Model, shapes: Mapping[str, Shape] | None = None, batch: int | None = None
) -> dict[str, Array]:
    """Feeds that are the same every time: normal floats, any 8-bit integer, and otherwise ones."""
    generator = np.random.default_rng(0)
    feeds: dict[str, Array] = {}
    for info in with_shapes(model, shapes or {}, batch).inputs:
        shape = default_shape(info)
        check_size(f"input {info.name!r}", shape, info.dtype)
        if is_float(info.dtype):
            values = generator.standard_normal(shape, np.float32)
            feeds[info.name] = np.asarray(values, info.dtype)
        elif info.dtype in QUANTIZED_TYPES:
            feeds[info.name] = generator.integers(0, 256, shape, np.uint8).view(info.dtype)
        else:
            feeds[info.name] = np.ones(shape, info.dtype)
    return feeds


def _stack(model: Model, items: Iterable[tuple[str, dict[str, Array]]]) -> Iterator[Batch]:
    """Stack consecutive single items of one shape into batches of the model's batch size."""
    for shapes, alike in groupby(items, lambda item: {k: v.shape for k, v in item[1].items()}):
        rows = _rows_wanted(model, shapes)
        if rows == 1:
            yield from (Batch((name,), feeds) for name, feeds in alike)
            continue
        for info in model.inputs:
            check_size(f"input {info.name!r}", (rows, *shapes[info.name][1:]), info.dtype)
        while group := list(islice(alike, rows)):
            filled = group + group[-1:] * (rows - len(group))
            feeds = {key: np.concatenate([item[key] for _, item in filled]) for key in shapes}
            yield Batch(tuple(name for name, _ in group), feeds, rows)


def _rows_wanted(model: Model, shapes: Mapping[str, Shape]) -> int:
    """How many items of these shapes make a batch: 1, unless the model fixes another size."""
    if any(shape[:1] != (1,) for shape in shapes.values()):
        return 1
    sizes = {size for info in model.inputs for size in info.shape[:1] if isinstance(size, int)}
    return sizes.pop() if len(sizes) == 1 else 1


def _read_items(
    model: Model, files: Sequence[str], preprocessing: Preprocessing
) -> Iterator[tuple[str, dict[str, Array]]]:
    """A value for every input, run by run, with the name of the run's first file."""
    if not model.inputs:
        raise InputError(f"the model has no inputs; got {files[0]}")
    feeds: dict[str, Array] = {}
    names: list[str] = []
    sized: dict[str, str] = {}  # the photos that decide their inputs' sizes
    checked: set[tuple[Shape, ...]] = set()
    for argument in files:
        info, file = _split_argument(model, argument)
        waiting = [each for each in model.inputs if each.name not in feeds]
        if info is None and Path(file).suffix.lower() == ".npz":
            feeds |= read_npz(Path(file), waiting)
        elif (info := info or waiting[0]) in waiting:
            if reader := READERS.get(Path(file).suffix.lower()):
                feeds[info.name] = reader(Path(file), info)
            else:
                feeds[info.name] = read_photo(Path(file), info, preprocessing)
                sized |= {info.name: file} if open_sides(info) else {}
        else:
            raise InputError(f"input {info.name!r} is given twice, and {waiting[0].name!r} is not")
        names.append(file)
        if len(feeds) == len(model.inputs):
            if sized and (shapes := tuple(each.shape for each in feeds.values())) not in checked:
                check_photo_sizes(model, feeds, sized)
                checked.add(shapes)
            yield names[0], feeds
            feeds, names, sized = {}, [], {}
    if feeds:
        raise InputError(
            f"the model's inputs are {input_names(model)}, but the files from {names[0]} on feed"
            f" only {', '.join(map(repr, feeds))}; give NAME=FILE for each, or one .npz"
        )


def _split_argument(model: Model, argument: str) -> tuple[ValueInfo | None, str]:
    name, equals, file = argument.partition("=")
    names_an_input = any(info.name == name for info in model.inputs)
    if not equals or Path(argument).exists() or not (names_an_input or Path(file).exists()):
        return None, argument
    return input_named(model, name), file
