"""The values that a model's tilings give their enums. A card's library has code for only these."""

import ctypes
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from im2cube.a2.target.abi import headers, kernels

# "ConvTiling.ConvVariant": a bit for each value, as in `Variants` of common/variants.h.
Variants: TypeAlias = Mapping[str, int]
STAGES = "StageTiling.StageKind"


def variants_of(calls: Iterable[tuple[str, Mapping[str, Any]]]) -> Variants:
    """From each call's kernel and the fields of its tiling."""
    found: dict[str, int] = defaultdict(int)
    for name, fields in calls:
        kernel = kernels()[name]
        if kernel.stage_kind:
            found[STAGES] |= 1 << headers().enum("StageKind")[kernel.stage_kind]
        for key, code in _codes(kernel.tiling, fields, ()):
            found[key] |= 1 << code
    return dict(found)


def _codes(c_type: Any, value: Any, owners: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    """An enum's value counts for every struct around it. What is left out is packed as 0."""
    if hasattr(c_type, "codes"):
        code = 0 if value is None else c_type.codes[value]
        yield from ((f"{owner}.{c_type.__name__}", code) for owner in owners)
    elif issubclass(c_type, ctypes.Array):
        for item in (*(value or ()), None)[: c_type._length_]:
            yield from _codes(c_type._type_, item, owners)
    else:
        for name, kind in _fields_with_enums(c_type):
            yield from _codes(kind, value and value[name], (*owners, c_type.__name__))


@cache
def _fields_with_enums(c_type: Any) -> list[tuple[str, Any]]:
    fields = getattr(c_type, "_fields_", ())
    return [(name, kind) for name, kind in fields if any(_codes(kind, None, ("",)))]
