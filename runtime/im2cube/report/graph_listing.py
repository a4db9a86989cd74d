"""A graph between two passes, as `inspect --after` shows it."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np

from im2cube.graph import Graph, Step
from im2cube.model import Tensor
from im2cube.model.inference import UNKNOWN
from im2cube.report import text

_DEPTH = 2  # of the fields that are shown. A formula's terms would fill pages.


def graph_document(graph: Graph) -> dict[str, Any]:
    """The graph as plain data, for JSON."""
    names = [*graph.inputs, *graph.outputs]

    def described(step: Step) -> dict[str, Any]:
        names.extend(step.inputs + step.outputs)
        return {
            "operator": _brief(step.op, _DEPTH),
            "nodes": step.nodes,
            "inputs": step.inputs,
            "outputs": step.outputs,
            "precision": step.assigned_types and step.types.precision,
            "widened": step.widened or None,
            "parts": [described(part) for part in step.parts],
        }

    steps = [described(step) for step in graph.steps]
    return {
        "inputs": graph.inputs,
        "outputs": graph.outputs,
        "steps": steps,
        "tensors": {name: _tensor_type(graph.tensors[name]) for name in names},
        "deferred": [node.name for node in graph.rest.nodes] if graph.rest else [],
    }


def graph_lines(document: dict[str, Any]) -> Iterator[str]:
    """A `graph_document` for people: a line for each step, with its parts indented below it."""

    def declared(names: list[str]) -> str:
        return ", ".join(f"{name}: {document['tensors'][name]}" for name in names)

    def lines(step: dict[str, Any], indent: str) -> Iterator[str]:
        notes = filter(None, (", ".join(step["nodes"]), step["precision"], step["widened"]))
        call = f"{step['operator']}({', '.join(step['inputs'])})"
        yield f"{indent}{declared(step['outputs'])} = {call}  # {'; '.join(notes)}"
        for part in step["parts"]:
            yield from lines(part, indent + "    ")

    yield f"graph({declared(document['inputs'])})"
    for step in document["steps"]:
        yield from lines(step, "  ")
    yield f"  return {', '.join(document['outputs'])}"
    if document["deferred"]:
        yield f"  # planned once this has run: {', '.join(document['deferred'])}"


def _tensor_type(tensor: Tensor) -> str:
    if tensor is UNKNOWN:
        return "unknown"
    return f"{tensor.dtype.name}[{text.shape(tensor.shape)}]"


def _brief(value: object, depth: int) -> str:
    """An operator or one of its fields, with arrays as their shapes and defaults left out."""
    if isinstance(value, np.ndarray):
        return f"[{text.shape(value.shape)}]"
    if isinstance(value, tuple):
        return f"({', '.join(_brief(each, depth) for each in value)})"
    if isinstance(value, dict):
        return _brief(tuple(value.items()), depth)
    if not is_dataclass(value):
        return f"{value:g}" if isinstance(value, float) else str(value)
    shown = []
    for field in fields(value) if depth else ():
        given = _brief(getattr(value, field.name), depth - 1)
        if field.default is MISSING or given != _brief(field.default, depth - 1):
            shown.append(f"{field.name}={given}")
    return type(value).__name__ + (f"<{', '.join(shown)}>" if shown else "")
