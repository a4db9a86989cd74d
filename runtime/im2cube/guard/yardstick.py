"""How far a device's tensors are from the right ones, and how far rounding may take them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import PRECISIONS, QUANTIZED_TYPES, Array, Values, is_float, is_numeric
from im2cube.execution.plan import Plan
from im2cube.graph.ops.user import UserOperator
from im2cube.graph.rounding import Format, peak

# The relative L2 error past which an output is wrong, however deep the model. fp32's is wide, for
# nets that amplify any rounding. Two valid runs of a quantized net soon round every value apart, so
# they differ by as much as quantization costs it: 0.2 for OpenSeeFace's detector.
DRIFT_LIMITS = {"fp32": 1e-3, "fp16": 0.05, "bf16": 0.25, "int8": 0.5}
# A norm hides a few elements that are far off. They may go this many times as far, since
# YOLOX-Nano's do go to 0.06 in fp16 on a photo.
PEAK_FACTOR = 4
# Below those limits, rounding explains so many roundings, and so many more for each step.
_ROUNDINGS, _STEP_ROUNDINGS = 8, 1.5


@dataclass(frozen=True)
class Yardstick:
    """Some tensors' right values, and the errors that are allowed in each."""

    expected: Values
    l2_limit: float  # over the tensor's norm
    peak_limit: float = math.inf  # in any element, over the tensor's largest magnitude

    @classmethod
    def for_plan(cls, plan: Plan, precision: str) -> "Yardstick":
        """The limits that rounding explains in a plan of this length, with no tensors yet."""
        graph = plan.graph
        types = {graph.tensors[name].dtype for step in graph.steps for name in step.outputs}
        # A formula may round to 8 bits or fewer, and yet write floats.
        quantizers = (node for node in graph.nodes if node.op_type == "QuantizeLinear")
        integers = {node.outputs[0] for node in quantizers} & graph.tensors.keys()
        is_coarse = any(graph.tensors[n].dtype.itemsize == 1 for n in integers - {*graph.constants})
        if is_coarse or not types.isdisjoint(QUANTIZED_TYPES):
            return cls({}, DRIFT_LIMITS["int8"], PEAK_FACTOR * DRIFT_LIMITS["int8"])
        # A model's own type may be coarser than the device's.
        used = (name for name, dtype in PRECISIONS.items() if name == precision or dtype in types)
        coarsest = max(used, key=DRIFT_LIMITS.__getitem__)
        count = _ROUNDINGS + _STEP_ROUNDINGS * sum(not step.op.moves_data for step in graph.steps)
        explained = max(count * Format.of(PRECISIONS[coarsest]).unit, DRIFT_LIMITS["fp32"])
        most = DRIFT_LIMITS[coarsest]
        # A user's kernel may say that it only approximates its reference.
        users = (step.op for step in graph.steps if isinstance(step.op, UserOperator))
        stated = PEAK_FACTOR * sum(op.tolerance for op in users)
        return cls({}, min(explained, most) + stated, min(explained, PEAK_FACTOR * most) + stated)

    def distance(self, actual: Values) -> float:
        """The largest error among the tensors, where 1 is all that is allowed."""
        return self.size(self.errors(actual))

    def errors(self, actual: Values) -> list[Array]:
        """The error of each element of each tensor, over that tensor's largest magnitude."""
        return [_errors(actual[name], right) for name, right in self._numeric().items()]

    def size(self, errors: Sequence[Array]) -> float:
        """The size of such errors, or of a change in them, where 1 is all that is allowed."""
        sizes = [0.0]
        for error, right in zip(errors, self._numeric().values(), strict=True):
            norm = float(np.linalg.norm(_scaled(right, right))) or 1.0
            sizes.append(float(np.linalg.norm(error)) / norm / self.l2_limit)
            sizes.append(peak(error) / self.peak_limit)
        return max(sizes)

    def _numeric(self) -> Values:
        return {name: value for name, value in self.expected.items() if is_numeric(value)}


def _scaled(value: Array, right: Array) -> Array:
    """The finite elements over the largest right one, flat, and with 0 for the others."""
    flat = np.asarray(value, np.float64).reshape(-1)
    return np.where(np.isfinite(flat), flat, 0) / (peak(np.asarray(right, np.float64)) or 1.0)


def _errors(actual: Array, right: Array) -> Array:
    """Each element's scaled error. It is 1 for a wrong shape, choice, Inf or NaN."""
    if actual.shape != right.shape:
        return np.ones(max(right.size, 1))
    if not right.size:
        return np.zeros(1)
    if not is_float(right.dtype) and right.dtype not in QUANTIZED_TYPES:
        return np.asarray(actual != right, np.float64).reshape(-1)
    given, wanted = (np.asarray(each, np.float64).reshape(-1) for each in (actual, right))
    differs = (given != wanted) & ~(np.isnan(given) & np.isnan(wanted))
    is_finite = np.isfinite(given) & np.isfinite(wanted)
    return np.where(is_finite, _scaled(given, wanted) - _scaled(wanted, wanted), differs)
