"""From the recorder's lines of JSON to instructions."""

import json
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from im2cube.common.arrays import BFLOAT16, DType
from im2cube.sim.instructions import (
    copies,
    cube,
    elementwise,
    fixpipe,
    loads,
    reductions,
    shuffles,
    sync,
)
from im2cube.sim.instructions.base import Instruction, Memory, Operand

_CLASSES: dict[str, type[Instruction]] = {
    name: item
    for module in (copies, cube, elementwise, fixpipe, loads, reductions, shuffles, sync)
    for item in vars(module).values()
    if isinstance(item, type) and issubclass(item, Instruction)
    for name in item.calls
}


def decode(table: str) -> list[Instruction]:
    return [_instruction(*json.loads(line)) for line in table.splitlines()]


@cache
def _dtype(code: int) -> DType | None:
    kind, size = divmod(code, 256)
    return None if not code else BFLOAT16 if chr(kind) == "b" else np.dtype(f"{chr(kind)}{size}")


@cache
def _signature(name: str) -> tuple[type[Instruction], list[Any]]:
    kind = _CLASSES.get(name, sync.Misuse)
    return kind, [field.type for field in fields(kind)[2:]]


def _operand(numbers: Iterator[Any]) -> Operand:
    memory, dtype, address, limit, bypass_l2 = (next(numbers) for _ in Operand._fields)
    return Operand(Memory(memory), np.dtype(_dtype(dtype)), address, limit, bool(bypass_l2))


def _instruction(name: str, file: str, line: int, operand_count: int, *rest: int) -> Instruction:
    """Fill the class's fields in order from the record. A tuple field takes all that remain."""
    (kind, types), values = _signature(name), iter(rest)
    operands = iter([_operand(values) for _ in range(operand_count)])
    arguments: list[Any] = []
    for wanted in types:
        if wanted is int:
            arguments.append(next(values))
        elif wanted is Operand:
            arguments.append(next(operands))
        elif isinstance(wanted, type) and issubclass(wanted, int):
            arguments.append(wanted(next(values)))
        elif wanted == tuple[Operand, ...]:
            arguments.append(tuple(operands))
        elif wanted == tuple[int, ...]:
            arguments.append(tuple(values))
        else:
            arguments.append(_dtype(next(values)))
    return kind(name, f"{file}:{line}", *arguments)
