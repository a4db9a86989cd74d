"""The results file, written image by image so that a killed run can resume."""

import fcntl
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from im2cube.errors import InputError
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.scoring import TOP, Record

FORMAT_VERSION = 1
LONGEST_HEADER = 4096


class Journal:
    """JSON Lines: a header that identifies the run, then a record for each image, in order."""

    def __init__(self, path: Path, file: BinaryIO, run: str) -> None:
        self._path = path
        self._file = file
        self._header = _line({"format_version": FORMAT_VERSION, "run": run})

    def resume(self, examples: Iterable[Example], devices: int, classes: int) -> Iterator[Record]:
        """Yield the records so far, and truncate the file at the first that is cut off or wrong."""
        file = self._file
        file.seek(0)
        header = file.readline(LONGEST_HEADER)
        if not self._header.startswith(header):
            raise InputError(f"{self._path} {_foreign(header)}; remove it or name another file")
        if header != self._header:
            file.truncate(0)
            self._write(self._header)
            return
        end = file.tell()
        for line, example in zip(file, examples, strict=False):
            if (record := _record(line, example)) is None or not _is_whole(
                record, devices, classes
            ):
                break
            end += len(line)
            yield record
        file.truncate(end)

    def append(self, record: Record) -> None:
        self._write(_line(asdict(record)))

    def _write(self, line: bytes) -> None:
        with _writing(self._path):
            self._file.write(line)
            self._file.flush()


@contextmanager
def open_journal(path: Path, run: str) -> Iterator[Journal]:
    with _writing(path):
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write results to {path}: it is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    try:
        with _writing(path):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield Journal(path, file, run)
    finally:
        with _writing(path):
            file.close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BlockingIOError as error:
        raise InputError(f"another eval is writing {path}; give this one --results FILE") from error
    except OSError as error:
        raise InputError(f"cannot write results to {path}: {error.strerror or error}") from error


def _line(fields: dict[str, Any]) -> bytes:
    return f"{json.dumps(fields)}\n".encode()


def _record(line: bytes, example: Example) -> Record | None:
    """None unless the line is a whole record of this example."""
    try:
        record = Record(**json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return None
    own = Record(example.index, example.file, example.label, record.top, record.error)
    return own if own == record and line.endswith(b"\n") else None


def _is_whole(record: Record, devices: int, classes: int) -> bool:
    def is_ranking(top: object) -> bool:
        return (
            isinstance(top, list)
            and all(type(each) is int and 0 <= each < classes for each in top)
            and len({*top}) == len(top) <= TOP
        )

    if record.error is not None:
        return isinstance(record.error, str) and record.error != "" and record.top == []
    is_list = isinstance(record.top, list)
    return is_list and len(record.top) == devices and all(map(is_ranking, record.top))


def _foreign(header: bytes) -> str:
    """Why a file with this header cannot be resumed."""
    try:
        fields = json.loads(header)
        if (version := fields["format_version"]) > FORMAT_VERSION:
            return f"is from a newer im2cube (format {version}, not {FORMAT_VERSION})"
        if "run" in fields:
            return "holds the results of another model, other options or other images"
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    return "is not a results file of im2cube eval"
