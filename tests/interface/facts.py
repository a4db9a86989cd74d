"""The public interface, as lists of facts such as `--device=auto` or `steps[].nodes`.

At a release, pin what its manual shows:

    python -m tests.interface.facts > tests/interface/pinned.txt
"""

import csv
import inspect
import json
import os
import re
import tempfile
import textwrap
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

import numpy as np
import onnx.parser
import pytest

from tests.cli.support import cli

ROOT = Path(__file__).parents[2]
CALLABLES = [
    "im2cube:Session",
    *(f"im2cube:Session.{n}" for n in ("run", "run_many", "get_inputs", "get_outputs", "close")),
    *(f"im2cube:ops.{name}" for name in ("conv2d", "im2col", "roll", "edge")),
    "im2cube.validate:validate",
    "im2cube.bench:bench",
    "im2cube.quantize:quantize",
    *(f"im2cube:backend.{name}" for name in ("prepare", "run_model", "run_node", "BackendRep.run")),
    *(f"im2cube:backend.{name}" for name in ("is_compatible", "supports_device")),
    *(f"im2cube.sim:KernelFile{method}" for method in ("", ".run", ".record", ".bench")),
    *(f"im2cube.extend:{name}" for name in ("CustomOp", "Launch")),
]
CLASSES = ["im2cube:Error", "im2cube.sim:KernelFault", "im2cube.sim:NotSimulated"]
COMMANDS = [
    *("demo", "run", "validate", "bench", "eval", "inspect"),
    *("quantize", "compile", "models", "export", "doctor"),
]

# What the docs show of each object. `[]` stands for each item, and `()` for a call.
ATTRIBUTES = {
    "session": "device precision __enter__ __exit__"
    " get_inputs()[].name get_inputs()[].shape get_inputs()[].type"
    " get_outputs()[].name get_outputs()[].shape get_outputs()[].type",
    "validate": "passed first_bad drift steps[].step.nodes steps[].status steps[].worst",
    "bench": "timing latency_us layers[].step.nodes layers[].us layers[].floor_share"
    " layers[].bound",
    "quantize": "model outputs[].snr_db layers[].node",
}

MODEL = """
    <ir_version: 8, opset_import: ["" : 17]>
    net (float[N, 3, 4, 4] x) => (float[N, 2] y)
    <float[2, 3, 1, 1] w = {%s, 2, 3, 4, 5, 6}, float[2, 2, 1, 1] v = {0.001, 0, 0, 0.002}> {
        [first] a = Conv(x, w)
        [second] b = Conv(a, v)
        mean = GlobalAveragePool(b)
        y = Flatten(mean)
    }
"""
# Several runs of a command, where its document has optional parts.
DOCUMENTS = {
    "demo": "demo --untrained --device cpu --shape input:1,3,32,32",
    "run": "run good.onnx photo.ppm --preprocess raw --device cpu",
    "validate, passing": "validate good.onnx --device cpu",
    "validate, failing": "validate huge.onnx --device cpu --golden good.onnx",
    "validate, overflowing": "validate huge.onnx --device sim --no-guard",
    "bench, modelled": "bench good.onnx --device sim",
    "bench, with advice": "bench good.onnx --device sim --batch 256 --advice",
    "bench, measured": "bench good.onnx --device cpu --warmup 1 --repeats 2",
    "eval": "eval good.onnx list.txt --preprocess raw --device cpu",
    "eval --against": "eval good.onnx list.txt --preprocess raw --device cpu --against numpy",
    "inspect, sim": "inspect good.onnx --device sim",
    "inspect, cpu": "inspect good.onnx --device cpu",
    "quantize": "quantize good.onnx photo.ppm --preprocess raw -o int8.onnx",
    "compile": "compile good.onnx -o folder",
    "models": "models",
    "doctor": "doctor",
    "doctor --selftest": "doctor --selftest --device sim --only relu*plain*fp16",
}
# The keys of these objects depend on the model, the plan or the processor.
OPEN_OBJECTS = ("inputs", "buffers")


def write_inputs():
    """The files that the commands read, in the current folder."""
    onnx.save(onnx.parser.parse_model(MODEL % "1"), "good.onnx")
    onnx.save(onnx.parser.parse_model(MODEL % "60000"), "huge.onnx")
    Path("photo.ppm").write_bytes(b"P6 4 4 255\n" + bytes(range(48)))
    Path("list.txt").write_text("photo.ppm 1\n")


def parameters(name):
    """Like `0:model`, `1:device='auto'`, `keyword:strict=False` and `**`."""
    listed = inspect.signature(resolve_name(name)).parameters.values()
    for index, parameter in enumerate(listed):
        value = "function" if callable(parameter.default) else repr(parameter.default)
        default = "" if parameter.default is parameter.empty else f"={value}"
        yield {
            parameter.POSITIONAL_ONLY: f"{index}{default}",
            parameter.POSITIONAL_OR_KEYWORD: f"{index}:{parameter.name}{default}",
            parameter.VAR_POSITIONAL: f"{index}:*",
            parameter.KEYWORD_ONLY: f"keyword:{parameter.name}{default}",
            parameter.VAR_KEYWORD: "**",
        }[parameter.kind]
    yield f"required={sum(map(_is_required, listed))}"


def _is_required(parameter):
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


def bases(name):
    """The public classes that it derives from."""
    for base in resolve_name(name).__mro__[1:-1]:
        if base is resolve_name("im2cube:Error") or not base.__module__.startswith("im2cube"):
            yield base.__name__


