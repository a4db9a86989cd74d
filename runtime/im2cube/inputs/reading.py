"""Error handling and text decoding for users' files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from im2cube.errors import InputError


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever the system or a decoder raises into an error that names the file."""
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise ValueError("the file is empty")
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist; expected {kind}") from error
    except Exception as error:  # on a damaged file, a decoder may raise any type
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot read {path} as {kind}: {cause}") from error


def read_lines(path: Path, kind: str) -> Iterator[str]:
    """The lines of a UTF-8 file."""
    with reading(path, f"{kind} in UTF-8"), path.open(encoding="utf-8-sig") as file:
        for line in file:
            if "\0" in line:
                raise ValueError("it holds NUL bytes")
            yield line
