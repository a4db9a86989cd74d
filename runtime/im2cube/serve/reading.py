"""From a request's body to a model's feeds, in memory that is counted before it is used."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from starlette.requests import Request

from im2cube.common.arrays import Array, Values
from im2cube.common.wording import format_bytes
from im2cube.errors import InputError
from im2cube.inputs import Preprocessing
from im2cube.inputs.photos import open_photo, read_photo
from im2cube.model import ValueInfo
from im2cube.model.feeds import check_feeds
from im2cube.serve.access import BODIES_HELD, AccessRules, Rejection
from im2cube.serve.models import ServedModel
from im2cube.serve.protocol import encoded_file

# Is told how many bytes something in a request has come to, and what that is. It may refuse.
Hold: TypeAlias = Callable[[int, str], None]
WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_ALIGNMENT = 16  # which the content of a `bytes` has


class Budget:
    """The requests that are open, and the bytes that they hold."""

    def __init__(self, access: AccessRules) -> None:
        self.requests = self._bytes = 0
        self._access = access
        self._lock = threading.Lock()

    @contextmanager
    def request(self) -> Iterator[Hold]:
        """A place in the queue. A request counts as large as its largest form so far."""
        most, held = self._access.max_body, 0

        def hold(size: int, what: str) -> None:
            nonlocal held
            if size > most:
                raise Rejection(413, f"{what} is over the limit of {format_bytes(most)}")
            if size > held:
                self._add(0, size - held)
                held = size

        self._add(1, 0)
        try:
            yield hold
        finally:
            self._add(-1, -held)

    def _add(self, requests: int, size: int) -> None:
        with self._lock:
            requests, size = self.requests + requests, self._bytes + size
            if requests > self._access.max_queue or size > BODIES_HELD * self._access.max_body:
                raise Rejection(503, "the queue is full; try again shortly")
            self.requests, self._bytes = requests, size


def length_header(request: Request, name: str) -> int | None:
    if (text := request.headers.get(name)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InputError(f"the header {name} must be a number of bytes")
    return int(text)


async def read_body(request: Request, header_length: int, hold: Hold) -> memoryview:
    """The body, placed so that the tensors after its JSON header are aligned, and need no copy."""
    hold(length_header(request, "content-length") or 0, "the body")
    chunks, size = [bytes(padding := -header_length % _ALIGNMENT)], 0
    async for chunk in request.stream():
        hold(size := size + len(chunk), "the body")
        chunks.append(chunk)
    return memoryview(b"".join(chunks))[padding:]


def inflate(body: memoryview, encoding: str, most: int, hold: Hold) -> memoryview:
    """The body as it was before its Content-Encoding, of which no more than `most` is made."""
    if encoding == "identity":
        return body
    if encoding not in WINDOW_BITS:
        raise InputError(f"the Content-Encoding must be {' or '.join(WINDOW_BITS)}, or absent")
    stream = zlib.decompressobj(WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, most + 1)
    except zlib.error as error:
        raise InputError(f"the body is not in {encoding}: {error}") from None
    hold(len(plain), "the inflated body")
    if not stream.eof or stream.unused_data:
        raise InputError(f"the body is not one whole stream of {encoding}")
    return memoryview(plain)


def feeds_for(served: ServedModel, tensors: Values, hold: Hold) -> dict[str, Array]:
    """The model's feeds. BYTES are text for an input of strings, and photos for any other."""
    feeds = dict(tensors)
    for info in served.model.inputs:
        if (given := feeds.get(info.name)) is not None and given.dtype.hasobject:
            feeds[info.name] = (
                _text(info.name, given)
                if info.dtype.hasobject
                else _photos(info, given, served.preprocessing, hold)
            )
    feeds = check_feeds(served.model, feeds)
    hold(sum(value.nbytes for value in feeds.values()), "the input, in the model's type,")
    return feeds


def _text(name: str, elements: Array) -> Array:
    try:
        texts = [each if isinstance(each, str) else each.decode() for each in elements.flat]
    except UnicodeError as error:
        raise InputError(f"input {name!r} must be text in UTF-8: {error}") from None
    return np.array(texts, object).reshape(elements.shape)


def _photos(info: ValueInfo, elements: Array, preprocessing: Preprocessing, hold: Hold) -> Array:
    items: list[Array] = []
    pixels = 0
    for element in elements.flat:
        with open_photo(photo := encoded_file(element)) as image:
            pixels += image.width * image.height
        hold(3 * pixels, f"a decoded photo of {image.width}x{image.height}, with any before it,")
        items.append(read_photo(photo, info, preprocessing))
        hold(len(items) * items[-1].nbytes, "the tensor of the photos")
    if len({item.shape for item in items}) != 1:
        raise InputError(
            f"input {info.name!r} takes one photo or more, which must come to one size"
        )
    return np.concatenate(items)
