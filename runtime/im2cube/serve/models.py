"""A model as it is served: the sizes that it takes, the batches that it runs, and its photos."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from im2cube import zoo
from im2cube.common.arrays import Shape
from im2cube.common.options import Options
from im2cube.errors import InputError
from im2cube.inputs import Preprocessing
from im2cube.inputs.shapes import default_shape
from im2cube.model import Model
from im2cube.opening import compiled_shapes, preferred_batch, why_not_any_batch, with_open_batch

CARD_BATCH = 32  # the largest by default
HOST_BATCH = 8  # a CPU gains little beyond this


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A model with all that a server settles about it before it opens a device."""

    name: str
    model: Model
    options: Options
    batches: Sequence[int]  # the sizes that requests are gathered into; none if they must not be
    examples: Sequence[Mapping[str, Shape]]  # the inputs' shapes for each plan to warm
    preprocessing: Preprocessing

    @classmethod
    def of(
        cls,
        name: str,
        model: Model,
        options: Options,
        preprocessing: Preprocessing,
        largest_batch: int | None,
    ) -> "ServedModel":
        examples = _examples(name, model)
        batches: Sequence[int] = ()
        if why_not := _why_not_gathered(model, examples):
            warnings.warn(f"{name} runs each request alone: {why_not}", stacklevel=2)
        else:
            model = with_open_batch(model)
            batches = _batches(model, options.device, largest_batch)
            resized = (
                tuple((key, (batch, *shape[1:])) for key, shape in shapes.items())
                for shapes in examples
                for batch in batches
            )
            examples = list(map(dict, dict.fromkeys(resized)))
        return cls(name, model, options, batches, examples, preprocessing)


def name_of(source: str) -> str:
    """The name under which clients find the model that an argument names."""
    return source if source in zoo.names() else Path(source).absolute().stem


def _examples(name: str, model: Model) -> Sequence[Mapping[str, Shape]]:
    try:
        if model.static_inputs:
            raise InputError(f"each value of input {model.static_inputs[0]!r} needs its own plan")
        usual = {each.name: default_shape(each) for each in model.inputs}
        compiled = compiled_shapes(model)
        is_compiled = any(all(each[n][1:] == usual[n][1:] for n in usual) for each in compiled)
        return compiled if is_compiled else [usual]
    except InputError as error:
        warnings.warn(f"{name} is not warmed: {error}", stacklevel=3)
        return []


def _why_not_gathered(model: Model, examples: Sequence[Mapping[str, Shape]]) -> str | None:
    """Why no batches are tried. Each shape that comes still needs a proof of its own."""
    if model.static_inputs:
        return f"input {model.static_inputs[0]!r} is a weight or a setting"
    if not examples and any(each.shape and isinstance(each.shape[0], int) for each in model.inputs):
        return "its batch size is fixed"
    return why_not_any_batch(model, examples[:1])


def _batches(model: Model, device: str, largest: int | None) -> Sequence[int]:
    """The batch sizes to plan for. A card pads to the next, but on a CPU padding is not cheap."""
    if device in ("cpu", "numpy"):
        return range(1, (largest or HOST_BATCH) + 1)
    compiled = [shape[0] for shapes in compiled_shapes(model) for shape in shapes.values()]
    largest = largest or max(compiled, default=CARD_BATCH if device == "npu" else HOST_BATCH)
    sizes = {largest, *compiled, *(1 << power for power in range(largest.bit_length()))}
    return sorted({preferred_batch(model, device, size) for size in sizes if size <= largest})
