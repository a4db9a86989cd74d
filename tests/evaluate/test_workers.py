import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.cli.support import cli, command
from tests.evaluate.support import save_data_set
from tests.inputs.support import save_colour_model


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_colour_model("m.onnx")
    files = sorted(save_data_set(Path("data")).glob("*/*"))
    lines = "".join(f"{file} {file.parent.name}\n" for file in files)
    Path("short.txt").write_text(lines * 20)
    Path("long.txt").write_text(lines * 500)


@pytest.fixture(autouse=True)
def ctrl_c_reaches_children():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@contextmanager
def running():
    """An eval with some results, and all the processes that it started."""
    results = Path("results.jsonl")
    args = command("eval", "m.onnx", "long.txt", "--threads", 2, "--results", results)
    with subprocess.Popen(args, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not results.exists() or results.stat().st_size < 9999:
                assert process.poll() is None
                time.sleep(0.01)
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def test_processes_give_the_results_of_one_thread():
    cli("compile", "m.onnx", "-o", "compiled")  # which is the same model, with more to send
    for threads, model in ((1, "m.onnx"), (2, "compiled")):
        cli("eval", model, "short.txt", "--threads", threads, "--results", f"{threads}.jsonl")
    assert Path("2.jsonl").read_text() == Path("1.jsonl").read_text()
    assert Path("2.jsonl").read_text().count("\n") == 1 + 19 * 20


def test_a_workers_error_comes_back_as_itself():
    run = cli("eval", "m.onnx", "short.txt", "--threads", 2, "--keep-fp32", "absent")
    assert "keep_fp32 needs names" in run.refusal


def test_a_killed_worker_ends_the_run_with_advice():
    with running() as (process, children):
        next(child for child in children if child.ppid() != process.pid).kill()
        assert process.wait(60) == 2
        assert process.stderr.read().endswith("Run the command again to resume.\n")


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_the_command(sent):
    with running() as (process, children):
        for each in [process, *children] if sent == signal.SIGINT else [process]:  # as Ctrl-C does
            each.send_signal(sent)
        _, errors = process.communicate(timeout=60)  # the pipe is open while any of them lives
    assert len(children) >= 2 and "Traceback" not in errors
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
