import gc
import json
import subprocess
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from im2cube.cli.eval import with_ray_address
from im2cube.common.files import cache_folder
from im2cube.evaluate.journal import Journal, open_journal
from im2cube.inputs import Preprocessing
from tests.cli.support import cli, command
from tests.evaluate.support import save_data_set
from tests.inputs.support import save_colour_model, save_model, save_photo

EXPECTED = {"images": 18, "top1": 16 / 18, "top5": 17 / 18, "skipped": ["data/3/broken.jpg"]}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save_colour_model("m.onnx")
    save_data_set(Path("data"))


def evaluate(*flags, source="data"):
    return cli("eval", "m.onnx", source, "--json", "-", *flags)


@pytest.mark.parametrize(
    ("model", "flags"),
    [({}, ""), ({"nhwc": True}, "--batch 5"), ({"batch": 3}, ""), ({"batch": 1}, "--batch 32")],
)
def test_accuracy_is_counted_over_the_readable_images(model, flags):
    save_colour_model("m.onnx", **model)
    assert evaluate(*flags.split()).json == {"format_version": 1, "device": "cpu", **EXPECTED}


def test_people_see_the_figures_and_why_a_file_was_skipped():
    result = cli("eval", "m.onnx", "data", "--max-skipped", 1)
    assert (result.status, result.err) == (0, "")
    assert all(words in result.out for words in ("0.8889", "0.9444", "broken.jpg as a photo"))


@pytest.mark.parametrize(
    ("allowed", "status"),
    [(None, 1), ("0", 1), ("1", 0), ("5%", 1), ("6%", 0), ("0.06", 0), ("-1", 2), ("1.5", 2)],
)
def test_skipped_images_fail_the_run_unless_they_are_allowed(allowed, status):
    assert evaluate(*(["--max-skipped", allowed] if allowed else [])).status == status


def test_a_nan_among_the_scores_fails_the_run_and_is_no_guess():
    nodes = [make_node("Sqrt", ["x"], ["root"]), make_node("Flatten", ["root"], ["y"])]
    save_model("m.onnx", nodes, {"x": ["N", 3, 1, 1]}, {"y": None})
    for lines, top1 in (("data/4/0.png 0\ndata/7/0.png 0\n", 1), ("data/4/0.png 0\n", None)):
        Path("list.txt").write_text(lines)
        done = evaluate("--preprocess", "tensorflow", "--max-skipped", 9, source="list.txt")
        assert (done.status, done.json["nan"], done.json["top1"]) == (1, ["data/4/0.png"], top1)


def test_against_lists_the_images_on_which_devices_differ():
    # Class 1 leads by less than fp16 can hold on bright photos, and the tie goes to class 0.
    weights = np.array([[1, 0, 0], [1.0001, 0, 0]], np.float32).reshape(2, 3, 1, 1)
    nodes = [make_node("Conv", ["x", "w"], ["y"])]
    save_model("m.onnx", nodes, {"x": ["N", 3, 1, 1]}, {"y": None}, {"w": weights})
    Path("list.txt").write_text("data/7/0.png 1\ndata/0/0.png 0\n")
    flags = "--device", "sim", "--against", "cpu", "--preprocess", "imagenet"
    document = evaluate(*flags, source="list.txt").json
    assert (document["agreement"], document["differing"]) == (0.5, ["data/7/0.png"])
    assert (document["top1"], document["against"]) == (0.5, {"device": "cpu", "top1": 1, "top5": 1})


def test_against_takes_another_model():
    save_colour_model("same.onnx", batch=1, nhwc=True, says_scaling=False)
    document = evaluate("--against", "same.onnx", "--results", "r.jsonl").json
    assert (document["agreement"], document["against"]["top1"]) == (1, EXPECTED["top1"])
    assert document["against"]["model"] == "same.onnx"

    swapped = onnx.load("m.onnx")
    onnx.helper.set_model_props(swapped, Preprocessing(bgr=True).as_metadata())
    onnx.save(swapped, "bgr.onnx")
    document = evaluate("--against", "bgr.onnx").json
    assert document["against"]["top1"] < document["top1"] == EXPECTED["top1"]
    assert " on bgr.onnx" in cli("eval", "m.onnx", "data", "--against", "bgr.onnx").out
    assert "r.jsonl" in evaluate("--against", "bgr.onnx", "--results", "r.jsonl").refusal

    nodes = [make_node("GlobalAveragePool", ["x"], ["y"])]
    save_model("three.onnx", nodes, {"x": ["N", 3, 8, 8]}, {"y": ["N", 3, 1, 1]})
    assert "8 classes" in evaluate("--against", "three.onnx").refusal
    assert "a model or a device" in evaluate("--against", "gpu").refusal


