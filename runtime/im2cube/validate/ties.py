"""How far from a tie the reference was, where the device chose otherwise."""

from collections.abc import Iterable, Mapping

import numpy as np

from im2cube.common.arrays import Array, Values
from im2cube.graph.rounding import SUMS, Format, peak
from im2cube.model import Node, Tensor

_RANKINGS = ("ArgMax", "ArgMin", "TopK")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_FEWEST = 8  # values whose spread says what is a small difference among them
_LEAST_SPREAD = 0.005  # of their size; values that are all closer than this nearly tie themselves


def widest_gap(
    nodes: Iterable[Node], chosen: Values, alone: Values, tensors: Mapping[str, Tensor]
) -> float | None:
    """The widest gap between two of the reference's values that the device put in another order.

    It is a share of the spread of all that were compared, since an offset that they have in common
    tells nothing. It is None if no ranking or comparison differs.
    """
    shares = []
    for node in nodes:
        name = node.outputs[-1]
        if node.op_type not in _RANKINGS + _COMPARISONS or name not in chosen:
            continue
        if chosen[name].shape != alone[name].shape or np.array_equal(chosen[name], alone[name]):
            continue
        ours, theirs = _rivals(node, chosen[name], alone)
        sources = node.inputs[: 1 if node.op_type in _RANKINGS else 2]
        values = np.concatenate([alone[each].astype(np.float64).ravel() for each in sources])
        values = values[np.isfinite(values)]
        # The file's own type cannot tell closer values apart, and nor can sums in fp32.
        own = Format.of(tensors[sources[0]].dtype if sources[0] in tensors else None)
        blur = max(2 * own.unit, 16 * SUMS.unit) * np.maximum(np.abs(ours), np.abs(theirs))
        gaps = np.abs(ours - theirs)
        gap = gaps.max(initial=0, where=gaps > blur)
        spread = np.ptp(values) if values.size >= _FEWEST else peak(values)
        spread = max(spread, _LEAST_SPREAD * peak(values))
        shares.append(float(gap / spread) if gap else 0.0)
    return max(shares, default=None)


def _rivals(node: Node, choice: Array, alone: Values) -> tuple[Array, Array]:
    """The two values that each differing choice was between."""
    right, data = alone[node.outputs[-1]], alone[node.inputs[0]]
    if node.op_type in _COMPARISONS:
        pair = np.broadcast_arrays(data, alone[node.inputs[1]])
    else:
        axis = node.attributes.get("axis", -1 if node.op_type == "TopK" else 0)
        places = (i if i.ndim == data.ndim else np.expand_dims(i, axis) for i in (choice, right))
        inside = (each.clip(0, data.shape[axis] - 1) for each in places)
        pair = tuple(np.take_along_axis(data, i, axis).reshape(right.shape) for i in inside)
    ours, theirs = (each[choice != right].astype(np.float64) for each in pair)
    return ours, theirs
