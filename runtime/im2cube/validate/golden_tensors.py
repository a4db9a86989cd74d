"""Another runtime's tensors as the reference: at which node do they differ from ours?

Each step is already held to the NumPy reference, so it is that which is compared here, node by
node. It goes on from each golden tensor that it meets, so that a difference shows where it arises,
inside a fused step too.
"""

import math
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from im2cube.common.arrays import PRECISION_NAMES, Array, Values, is_float, is_numeric
from im2cube.errors import InputError
from im2cube.graph.ops.quantize import has_quantizers
from im2cube.guard.yardstick import DRIFT_LIMITS
from im2cube.inputs.dumps import SavedTensors
from im2cube.model import Model, Node
from im2cube.validate.judge import FEW_ROUNDINGS
from im2cube.validate.oracle import MAX_BRIDGED, format_of
from im2cube.validate.pattern import Fault, locate
from im2cube.validate.result import GoldenTensors, StepCheck, Validation
from im2cube.validate.walk import Checker

# Runtimes approximate curves, and convs by Winograd, less well than fp32 rounds.
_LEAST_SHARE = 1e-4


def open_tensors(path: Path, model: Model) -> SavedTensors:
    written = {name for node in model.nodes for name in node.writes}
    tensors = SavedTensors(path, written | {info.name for info in model.inputs})
    if written.isdisjoint(tensors):
        raise InputError(
            f"no tensor in {path} has the name of a node's output, such as"
            f" {model.outputs[0].name!r}; it holds {[*tensors, *tensors.unmatched][0]!r}"
        )
    return tensors


def feeds_among(tensors: SavedTensors, model: Model) -> Values | None:
    if all(info.name in tensors for info in model.inputs):
        return {info.name: tensors[info.name] for info in model.inputs}
    warnings.warn(
        "the golden tensors lack the model's inputs, so seeded values are used;"
        " give the input that they were made from",
        stacklevel=3,
    )
    return None


def with_golden_tensors(result: Validation, checker: Checker, golden: SavedTensors) -> Validation:
    """Fails each step that has a node whose output differs from its golden tensor."""
    plan, precision = checker.plan, result.workload.precision
    for name in checker.feeds.keys() & golden.keys():
        if _difference(checker, name, checker.feeds[name], golden[name], precision, True):
            raise InputError(f"the golden tensors were made from another input {name!r}")

    # By their outputs, since the quantizers that the oracle adds share the name of a node.
    nodes: dict[tuple[str, ...], tuple[int, Node]] = {}
    for index, subgraph in enumerate(checker.oracle.subgraphs(plan.steps, checker.feeds)):
        for node in subgraph.nodes:
            nodes.setdefault(tuple(node.outputs), (index, node))
    reads = Counter(name for _, node in nodes.values() for name in node.reads)
    # One value that is a step off moves what follows by more than any rounding.
    near = 1 if has_quantizers(plan.model) else MAX_BRIDGED
    known, steps = dict(checker.feeds), list(result.steps)
    depths: Counter[str] = Counter()  # the nodes since the last golden tensor
    compared = 0
    for index, node in nodes.values():
        values = checker.oracle.values([node], {n: known[n] for n in node.reads if n in known})
        depth = 1 + max((depths[name] for name in node.reads), default=0)
        for name in node.writes:
            ours = known[name] = values[name]
            depths[name] = depth
            if name not in golden or not is_numeric(ours):
                continue
            compared += 1
            theirs = golden[name]
            found = _difference(checker, name, ours, theirs, precision, depth <= near)
            if found and steps[index].status != "fail":
                steps[index] = _failed(steps[index], node, found, depth)
            if not isinstance(found, str):
                known[name], depths[name] = theirs.reshape(ours.shape).astype(ours.dtype), 0
        reads.subtract(node.reads)
        known = {name: value for name, value in known.items() if reads[name] > 0}
    if not compared:
        raise InputError("every golden tensor is an input, a constant or unused")
    return replace(
        result, steps=tuple(steps), golden=GoldenTensors(compared, tuple(golden.unmatched))
    )


def _failed(check: StepCheck, node: Node, found: Fault | str, depth: int) -> StepCheck:
    fault = found if isinstance(found, Fault) else None
    cause = "it differs from the golden tensor" if fault else str(found)
    if depth > 1:
        cause += f" (none was given for the {depth - 1} before it)"
    return replace(
        check, status="fail", reason="golden", bad_node=node.name, fault=fault, cause=cause
    )


def _difference(
    checker: Checker, name: str, ours: Array, theirs: Array, precision: str, is_near: bool
) -> Fault | str | None:
    """The elements that differ, or in words why the two cannot be compared."""
    if not is_numeric(theirs):
        raise InputError(f"the golden tensor {name!r} holds {theirs.dtype}, not numbers")
    if ours.squeeze().shape != theirs.squeeze().shape:
        return f"{name} has the shape {list(ours.shape)}, and the golden one {list(theirs.shape)}"
    actual, expected = (each.astype(np.float64).reshape(ours.shape) for each in (ours, theirs))
    precisions = [precision, PRECISION_NAMES.get(theirs.dtype, "fp32")]
    coarsest = max(precisions, key=DRIFT_LIMITS.__getitem__)
    is_quantized = has_quantizers(checker.plan.model)
    if is_near:
        share = max(FEW_ROUNDINGS * format_of(coarsest).unit, _LEAST_SHARE)
    else:
        share = DRIFT_LIMITS["int8" if is_quantized else coarsest]
    limit = share * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if not is_float(ours.dtype):
        is_8_bit = is_quantized and ours.dtype in (np.int8, np.uint8)
        limit = (1 if is_near else limit) if is_8_bit else 0
    tolerance = checker.tolerance
    if tolerance.rtol is not None or tolerance.atol is not None:
        limit = (tolerance.atol or 0) + (tolerance.rtol or 0) * np.abs(expected)
    allowed = np.broadcast_to(tolerance.factor * limit, expected.shape)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    shares = np.where(same, 0, np.nan_to_num(np.abs(actual - expected) / allowed, nan=math.inf))
    return locate(name, actual, expected, allowed, shares) if np.any(shares > 1) else None
