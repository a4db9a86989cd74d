"""The names of a classifier's classes."""

import re
from dataclasses import dataclass
from pathlib import Path

from im2cube.common.files import bundled
from im2cube.errors import InputError
from im2cube.inputs.reading import read_lines

IMAGENET_CLASSES = 1000
# A spreadsheet may quote any cell, and pandas may write 7 as 7.0.
WORDNET_LINE = re.compile(r'"?(n\d{8})"?[\s:,;]+(.+)')
NUMBERED_LINE = re.compile(r'"?(\d{1,9})(?:\.0+)?"?[\s:,;]+(.+)')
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
    stripped = map(str.strip, read_lines(path, "a list of labels"))
    lines = [_unquoted(line.rstrip(",; \t")) for line in stripped]
    rows = sorted((int(m[1]), m[2]) for line in lines if (m := NUMBERED_LINE.fullmatch(line)))
    # If every class has a numbered line, the other lines are headers or blank.
    complete = len(rows) in (classes, IMAGENET_CLASSES, sum(map(bool, lines)))
    if complete and [index for index, _ in rows] == list(range(len(rows))):
        lines = [_unquoted(name) for _, name in rows]
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines:
        raise InputError(f"{path}, line {lines.index('') + 1}: expected a label; got a blank line")
    return [_label(line) for line in lines]


def _label(line: str) -> Label:
    if not (match := WORDNET_LINE.fullmatch(line)):
        return Label(line)
    text = _unquoted(match[2])
    names = [name.strip() for name in text.split(",")]
    return Label(names[0], (match[1], text, *names[1:]))


def _unquoted(text: str) -> str:
    return match[1].replace('""', '"') if (match := QUOTED.fullmatch(text)) else text
