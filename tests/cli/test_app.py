import json
import os
import subprocess
import sys
from dataclasses import fields

import pytest

from im2cube.cli.app import COMMANDS
from im2cube.cli.flags import SharedFlags
from im2cube.cli.output import Output
from im2cube.common.options import Options
from tests.cli.support import cli, cli_process, command


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "im2cube", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "onnx", "PIL", "rich", "jinja2", "huggingface_hub"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert f"  {name} " in cli("--help").out
    result = cli(name, "--help")
    assert (result.status, result.out.split()[:3]) == (0, ["Usage:", "im2cube", name])


def test_every_option_of_a_session_is_a_flag_with_the_same_default():
    assert SharedFlags(device="cpu").options(None) == Options(device="cpu")
    text = cli("run", "--help").out
    assert all(f"--{field.name.replace('_', '-')}" in text for field in fields(Options))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("walk", "No such command"),
        ("run", "MODEL"),
        ("run absent.onnx", "absent.onnx"),
        ("run mobilenetv2", "mobilenet-v2"),
        ("run m.onnx --device gpu", "auto, npu, sim, cpu, numpy; got 'gpu'"),
        ("run m.onnx --threads many", "--threads"),
        ("run m.onnx --batch 0", "at least 1"),
        ("run m.onnx --shape x:1,a", "input:1,3,224,224"),
        ("run m.onnx --json absent/out.json", "absent does not exist"),
        pytest.param(f"run m.onnx --json {'a' * 300}", "name too long", id="long name"),
    ],
)
def test_bad_usage_gets_a_few_lines_and_status_2(args, words):
    assert words in cli(*args.split()).refusal


def test_text_is_never_markup_or_control_codes(capsys):
    text = "[red]:smile:[/x] \x1b[2J\r\u202e 咖啡"
    Output().say(text)
    Output().table([text], [[text]])
    assert capsys.readouterr().out == "[red]:smile:[/x] \\x1b[2J\\r\\u202e 咖啡\n" * 3


def test_json_on_standard_output_is_alone_there_and_valid(capsys):
    output = Output("-")
    output.say("text")
    output.table(["column"], [["cell"]])
    output.write_json({"values": [(float("nan"), 1.5)]})
    assert json.loads(capsys.readouterr().out) == {"format_version": 1, "values": [[None, 1.5]]}


def status_and_errors(args, **streams):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(args, stderr=subprocess.PIPE, text=True, env=buffered, **streams)
    return done.returncode, done.stderr


@pytest.mark.parametrize("args", ["--help", "models", "models --json -"])
def test_output_that_cannot_be_written_is_no_failed_check(args):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert status_and_errors(command(*args.split()), stdout=pipe) == (141, "")
    with os.fdopen(os.open("/dev/full", os.O_WRONLY), "w") as full:
        outcome = status_and_errors(command(*args.split()), stdout=full)
    assert outcome == (2, "error: No space left on device\n")


@pytest.mark.parametrize("closing", [">&-", "2>&-"])
def test_a_closed_stream_is_left_alone(closing):
    args = command("bench", "--conv", "c=1,h=1", "--device", "numpy")
    assert status_and_errors(["sh", "-c", f'"$@" {closing}', "sh", *args]) == (0, "")


def test_an_encoding_without_the_signs_gets_the_same_table_in_letters():
    args = ("bench", "--conv", "c=16,h=8")
    expected = cli(*args).out.replace("×", "x").replace("µ", "u")
    assert cli_process(*args, PYTHONIOENCODING="ascii").out == expected
