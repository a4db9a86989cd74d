"""The Open Inference Protocol's messages over HTTP, with its extension for binary tensors.

A body is a JSON header, and then the bytes of each tensor whose `binary_data_size` it gives.
"""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from im2cube.common.arrays import BFLOAT16, Array, DType, Values
from im2cube.common.wording import abridge
from im2cube.errors import InputError, ModelError
from im2cube.model import ValueInfo
from im2cube.model.limits import check_size

HEADER_LENGTH = "inference-header-content-length"
MAX_BYTES_ELEMENTS = 1 << 16  # each becomes a Python object
DATATYPES: Mapping[str, DType] = {
    "BOOL": np.dtype(bool),
    **{
        f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}")
        for kind in ("UINT", "INT")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": BFLOAT16,
    "BYTES": np.dtype(object),
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_JSON_TYPES: Mapping[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "O": {str}}
_LENGTH_BYTES = 4  # before each element of a binary BYTES tensor


class _InputParameters(BaseModel, strict=True):
    binary_data_size: NonNegativeInt | None = None


class _Input(BaseModel, strict=True):
    name: str
    shape: Annotated[list[NonNegativeInt], Field(max_length=32)]
    datatype: str
    parameters: _InputParameters = _InputParameters()
    data: list[Any] | None = None


# Other parameters, such as `classification`, ask for another answer than the tensor itself.
class _OutputParameters(BaseModel, strict=True, extra="forbid"):
    binary_data: bool | None = None


class _Output(BaseModel, strict=True):
    name: str
    parameters: _OutputParameters = _OutputParameters()


class _Parameters(BaseModel, strict=True):
    binary_data_output: bool = False


class InferenceRequest(BaseModel, strict=True):
    """The JSON header of a request."""

    id: str | None = None
    parameters: _Parameters = _Parameters()
    # Without `fail_fast`, a long list of mistakes would each get a report.
    inputs: Annotated[list[_Input], Field(fail_fast=True)]
    outputs: Annotated[list[_Output], Field(fail_fast=True)] = Field(default_factory=list)

    def wanted(self, offered: Sequence[str]) -> dict[str, bool]:
        """The outputs to answer with, and whether each is to be binary."""
        default = self.parameters.binary_data_output
        asked = {each.name: each.parameters.binary_data for each in self.outputs}
        if unknown := [name for name in asked if name not in offered]:
            listed = abridge([repr(name) for name in offered])
            raise InputError(f"the model has no output {unknown[0]!r}; its outputs are {listed}")
        return {
            name: default if (own := asked.get(name)) is None else own for name in asked or offered
        }


def describe(value: ValueInfo) -> dict[str, Any]:
    """An input's or output's entry in a model's metadata."""
    if value.dtype not in _NAMES or not value.type.startswith("tensor"):
        raise ModelError(f"the protocol has no type for {value.name!r}, a {value.type}")
    shape = [size if isinstance(size, int) else -1 for size in value.shape]
    return {"name": value.name, "datatype": _NAMES[value.dtype], "shape": shape}


def decode_request(
    body: memoryview, header_length: int
) -> tuple[InferenceRequest, dict[str, Array]]:
    """A request's header, and its tensors. BYTES hold `bytes`, or `str` if they came as JSON."""
    try:
        request = InferenceRequest.model_validate_json(bytes(body[:header_length]))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the request"
        raise InputError(f"{place}: {first['msg']}") from None
    rest, tensors = body[header_length:], {}
    for each in request.inputs:
        size = each.parameters.binary_data_size
        try:
            if each.name in tensors:
                raise ValueError("it is given twice")
            if size is not None and size > len(rest):
                raise ValueError(f"its binary_data_size is {size}, but {len(rest)} bytes are left")
            tensors[each.name] = _tensor(each, None if size is None else rest[:size])
        except (ValueError, OverflowError) as error:
            raise InputError(f"input {each.name!r}: {error}") from None
        each.data, rest = None, rest[size or 0 :]
    if rest:
        raise InputError(f"the body ends with {len(rest)} bytes that belong to no input")
    return request, tensors


def encoded_file(element: bytes | str) -> bytes:
    """The file in an element of a BYTES tensor. JSON holds it in base64."""
    try:
        return element if isinstance(element, bytes) else base64.b64decode(element, validate=True)
    except ValueError as error:
        raise InputError(f"a photo in JSON must be in base64: {error}") from None


def encode_response(
    fields: Mapping[str, str], results: Values, wanted: Mapping[str, bool]
) -> tuple[bytes, dict[str, str]]:
    """The body that gives these results after these fields, and its HTTP headers."""
    outputs, binaries = [], []
    for name, is_binary in wanted.items():
        value = results[name]
        datatype = _NAMES.get(value.dtype, "BYTES")
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": value.shape}
        if is_binary:
            binaries.append(_join_elements(value) if datatype == "BYTES" else value.tobytes())
            output["parameters"] = {"binary_data_size": len(binaries[-1])}
        else:
            output["data"] = value.ravel().tolist()
        outputs.append(output)
    header = json.dumps({**fields, "outputs": outputs}).encode()
    if not binaries:
        return header, {"content-type": "application/json"}
    headers = {"content-type": "application/octet-stream", HEADER_LENGTH: str(len(header))}
    return b"".join([header, *binaries]), headers


def _tensor(given: _Input, binary: memoryview | None) -> Array:
    if (dtype := DATATYPES.get(given.datatype)) is None:
        raise ValueError(f"its datatype must be one of {', '.join(DATATYPES)}")
    check_size(f"input {given.name!r}", given.shape, dtype)
    count = math.prod(given.shape)
    if dtype.hasobject and count > MAX_BYTES_ELEMENTS:
        raise ValueError(f"a BYTES tensor may have {MAX_BYTES_ELEMENTS:,} elements at most")
    if binary is None:
        values = _from_json(given.data, dtype)
    elif dtype.hasobject:
        values = np.array(_split_elements(binary, count), object)
    elif len(binary) == count * dtype.itemsize:
        values = np.frombuffer(binary, dtype)
    else:
        raise ValueError(f"{given.shape} takes {count * dtype.itemsize} bytes; got {len(binary)}")
    if values.size != count:
        raise ValueError(f"{given.shape} takes {count} values; got {values.size}")
    return values.reshape(given.shape)


def _from_json(data: list[Any] | None, dtype: DType) -> Array:
    if data is None:
        raise ValueError("it has neither data nor a binary_data_size")
    values = np.array(data, object).ravel()
    if wrong := set(map(type, values)) - _JSON_TYPES.get(dtype.kind, {int, float}):
        raise ValueError(f"its data must be {_NAMES[dtype]} values; got a {wrong.pop().__name__}")
    if dtype.kind in "iu" and values.size:
        limits = np.iinfo(dtype)
        if values.min() < limits.min or values.max() > limits.max:
            raise ValueError(f"its data must be from {limits.min} to {limits.max}")
    return values.astype(dtype)


def _split_elements(binary: memoryview, count: int) -> list[bytes]:
    elements: list[bytes] = []
    end = 0
    while end < len(binary) and len(elements) < count:
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(binary[end:start], "little")
        elements.append(bytes(binary[start:end]))
    if end != len(binary):
        raise ValueError("the lengths of its elements do not add up to its binary_data_size")
    return elements


def _join_elements(value: Array) -> bytes:
    elements = (str(each).encode() for each in value.flat)
    return b"".join(len(each).to_bytes(_LENGTH_BYTES, "little") + each for each in elements)
