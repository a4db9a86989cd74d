"""Models of one operator, from the short text of `bench --conv` and `bench --op`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper

from im2cube.common.arrays import FLOAT32, PRECISIONS, DType
from im2cube.errors import InputError
from im2cube.ops import models

CONV_EXAMPLE = "n=1,c=32,h=112,w=112,o=64,k=3,stride=1,pad=1,dilation=1,groups=1"
OP_EXAMPLES = {
    "im2col": "im2col,shape=1x32x56x56,k=3,stride=1,pad=1,dilation=1,dtype=float16",
    "roll": "roll,shape=8x64x56x56,shifts=3x-3,dims=2x3,dtype=float16",
    "edge": "edge,shape=2517x1023,dtype=float32",
}
_TYPES: Mapping[str, DType] = {
    **{name: np.dtype(name) for name in ("bool", "int8", "uint8", "int32", "uint32", "int64")},
    **{dtype.name: dtype for dtype in PRECISIONS.values()},
    **PRECISIONS,
}


class _Spec:
    """The KEY=VALUE pairs that describe an operator. The example says which keys there are."""

    def __init__(self, pairs: str, example: str) -> None:
        self._example = example
        self._values: dict[str, str] = {}
        keys = [pair.partition("=")[0] for pair in example.split(",") if "=" in pair]
        for pair in filter(None, pairs.replace(" ", "").split(",")):
            key, equals, value = pair.lower().partition("=")
            if not equals or key not in keys or key in self._values:
                raise self._error(f"expected each of {', '.join(keys)} at most once; got {pair!r}")
            self._values[key] = value

    def numbers(self, key: str, default: Any = None) -> Any:
        """A key's value: one number, or a tuple if it is like 3x3."""
        if key not in self._values:
            if default is None:
                raise self._error(f"{key} is missing")
            return default
        text = self._values[key]
        if key == "pad" and text in ("same", "valid"):
            return text
        try:
            numbers = tuple(int(number) for number in text.replace("×", "x").split("x"))
        except ValueError:
            raise self._error(f"{key} must be whole numbers; got {text!r}") from None
        return numbers if len(numbers) > 1 else numbers[0]

    def sizes(self, key: str, most: int, default: int | None = None) -> tuple[int, ...]:
        sizes = tuple(np.ravel(self.numbers(key, default)).tolist())
        if len(sizes) > most or min(sizes) < 1:
            wanted = "a size" if most == 1 else f"up to {most} sizes"
            raise self._error(f"{key} must be {wanted} from 1; got {self._values[key]!r}")
        return sizes

    def size(self, key: str, default: int | None = None) -> int:
        return self.sizes(key, 1, default)[0]

    def dtype(self) -> DType:
        """The type that `dtype=` names, or else the example's."""
        name = self._values.get("dtype", self._example.rpartition("=")[2])
        if name not in _TYPES:
            raise self._error(f"dtype must be one of {', '.join(_TYPES)}; got {name!r}")
        return _TYPES[name]

    def window(self) -> dict[str, Any]:
        steps = {key: self.numbers(key, 1) for key in ("stride", "dilation")}
        return {**steps, "padding": self.numbers("pad", 0)}

    def _error(self, cause: str) -> InputError:
        return InputError(cause, f"For example: {self._example}")


def conv_model(text: str) -> ModelProto:
    """A conv with seeded weights and a bias."""
    spec = _Spec(text, CONV_EXAMPLE)
    channels, height, groups = spec.size("c"), spec.size("h"), spec.size("groups", 1)
    shape = (spec.size("n", 1), channels, height, spec.size("w", height))
    kernel = spec.sizes("k", 2, 1)
    weight = (spec.size("o", channels), max(channels // groups, 1), kernel[0], kernel[-1])
    model = models.conv_model(shape, FLOAT32, weight, weight[:1], groups=groups, **spec.window())
    generator = np.random.default_rng(0)
    for name, sizes in (("w", weight), ("bias", weight[:1])):
        values = generator.standard_normal(sizes, np.float32) / math.sqrt(math.prod(weight[1:]))
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    del model.graph.input[1:]
    return model


def op_model(text: str) -> ModelProto:
    """The model of one Im2col, Roll or Edge that `--op` describes."""
    name, _, pairs = text.partition(",")
    if (name := name.strip().lower()) not in OP_EXAMPLES:
        examples = (f"  {example}" for example in OP_EXAMPLES.values())
        raise InputError(
            f"expected an operator and its shape; got {text!r}. For example:", *examples
        )
    spec = _Spec(pairs, OP_EXAMPLES[name])
    shape, dtype = spec.sizes("shape", 8), spec.dtype()
    makers: Mapping[str, Callable[[], ModelProto]] = {
        "im2col": lambda: models.im2col_model(shape, dtype, spec.numbers("k"), **spec.window()),
        "roll": lambda: models.roll_model(
            shape, dtype, spec.numbers("shifts"), spec.numbers("dims", ())
        ),
        "edge": lambda: models.edge_model(shape, dtype),
    }
    return makers[name]()