def flags(*command):
    """From `--help`: `0:MODEL`, `--strict`, `--device:VALUE`, `--device:cpu`, `--device=auto`."""
    usage, *entries = re.split(r"\n  (?=-)", cli(*command, "--help").out)
    arguments = re.findall(r"(\[?)([A-Z]{2,})", usage.partition("[OPTIONS]")[2].split("\n")[0])
    for index, (optional, name) in enumerate(arguments):
        yield f"{index}:{name}{'?' if optional else ''}"
    for entry in entries:
        words = re.split(r"  |\n", entry)[0].replace(",", " ").replace(" / ", " ").split()
        value = next((word for word in words if not word.startswith("-")), "")
        default = re.search(r"\[default: ([^];]+)", " ".join(entry.split()))
        for name in (word for word in words if word.startswith("-")):
            yield f"{name}:VALUE" if value else name
            yield from (f"{name}:{choice}" for choice in value.split("|") if "|" in value)
            if default:
                yield f"{name}={default[1]}"


def keys(value, path=""):
    """The path of each key in a JSON value."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(OPEN_OBJECTS):
        for key, item in value.items():
            inner = f"{path}.{key}".lstrip(".").replace(" ", "_")
            yield f"{inner}={item}" if key == "format_version" else inner
            yield from keys(item, inner)


def document(command):
    return keys(cli(*command.split(), "--json", "-").json)


def kernel_check_document():
    """With a toolkit whose compiler refuses every kernel, which is quick and gives every key."""
    Path("bisheng").write_text('#!/bin/sh\necho error: refused >&2\n! grep -q "<<<" "$1"\n')
    Path("bisheng").chmod(0o755)
    path = f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"
    with mock.patch.dict(os.environ, ASCEND_HOME_PATH=str(Path.cwd()), PATH=path):
        return document("doctor --check-kernels")


def written(command, read):
    """The facts of the file that a command writes to `out`."""
    assert cli(*command.split(), "out").status == 0
    return read(Path("out"))


def columns(path):
    header = next(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
    return [name.replace(" ", "_") for name in header]


def lines(path):
    return keys([json.loads(line) for line in path.read_text().splitlines()])


def json_file(path):
    return keys(json.loads(path.read_text()))


def dump_index(folder):
    return json_file(folder / "index.json")


def _example(name):
    if name == "quantize":
        image = np.linspace(0, 1, 48, dtype=np.float32).reshape(1, 3, 4, 4)
        return resolve_name("im2cube.quantize:quantize")("good.onnx", [image])
    where = "im2cube:Session" if name == "session" else f"im2cube.{name}:{name}"
    return resolve_name(where)("good.onnx", device="sim")


def attributes(name):
    made = _example(name)
    return [path for path in ATTRIBUTES[name].split() if _has(made, re.findall(r"\w+|\(|\[", path))]


def _has(value, steps):
    if not steps:
        return True
    step, *rest = steps
    if step == "(":
        return _has(value(), rest)
    if step == "[":
        return len(value) > 0 and all(_has(item, rest) for item in value)
    return hasattr(value, step) and _has(getattr(value, step), rest)


def as_dict(name):
    return keys(_example(name).as_dict())


FILES = {
    "validate --csv": ("validate good.onnx --device cpu --csv", columns),
    "validate --dump": ("validate good.onnx --device cpu --dump", dump_index),
    "bench --csv": ("bench good.onnx --device sim --csv", columns),
    "bench --trace": ("bench good.onnx --device cpu --repeats 1 --trace", json_file),
    "eval --results": ("eval good.onnx list.txt --preprocess raw --device cpu --results", lines),
}
SECTIONS = {
    **{f"parameters of {name}": partial(parameters, name) for name in CALLABLES},
    **{f"bases of {name}": partial(bases, name) for name in CLASSES},
    **{f"attributes of {name}": partial(attributes, name) for name in ATTRIBUTES},
    **{f"as_dict of {name}": partial(as_dict, name) for name in ("validate", "bench")},
    "flags of im2cube": flags,
    **{f"flags of {command}": partial(flags, command) for command in COMMANDS},
    **{f"JSON of {name}": partial(document, command) for name, command in DOCUMENTS.items()},
    "JSON of doctor --check-kernels": kernel_check_document,
    **{f"file of {name}": partial(written, *how) for name, how in FILES.items()},
}


def facts(section):
    """A section's facts for the im2cube that is installed."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_inputs()
        return list(dict.fromkeys(SECTIONS[section]()))


def manual_words():
    """The names and flags that the manual writes as code."""
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    return set(re.findall(r"-*\w[\w-]*", " ".join(code)))


def is_shown(section, fact, words):
    """Whether the manual gives the fact's flag, parameter, or every key on its path."""
    if section == "file of validate --csv":
        return True  # the manual names its columns by the vendor's tool that has the same
    if section.startswith("bases") or re.match(r"required=|\*\*|\d:(self|\*|[A-Z])|__", fact):
        return True  # these follow from the calls that it shows
    name = re.sub(r"^(\d+|keyword):", "", fact)
    return words.issuperset(re.findall(r"-*\w[\w-]*", re.split("[:=]", name)[0]))


def read_pinned(path):
    """The facts of each section, from a file that this module printed."""
    sections = (text.partition("\n") for text in path.read_text(encoding="utf-8").split("# ")[1:])
    return {section: text.split() for section, _, text in sections}


def main():
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    words = manual_words()
    for section in SECTIONS:
        shown = [fact for fact in facts(section) if is_shown(section, fact, words)]
        print(f"# {section}\n{wrapper.fill(' '.join(shown))}\n")


if __name__ == "__main__":
    main()