def test_a_results_file_cut_anywhere_resumes_to_the_same_bytes():
    results = Path("results.jsonl")
    evaluate("--results", results)
    whole = results.read_bytes()
    header = whole.index(b"\n")
    for size in (0, 9, header, header + 1, len(whole) // 2, len(whole) - 1, len(whole)):
        results.write_bytes(whole[:size])
        assert evaluate("--results", results, "--batch", 3).json.items() >= EXPECTED.items()
        assert results.read_bytes() == whole


def test_a_killed_run_resumes_with_no_flag_and_none_lost_or_doubled(monkeypatch):
    Path("list.txt").write_text("data/1/0.png 1\ndata/2/0.png 5\n" * 1000)
    with subprocess.Popen(command("eval", "m.onnx", "list.txt", "--batch", 1)) as process:
        while not any(path.stat().st_size > 999 for path in cache_folder("eval").glob("*")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    monkeypatch.setattr("im2cube.evaluate.evaluation.MOST_CACHED_BYTES", 0)  # it spares its own
    (cache_folder("eval") / "abandoned.jsonl").write_text("{}")
    result = cli("eval", "m.onnx", "list.txt", "--json", "out.json")
    assert result.out.startswith("Resumed after")
    document = json.loads(Path("out.json").read_text())
    assert (document["images"], document["top1"]) == (2000, 0.5)
    assert not list(cache_folder("eval").iterdir())


@pytest.mark.parametrize("change", ["model", "option", "photo", "preprocessing"])
def test_results_are_not_taken_up_by_another_run(change):
    evaluate("--results", "results.jsonl")
    if change == "model":
        save_colour_model("m.onnx", nhwc=True)
    if change == "photo":
        save_photo(Path("data/3/broken.jpg"), "cyan")
    flags = {"option": ["--no-fuse"], "preprocessing": ["--bgr"]}.get(change, [])
    assert "another model" in evaluate("--results", "results.jsonl", *flags).refusal


@pytest.mark.parametrize(
    ("text", "words"), [("my notes", "not a results file"), ('{"format_version": 3}\n', "upgrade")]
)
def test_another_file_is_not_overwritten(text, words):
    Path("results.jsonl").write_text(text)
    assert words in evaluate("--results", "results.jsonl").refusal
    assert Path("results.jsonl").read_text() == text


def test_two_runs_do_not_share_a_results_file():
    with open_journal(Path("results.jsonl"), "first"):
        assert "another eval" in evaluate("--results", "results.jsonl").refusal


def test_memory_does_not_grow_with_the_data_set(monkeypatch):
    append = Journal.append

    def held(count):
        """At the last record, when no batch is in flight to blur the figure."""
        sizes = []

        def append_and_weigh(journal, record):
            append(journal, record)
            if record.index == count - 1:
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])

        monkeypatch.setattr(Journal, "append", append_and_weigh)
        Path("list.txt").write_text("data/1/0.png 1\n" * count)
        tracemalloc.start()
        try:
            assert evaluate("--threads", "1", source="list.txt").json["images"] == count
        finally:
            tracemalloc.stop()
        return sizes[0]

    held(1)
    assert held(2000) < held(200) + 1800 * 100  # less than a record for each image more


def test_what_cannot_be_evaluated_is_refused():
    assert "not a regular file" in evaluate("--results", "/dev/null").refusal
    assert "absent does not exist" in evaluate(source="absent").refusal
    assert "a folder for each class" in evaluate(source="data/1").refusal
    Path("list.txt").write_text("absent.png 1")
    assert "none of the images" in evaluate(source="list.txt").refusal
    save_model("m.onnx", [make_node("Relu", ["x"], ["y"])], {"x": [1, 3, 8, 8]}, {"y": None})
    assert "[1, 3, 8, 8]" in evaluate().refusal


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("m data --ray", "m data --ray=local"),
        ("--ray m data", "--ray=local m data"),
        ("--ray auto m", "--ray auto m"),
        ("--ray head:6379 m", "--ray head:6379 m"),
    ],
)
def test_the_address_of_ray_is_optional(given, meant):
    assert with_ray_address(given.split()) == meant.split()


@pytest.mark.parametrize(
    "wrong",
    [{"top": 5}, {"top": []}, {"top": [[99]]}, {"top": [["0"]]}, {"label": 7}, {"error": 1}],
)
def test_a_record_with_wrong_content_is_scored_again(wrong):
    results = Path("results.jsonl")
    evaluate("--results", results)
    whole = results.read_text()
    header, first, *others = whole.splitlines(keepends=True)
    results.write_text("".join([header, json.dumps(json.loads(first) | wrong), "\n", *others]))
    assert evaluate("--results", results).json.items() >= EXPECTED.items()
    assert results.read_text() == whole


def test_a_cache_that_cannot_be_written_costs_only_resuming():
    Path("cache").write_text("a file, which stops even root")
    result = evaluate()
    assert result.json.items() >= EXPECTED.items()
    assert "cannot be resumed" in result.err
