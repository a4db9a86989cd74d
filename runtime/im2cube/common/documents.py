"""The one reader of the JSON documents that users store, each of which has a format version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from im2cube.common.wording import format_bytes
from im2cube.errors import Error, InputError

MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class DocumentFormat:
    """A kind of JSON document. Every version from 1 to the current one is read.

    `read` and `parse` are context managers. Inside them, take the document apart as if it were
    sound: a missing key or a wrong value becomes an error that names the document and the cause.
    """

    kind: str  # as it follows "is not", such as "a calibration profile"
    version: int  # the current one, which is written
    error: type[Error] = InputError
    needs_version: bool = True  # otherwise a document without one is of version 1

    @contextmanager
    def read(self, path: Path) -> Iterator[dict[str, Any]]:
        """The document in a file."""
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise self.error(f"cannot read {path}: {error.strerror}") from error
        if len(text) > MAX_BYTES:
            raise self.error(f"{path} is not {self.kind}: it is over {format_bytes(MAX_BYTES)}")
        with self.parse(text, str(path)) as document:
            yield document

    @contextmanager
    def parse(self, text: str | bytes, name: str) -> Iterator[dict[str, Any]]:
        """The document in some text, which messages call `name`."""
        with self._explained(name):
            document = json.loads(text)
            if not isinstance(document, dict):
                raise ValueError("expected a JSON object")
            if not self.needs_version:
                document.setdefault("format_version", 1)
            if type(version := document["format_version"]) is not int or version < 1:
                raise ValueError("its format_version must be a whole number from 1")
        if version > self.version:
            raise self.error(
                f"{name} has format version {version}, and this im2cube reads up to"
                f" {self.version}; upgrade im2cube"
            )
        with self._explained(name):
            yield document

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        refusal = f"{name} is not {self.kind}"
        try:
            yield
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.error(f"{refusal}: it is not JSON ({error})") from error
        except KeyError as error:
            raise self.error(f"{refusal}: it lacks {error}") from error
        except (
            ValueError,
            TypeError,
            IndexError,
            AttributeError,
            OverflowError,
            InputError,
        ) as error:
            raise self.error(f"{refusal}: {error}") from error
