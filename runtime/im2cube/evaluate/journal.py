"""The results file, written image by image so that a killed run can resume."""

import fcntl
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from im2cube.common.documents import MAX_BYTES, DocumentFormat
from im2cube.errors import InputError
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.identity import RunIdentity
from im2cube.evaluate.scoring import TOP, Record

_FORMAT = DocumentFormat("a results file of im2cube eval", 2)


class Journal:
    """JSON Lines: a header that identifies the run, then a record for each image, in order."""

    def __init__(self, path: Path, file: BinaryIO, run: RunIdentity) -> None:
        self._path = path
        self._file = file
        self._run = run

    def resume(self, examples: Iterable[Example], devices: int, classes: int) -> Iterator[Record]:
        """Yield the records so far, and truncate the file at the first that is cut off or wrong."""
        file = self._file
        file.seek(0)
        header = file.readline(MAX_BYTES)
        own = _line({"format_version": _FORMAT.version, **self._run.header})
        if header != own and own.startswith(header):  # it is empty, or was cut off
            file.truncate(0)
            self._write(own)
            return
        self._check_header(header)
        end = file.tell()
        for line, example in zip(file, examples, strict=False):
            if (record := _record(line, example)) is None or not _is_whole(
                record, devices, classes
            ):
                break
            end += len(line)
            yield record
        file.truncate(end)

    def _check_header(self, line: bytes) -> None:
        """Refuse a file that is not of this run."""
        advice = "remove it or name another file"
        try:
            with _FORMAT.parse(line, str(self._path)) as header:
                is_own = self._run.matches(header) and line.endswith(b"\n")
        except InputError as error:
            raise InputError(f"{error}; {advice}") from error
        if not is_own:
            raise InputError(
                f"{self._path} holds the results of another model, other options or other images;"
                f" {advice}"
            )

    def append(self, record: Record) -> None:
        self._write(_line(asdict(record)))

    def _write(self, line: bytes) -> None:
        with _writing(self._path):
            self._file.write(line)
            self._file.flush()


@contextmanager
def open_journal(path: Path, run: RunIdentity) -> Iterator[Journal]:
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
    """The record on a line, or None unless it is a whole record of this example."""
    try:
        record = Record(**json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return None
    own = Record(example.index, example.file, example.label, record.top, record.error)
    return own if own == record and line.endswith(b"\n") else None


def _is_whole(record: Record, devices: int, classes: int) -> bool:
    """Whether a record holds an error, or else a ranking for each device."""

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
