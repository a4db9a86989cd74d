"""The package's own dataclasses as JSON, with their arrays and bytes in one block beside it.

No class is listed here: whatever a plan holds is stored field by field. The result is therefore
tied to the code that wrote it, and only that code reads it back.
"""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from operator import attrgetter
from types import FunctionType
from typing import Any

import numpy as np
from google.protobuf.message import Message  # type: ignore[import-untyped, unused-ignore]

from im2cube.common.arrays import Array
from im2cube.model import Model

_ALIGNMENT = 64
_PACKAGES = ("im2cube", "onnx")  # whose classes may be named
_COLLECTIONS = {kind.__name__: kind for kind in (list, set, frozenset)}
_RANGES = {kind.__name__: kind for kind in (range, slice)}


class Encoder:
    """Equal arrays are stored once, and the model's own nodes and weights not at all."""

    def __init__(self, model: Model) -> None:
        self.block = bytearray()
        self._model = model
        weights = (item for item in model.initializers.items() if not item[1].dtype.hasobject)
        self._places: dict[bytes, Any] = {_digest(a.tobytes()): name for name, a in weights}
        # Such as a sentinel, which is compared by identity and so cannot be copied.
        self._globals = {
            id(value): f"{module_name}:{name}"
            for module_name, module in sorted(sys.modules.items())
            if module_name.startswith("im2cube.")
            for name, value in vars(module).items()
            if is_dataclass(type(value))
        }
        self._seen: dict[int, tuple[int, object]] = {}

    def encode(self, value: object) -> Any:
        """A document that can be decoded without any other."""
        self._seen = {id(node): (index, node) for index, node in enumerate(self._model.nodes)}
        return self._encode(value)

    def _encode(self, value: Any) -> Any:
        """A tuple becomes a JSON array, and anything but a plain scalar `{kind: content}`."""
        kind, encode = type(value), self._encode
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is tuple:
            return list(map(encode, value))
        if kind in _COLLECTIONS.values():
            return {kind.__name__: list(map(encode, value))}
        if kind in _RANGES.values():
            return {kind.__name__: list(map(encode, (value.start, value.stop, value.step)))}
        if is_dataclass(kind):
            return self._object(value)
        match value:
            case Enum():
                return {"global": f"{_name_of(kind)}.{value.name}"}
            case type() | FunctionType():
                return {"global": _name_of(value)}
            case np.dtype():
                return {"dtype": value.name if value.kind in "fV" else value.str}
            case np.ndarray():
                return {"array": self._array(value)}
            case np.generic():
                return {"scalar": self._array(np.asarray(value))}
            case bytes():
                return {"bytes": self._place(value)}
            case Mapping():
                return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
            case tuple():
                return {"named": [_name_of(kind), *map(encode, value)]}
            case Message():
                return {"proto": [_name_of(kind), self._place(value.SerializeToString())]}
        raise TypeError(f"a plan must be plain data, and a {kind.__name__} is not")

    def _object(self, value: Any) -> Any:
        if id(value) in self._globals:
            return {"global": self._globals[id(value)]}
        if id(value) in self._seen:
            return {"again": self._seen[id(value)][0]}
        content = {each.name: self._encode(getattr(value, each.name)) for each in fields(value)}
        self._seen[id(value)] = len(self._seen), value  # held, so that its id is not reused
        return {"object": [_name_of(type(value)), content]}

    def _array(self, array: Array) -> list[Any]:
        strings = array.dtype.hasobject
        content = self._encode(tuple(array.flat)) if strings else self._place(array.tobytes())
        return [self._encode(array.dtype), array.shape, content]

    def _place(self, data: bytes) -> Any:
        """The name of the initializer that holds these bytes, or their span of the block."""
        if (digest := _digest(data)) not in self._places:
            self.block += bytes(-len(self.block) % _ALIGNMENT)
            self._places[digest] = [len(self.block), len(self.block) + len(data)]
            self.block += data
        return self._places[digest]


class Decoder:
    """Arrays are read-only views of the block, or of the model's weights."""

    def __init__(self, model: Model, block: bytes) -> None:
        self._model, self._block = model, np.frombuffer(block, np.uint8)
        self._seen: list[object] = []

    def decode(self, document: Any) -> Any:
        self._seen = list(self._model.nodes)
        return self._decode(document)

    def _decode(self, document: Any) -> Any:
        decode = self._decode
        if type(document) is list:
            return tuple(map(decode, document))
        if type(document) is not dict:
            return document
        ((kind, content),) = document.items()
        match kind:
            case "object":
                return self._object(*content)
            case "again":
                return self._seen[content]
            case "global":
                return _named(content)
            case "dtype":
                return np.dtype(content)
            case "array":
                return self._array(*content)
            case "scalar":
                return self._array(*content)[()]
            case "bytes":
                return self._bytes(content).tobytes()
            case "dict":
                return {decode(key): decode(item) for key, item in content}
            case "named":
                return _named(content[0])._make(map(decode, content[1:]))
            case "proto":
                return _named(content[0]).FromString(self._bytes(content[1]).tobytes())
        if kind in _RANGES:
            return _RANGES[kind](*map(decode, content))
        return _COLLECTIONS[kind](map(decode, content))

    def _object(self, name: str, content: Mapping[str, Any]) -> object:
        value = object.__new__(_named(name))  # its fields were checked when it was first made
        for field, item in content.items():
            object.__setattr__(value, field, self._decode(item))
        self._seen.append(value)
        return value

    def _array(self, encoded_type: Any, shape: list[int], content: Any) -> Array:
        dtype = self._decode(encoded_type)
        flat = np.array(content, dtype) if dtype.hasobject else self._bytes(content).view(dtype)
        return flat.reshape(shape)

    def _bytes(self, place: str | list[int]) -> Array:
        if isinstance(place, str):
            return self._model.initializers[place].reshape(-1).view(np.uint8)
        return self._block[place[0] : place[1]]


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _name_of(named: Any) -> str:
    name = f"{named.__module__}:{named.__qualname__}"
    if "<" in name or name.partition(".")[0] not in _PACKAGES:
        raise TypeError(f"a plan must be plain data, and {name} is not")
    return name


@cache
def _named(name: str) -> Any:
    module, _, path = name.partition(":")
    if module.partition(".")[0] not in _PACKAGES:
        raise ValueError(f"{name} is no part of a plan")
    return attrgetter(path)(import_module(module))
