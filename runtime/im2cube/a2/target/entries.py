"""The entries of a user's Ascend C file, found in its text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from im2cube.a2.target.chips import Chip
from im2cube.common.wording import abridge
from im2cube.errors import InputError

# The Cube and Vector cores that each kind of kernel gets for each block. Only the mixed kinds may
# use flags between cores.
SHARES = {
    "cube": (1, 0),
    "vector": (0, 1),
    "mix": (1, 2),
    "mix(1,1)": (1, 1),
    "mix(1,0)": (1, 0),
    "mix(0,1)": (0, 1),
}
_TASK_TYPES = {
    "AIC_ONLY": "cube",
    "AIV_ONLY": "vector",
    "MIX_AIC_1_2": "mix",
    "MIX_AIC_1_1": "mix(1,1)",
    "MIX_AIC_1_0": "mix(1,0)",
    "MIX_AIV_1_0": "mix(0,1)",
}
MARKER = re.compile(r"\b__(?:(cube|vector)__|mix__\s*\(\s*(\d)\s*,\s*(\d)\s*\))")
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_SCOPE = re.compile(r"\bnamespace\s+([\w:]+)\s*\{|[;{}]")
_HEAD = re.compile(r"\b__global__\b.*?\bvoid\s+(\w+)\s*\((.*)\)\s*", re.DOTALL)
_TASK_TYPE = re.compile(rf"\bKERNEL_TYPE_({'|'.join(_TASK_TYPES)})\b")
_ON_CUBE = re.compile(r"(\bMmad|\bLoadData|\bFixpipe|Position::([AB][12]|CO1)|Hardware::L\w+)\b")
_ON_VECTOR = re.compile(r"\b(VECIN|VECOUT|VECCALC|TBuf\s*<\s*>|Hardware::UB|Allocator\s*<\s*>)")


@dataclass(frozen=True)
class Entry:
    """A `__global__` function."""

    name: str  # with its namespaces
    kind: str | None  # a key of SHARES; None if the text does not settle it
    pointers: tuple[bool, ...]  # for each parameter, whether it is one
    is_template: bool


def find_entries(text: str) -> dict[str, Entry]:
    """The entries that a text defines, by their names without namespaces."""
    text = _NOT_CODE.sub(" ", text)
    heads = list(_heads(text))
    ends = [start for start, *_ in heads[1:]] + [len(text)]
    entries, implied = {}, _implied(text, len(heads))
    for (start, scope, before, head), end in zip(heads, ends, strict=False):
        listed = re.sub(r"<[^<>]*>", "", head[2]).strip()
        parameters = [] if listed in ("", "void") else listed.split(",")
        entries[head[1]] = Entry(
            scope + head[1],
            _marked(before) or _declared(text[start:end] + text[: heads[0][0]]) or implied,
            tuple("*" in each or "GM_ADDR" in each for each in parameters),
            bool(re.search(r"\btemplate\b", before)),
        )
    return entries


def entry_named(entries: Mapping[str, Entry], name: str, path: Path) -> tuple[Entry, str, str]:
    """The entry for a name such as `add` or `add<half, 8>`, its kind, and its name in C++."""
    plain, bracket, rest = name.partition("<")
    if (entry := entries.get(plain.strip().rpartition("::")[2])) is None:
        raise InputError(
            f"{path} has no kernel {name!r}; it has {abridge(list(entries)) or 'none'}"
        )
    if entry.is_template and not bracket:
        raise InputError(f"{name} is a template: give its arguments too, as in '{name}<half, 8>'")
    if entry.kind not in SHARES:
        raise InputError(
            f"say which cores {name} runs on: mark it __vector__, __cube__, or __mix__ with"
            " (1, 2), (1, 1), (1, 0) or (0, 1)"
        )
    return entry, entry.kind, entry.name + bracket + rest


def why_not_blocks(kind: str, blocks: int, chip: Chip) -> str:
    """Why a chip cannot launch so many blocks of a kind of kernel, or "" if it can."""
    most = chip.cube_cores if SHARES[kind][0] else chip.vector_cores
    refusal = f"a {kind} kernel takes 1 to {most} blocks on {chip.name}; got {blocks}"
    return "" if 1 <= blocks <= most else refusal


def _heads(text: str) -> Iterator[tuple[int, str, str, re.Match[str]]]:
    """Each entry's place, its namespaces, all of its text before the body, and that as matched."""
    scopes: list[str] = []
    start = 0
    for match in _SCOPE.finditer(text):
        before, start = text[start : match.start()], match.end()
        if match[0] == "}":
            scopes = scopes[:-1]
        elif match[0] != ";":
            if "__global__" in before and (head := _HEAD.search(before)):
                yield start, "".join(scopes), before, head
            scopes.append(f"{match[1]}::" if match[1] else "")


def _marked(head: str) -> str | None:
    if not (match := MARKER.search(head)):
        return None
    return match[1] or f"mix({match[2]},{match[3]})".removesuffix("(1,2)")


def _declared(text: str) -> str | None:
    match = _TASK_TYPE.search(text)
    return _TASK_TYPES[match[1]] if match else None


def _implied(text: str, entries: int) -> str | None:
    """The kind of an unmarked kernel: by the calls in its file, as `bisheng` goes by its own."""
    if not _ON_CUBE.search(text):
        return "vector"
    if not _ON_VECTOR.search(text):
        return "cube"
    return "mix" if entries == 1 else None
