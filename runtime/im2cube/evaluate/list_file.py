"""A list of images and their classes, as people and spreadsheets save one."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from im2cube.errors import InputError
from im2cube.inputs.reading import read_lines

ENDING = r"\.[A-Za-z]\w{1,3}"
# Both the file's name and the class's may hold spaces, so split at the file's ending.
LIST_LINE = re.compile(rf"""(?P<file>.+{ENDING})["']?\s*[\s,;]\s*(?P<label>.+)""")
# pandas and R number the rows, in a first column that has no name.
NAMELESS_COLUMN = re.compile(r'("")?[,;]')
ROW_NUMBER = re.compile(r'^"?\d+"?[,;]')
PADDING = "\"',; \t"
# A header's names, in lower case and without spaces or signs. The first that it has is taken.
FILE_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile"),
    *("image", "imagename", "img", "photo"),
)
CLASS_COLUMNS = (
    *("label", "class", "labelid", "classid", "classindex", "classidx", "target"),
    *("labels", "wnid", "synset", "classname", "labelname", "category"),
)


@dataclass(frozen=True)
class ListColumns:
    """The columns of a list file: how many there are, and which hold the image and its class."""

    delimiter: str
    width: int
    file: int
    label: int


def read_list(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each image's path and class, and the place of its line, for messages."""
    lines = read_lines(path, "a list of images")
    in_header, numbered = True, False
    for number, line in enumerate(lines, 1):
        text = (ROW_NUMBER.sub("", line.strip()) if numbered else line.strip()).strip(PADDING)
        if not text or text.startswith("#"):
            continue
        if in_header and not re.search(ENDING, text):
            if header := _header(line):
                yield from _rows(path, lines, number, header)
            numbered = bool(NAMELESS_COLUMN.match(line.strip()))
            continue
        in_header = False
        if not (match := LIST_LINE.fullmatch(text)):
            raise InputError(
                f"{path}, line {number}: expected an image and then its class, or a header that"
                f" names the columns `file` and `class`; got {line.strip()[:99]!r}"
            )
        yield match["file"], match["label"].strip(PADDING), f"{path}, line {number}"


def _header(line: str) -> ListColumns | None:
    """The columns that a header line names, or None if the lines need no CSV reader.

    They need none if they hold just a file and then a class, and may then leave commas unquoted.
    """
    for delimiter in ",;\t ":
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in line.split(delimiter)]
        if delimiter == " ":
            names = list(filter(None, names))
        file, label = _find(FILE_COLUMNS, names), _find(CLASS_COLUMNS, names)
        if file is not None and label is not None:
            is_plain = (file, label) == (0, 1) and not any(names[2:])
            return None if is_plain else ListColumns(delimiter, len(names), file, label)
    return None


def _find(wanted: Sequence[str], names: list[str]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _rows(
    path: Path, lines: Iterator[str], before: int, header: ListColumns
) -> Iterator[tuple[str, str, str]]:
    if header.delimiter == " ":
        lines = map(str.strip, lines)
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            where = f"{path}, line {before + rows.line_num}"
            cells = [cell.strip() for cell in row] + [""] * header.width
            if not any(cells) or cells[0].startswith("#"):
                continue
            if any(cells[header.width :]) or not (cells[header.file] and cells[header.label]):
                raise InputError(
                    f"{where}: expected the header's {header.width} columns, with an image and a"
                    f" class; got {header.delimiter.join(row)[:99]!r}"
                )
            yield cells[header.file], cells[header.label], where
    except csv.Error as error:
        raise InputError(f"{path}, line {before + rows.line_num}: {error}") from error
