"""Whether values lie outside what a type can hold, at either end."""

from collections.abc import Callable

from im2cube.common.arrays import Array, Values, is_float, is_numeric
from im2cube.graph.rounding import Format, peak
from im2cube.model import Node
from im2cube.validate.metrics import relative_l2

# A relative error of more roundings than this calls for a cause: 1.6e-2 in fp16, 0.125 in bf16.
FEW_ROUNDINGS = 32


def overflows(value: Array, narrow: Format) -> bool:
    return peak(value) > narrow.largest


def underflows(value: Array, narrow: Format) -> bool:
    """Whether so much of a tensor is subnormal that storing it costs far more than a rounding."""
    if not is_float(value.dtype) or peak(value) > narrow.largest:
        return False
    return relative_l2(value.astype(narrow.dtype), value) > FEW_ROUNDINGS / 4 * narrow.unit


def is_unfit(
    node: Node, values: Values, narrow: Format, test: Callable[[Array, Format], bool]
) -> bool:
    """Whether a node reads or writes a tensor that `overflows` or `underflows`."""
    # Exporters write "no bound" as the largest float.
    names = (node.reads[:1] if node.op_type == "Clip" else node.reads) + node.writes
    return any(is_numeric(values[name]) and test(values[name], narrow) for name in names)
