"""Counts the machine instructions between the marks of a kernel, after register allocation.

AArch64 stands in for the scalar unit, as both have about 32 registers. Each call into the recorder
becomes what it is on the chip: one instruction that clobbers no register, and takes its addresses
and its packed fields in registers. The code is only read, never run.
"""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

ENTRY = -1  # stands for the mark before a function's first
_OPERAND_FIELDS, _ADDRESS = 5, 2  # as `recorder::FieldOf` has them
_WORD_FIELDS = 9  # so Load3D and Fixpipe take two registers of fields, and Mmad and copies one
_RECORDS = ("@recorder_emit(", "@recorder_vector(")
_PURE = "nounwind readnone willreturn"
_BRANCH = re.compile(r"(b|b\.\w+|[ct]bn?z|br|ret)$")
_STACK = re.compile(r"(ld|st)\w+\s.*\[(sp|x29)\b")


class Work(NamedTuple):
    """The instructions on one way from a mark to the next."""

    operations: int = 0
    divisions: int = 0
    stack: int = 0  # loads and stores: spills, and objects that cannot stay in registers


def mark(number: int) -> str:
    """IR for a mark that is no instruction."""
    return f'  call void asm sideeffect "// mark {number}", ""()'


def free_value(result: str, kind: str, label: str, arguments: Sequence[str] = ()) -> str:
    """IR for a value that costs nothing, and that the optimiser knows nothing about."""
    constraints = ",".join(["=r", *"r" * len(arguments)])
    call = f'asm "// {label}", "{constraints}"({", ".join(arguments)})'
    return f"  {result} = call {kind} {call} {_PURE}"


def variables(call: str) -> list[str]:
    """The arguments of a call that need a register, each with its type."""
    return [each for each in _arguments(call) if re.match(r"\w+ %", each)]


def result_type(call: str) -> str:
    return re.findall(r"\b(void|ptr|float|i\d+)\b", call)[0]


def instruction(number: int, result: str | None, call: str, held: Collection[str]) -> Iterator[str]:
    """IR for a call into the recorder, as a marked instruction of the chip.

    `held` names the values that the chip keeps in special registers, which are no fields.
    """
    registers = variables(call)
    if any(name in call for name in _RECORDS):
        _, _, operands, _, *numbers = (each.split()[-1] for each in _arguments(call))
        split = _OPERAND_FIELDS * int(operands) if operands.isdigit() else 0
        registers = [f"i64 {address}" for address in numbers[_ADDRESS:split:_OPERAND_FIELDS]]
        fields = [field for field in numbers[split:] if field not in held]
        for first in range(0, len(fields), _WORD_FIELDS):
            word = f"%word.{number}.{first}"
            yield from _packed(word, fields[first : first + _WORD_FIELDS])
            registers.append(f"i64 {word}")
    constraints = ",".join(["=r"] * bool(result) + ["r"] * len(registers))
    head = f"{result} = call {result_type(call)}" if result else "call void"
    yield f'  {head} asm sideeffect "// chip {number}", "{constraints}"({", ".join(registers)})'


def _packed(word: str, fields: Sequence[str]) -> Iterator[str]:
    """IR that masks, shifts and joins fields. The optimiser hoists what a loop does not change."""
    varying = [field for field in fields if field.startswith("%")]
    joined = str(1 << 60 if set(fields) - {"0", *varying} else 0)  # all the constants
    for index, field in enumerate(varying):
        width, name = min(60 // len(varying), 16), f"{word}.{index}"
        yield f"  {name}.masked = and i64 {field}, {(1 << width) - 1}"
        yield f"  {name}.shifted = shl i64 {name}.masked, {index * width}"
        yield f"  {name} = or i64 {joined}, {name}.shifted"
        joined = name
    yield f"  {word} = or i64 {joined}, 0"


def _arguments(call: str) -> list[str]:
    """A call's arguments, each as its type and its value. A constant expression becomes 1."""
    text = call[call.index("(", call.index("@")) + 1 :]
    while (flat := re.sub(r"\([^()]*\)|\[[^][]*\]", " 1", text)) != text:
        text = flat
    words = [each.split() for each in text.partition(")")[0].split(",")]
    return [f"{each[0]} {each[-1]}" for each in words if each]


def ways(assembly: str) -> dict[int, dict[int, Work]]:
    """For each mark, the work on the shortest way to it from each mark that can come before."""
    code: list[list[str]] = []
    labels: dict[str, int] = {}
    starts: list[tuple[int, int]] = []  # a mark, and the position after it
    for line in map(str.strip, assembly.splitlines()):
        if marked := re.fullmatch(r"// (mark|chip) (\d+)", line):
            code.append([marked[1], marked[2]])
            starts.append((int(marked[2]), len(code)))
        elif label := re.match(r"([\w.$]+):", line):
            labels[label[1]] = len(code)
        elif line.startswith(".type") and line.endswith("@function"):
            starts.append((ENTRY, len(code)))
        elif line[:1].isalpha():
            code.append(line.partition("//")[0].split())
    found: defaultdict[int, dict[int, Work]] = defaultdict(dict)
    for before, start in starts:
        for reached, work in _walk(code, labels, start):
            found[reached][before] = min(work, found[reached].get(before, work))
    return found


def _walk(code: list[list[str]], labels: dict[str, int], start: int) -> Iterator[tuple[int, Work]]:
    """The marks that come next after a position, breadth first."""
    queue, seen = deque([(start, Work())]), set()
    while queue:
        position, work = queue.popleft()
        if position in seen or position == len(code):
            continue
        seen.add(position)
        name, *operands = code[position]
        work = Work(
            work.operations + (name != "mark"),
            work.divisions + name.endswith("div"),
            work.stack + bool(_STACK.match(" ".join(code[position]))),
        )
        if name in ("mark", "chip"):
            yield int(operands[0]), work
            continue
        if _BRANCH.match(name) and operands and operands[-1].startswith(".LBB"):
            queue.append((labels[operands[-1]], work))
        if name not in ("b", "br", "ret"):
            queue.append((position + 1, work))
