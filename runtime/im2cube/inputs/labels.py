"""The names of a classifier's classes."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from im2cube.common.files import bundled
from im2cube.errors import InputError
from im2cube.inputs.reading import read_lines

IMAGENET_CLASSES = 1000
# A spreadsheet may quote any cell, and pandas may write 7 as 7.0.
WORDNET_LINE = re.compile(r'"?(n\d{8})"?[\s:,;]+(.+)')
NUMBERED_LINE = re.compile(r'"?(\d{1,9})(?:\.0+)?"?[\s:,;]+(.+)')
NUMBER_LAST = re.compile(r"(.+?)[\s:,;]+(\d{1,9})")
INDEX = re.compile(r"(\d{1,9})(?:\.0+)?")
FIGURE = re.compile(r"[-+]?[\d.,]+%?")
WORDNET_ID = re.compile(r"n\d{8}")
# A header's names, in lower case and without spaces or signs. The first that it has is taken.
NAME_COLUMNS = ("displayname", "name", "classname", "labelname", "label", "class", "category")
INDEX_COLUMNS = ("index", "idx", "classindex", "classidx", "classid", "labelid", "id")
QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class Label:
    """The name of one class."""

    name: str
    aliases: tuple[str, ...] = ()  # a WordNet id, and all the names that go with it


def labels_for(classes: int, file: Path | None = None) -> list[Label] | None:
    """The file's labels, or ImageNet's if they fit. Of 1001 classes, 0 is the background."""
    if file is None and classes - IMAGENET_CLASSES not in (0, 1):
        return None
    labels = _read_labels(file or bundled("models") / "imagenet.txt", classes)
    if (len(labels), classes) == (IMAGENET_CLASSES, IMAGENET_CLASSES + 1):
        return [Label("background"), *labels]
    if len(labels) != classes:
        raise InputError(
            f"the model has {classes} classes, but {file} has {len(labels)} lines;"
            " expected one name a line"
        )
    return labels


def _read_labels(path: Path, classes: int) -> list[Label]:
    texts = [line.rstrip(",; \t\r\n") for line in read_lines(path, "a list of labels")]
    for delimiter in "\t;,":
        if names := _from_table(path, texts, delimiter):
            return [_label(name) for name in names]
    lines = [_unquoted(text.strip()) for text in texts]
    first = [(int(m[1]), m[2]) for line in lines if (m := NUMBERED_LINE.fullmatch(line))]
    last = [(int(m[2]), m[1]) for line in lines if (m := NUMBER_LAST.fullmatch(line))]
    if 2 * len({name for _, name in last}) <= len(last):  # "class 0" and "class 1" are names
        last = []
    for rows in map(sorted, (first, last)):
        # If every class has a numbered line, the other lines are headers or blank.
        complete = len(rows) in (classes, IMAGENET_CLASSES, sum(map(bool, lines)))
        if rows and complete and [index for index, _ in rows] == list(range(len(rows))):
            lines = [_unquoted(name) for _, name in rows]
            break
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines:
        raise InputError(f"{path}, line {lines.index('') + 1}: expected a label; got a blank line")
    return [_label(line) for line in lines]


def _from_table(path: Path, lines: list[str], delimiter: str) -> list[str] | None:
    """The names in class order, if the lines are rows of several cells."""
    rows = [_cells(line, delimiter) for line in lines if line and not line.startswith("#")]
    header: list[str] = []
    has_numbers = bool(rows) and any(map(INDEX.fullmatch, rows[-1]))
    for at, row in enumerate(rows):  # pass over any titles, and the header
        if any(map(INDEX.fullmatch, row)):
            rows = rows[at:] if has_numbers else rows
            break
        titles = [re.sub(r"[\W_]", "", cell).lower() for cell in row]
        if len(row) > 1 and not {*titles}.isdisjoint(NAME_COLUMNS + INDEX_COLUMNS):
            header, rows = titles, rows[at + 1 :]
            break
    if min(map(len, rows), default=0) < (1 if header else 2):
        return None
    columns = list(zip_longest(*rows, fillvalue=""))
    titled = dict(zip(header, columns, strict=False))
    ids = next((each for each in columns if all(map(WORDNET_ID.fullmatch, each))), None)
    candidates = [*(titled[name] for name in NAME_COLUMNS if name in titled), *columns]
    names = next((x for x in candidates if x != ids and not all(map(FIGURE.fullmatch, x))), ids)
    order = _order(path, [titled[name] for name in INDEX_COLUMNS if name in titled][:1] or columns)
    if names is None:  # the classes are numbers, such as digits
        names = titled.get("name", columns[-1])
    if "" in names:
        raise InputError(f"{path}: row {names.index('') + 1} of the table has no name")
    named = [f"{i} {n}" for i, n in zip(ids, names, strict=True)] if ids else names
    return [named[row] for row in order]


def _cells(line: str, delimiter: str) -> list[str]:
    """A row's cells. A comma and a space within text belong to it, as in "tench, Tinca tinca"."""
    cells: list[str] = []
    for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)):
        is_text = cells and not any(FIGURE.fullmatch(each.strip()) for each in (cell, cells[-1]))
        if is_text and delimiter == "," and cell.startswith(" "):
            cells[-1] += f",{cell}"
        else:
            cells.append(cell)
    return [_unquoted(cell.strip()) for cell in cells]


def _order(path: Path, columns: Sequence[Sequence[str]]) -> list[int]:
    """The rows in class order: by a column that counts them from 0 or 1, or else as they stand."""
    rows = list(range(len(columns[0])))
    numbered = [
        [int(float(cell)) for cell in column]
        for column in columns
        if all(map(INDEX.fullmatch, column))
    ]
    # A column that is in order says nothing more. One with large numbers holds no indices.
    shuffled = [x for x in numbered if max(x) <= len(rows) and (x != sorted({*x}))]
    counting = [x for x in shuffled if sorted(x) == [min(x) + row for row in rows]]
    is_in_order = rows in numbered
    if len(counting) == 1 and not is_in_order:
        return sorted(rows, key=counting[0].__getitem__)
    if counting or (shuffled and not is_in_order):
        raise InputError(
            f"{path} leaves the order of the classes in doubt; give each its own index, in one"
            " column under the header `index`"
        )
    return rows


def _label(line: str) -> Label:
    if not (match := WORDNET_LINE.fullmatch(line)):
        return Label(line)
    text = _unquoted(match[2])
    names = [name.strip() for name in text.split(",")]
    return Label(names[0], (match[1], text, *names[1:]))


def _unquoted(text: str) -> str:
    return match[1].replace('""', '"') if (match := QUOTED.fullmatch(text)) else text
