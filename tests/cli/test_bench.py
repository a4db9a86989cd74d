import csv
import json
import re
from collections import defaultdict
from itertools import pairwise

import pytest

from tests.bench.test_run import around_a_host_step
from tests.cli.support import cli
from tests.validate.support import block


@pytest.fixture
def model(tmp_path):
    return block().save(tmp_path / "block.onnx")


@pytest.mark.parametrize(("device", "timing"), [("sim", "modelled"), ("cpu", "measured")])
def test_json_csv_and_table_agree(model, tmp_path, device, timing):
    files = ["--json", tmp_path / "b.json", "--csv", tmp_path / "b.csv"]
    shown = cli("bench", model, "--device", device, "--batch", 2, *files)
    result = json.loads((tmp_path / "b.json").read_text())
    assert (result["device"], result["timing"], result["batch"]) == (device, timing, 2)
    assert result["latency_us"] > 0 and (result["launches"] > 0 or device == "cpu")
    assert all({"nodes", "unit", "us", "macs", "bytes"} <= {*x} for x in result["layers"])
    with (tmp_path / "b.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["timing"], float(row["us"])) for row in csv.DictReader(file)]
    assert rows == [(timing, layer["us"]) for layer in result["layers"]]
    lines = shown.out.splitlines()
    assert timing in lines[0] and lines[-1].startswith(f"Latency, {timing}")
    own = ["mac", "mte2", "vec", "launch"] if device == "sim" else ["p90", "spread"]
    assert {"MACs", "bytes", "floor", "share", "bound", "tiling", *own} <= {*lines[1].split()}


def test_the_screen_ends_with_the_slowest_steps_and_what_was_fused(model):
    layers = cli("bench", model, "--json", "-").json["layers"]
    *_, legend, _, slowest, totals, _ = cli("bench", model, "--no-advice").out.split("\n\n")
    order = sorted(layers, key=lambda layer: -layer["own_us"])[:5]
    assert [int(row.split()[0]) for row in slowest.splitlines()[2:]] == [x["step"] for x in order]
    shares = re.findall(r"([\d.]+)%", totals)
    assert sum(map(float, shares)) == pytest.approx(100, abs=0.5) and "Conv, Clip" in totals
    assert {"own", "wait", "share", "bound"} <= {x.split(":")[0] for x in legend.splitlines()}


def test_a_latency_with_measured_host_steps_says_that_it_is_mixed(tmp_path):
    model, old = tmp_path / "host.onnx", tmp_path / "old.json"
    model.write_bytes(around_a_host_step(8).SerializeToString())
    cli("bench", model, "--json", old, "--csv", tmp_path / "t.csv", "--repeats", 3)
    stored = json.loads(old.read_text())
    assert stored["timing"] == "mixed"
    whole, parts = cli("bench", model, "--compare", old).out.splitlines()[-2:]
    assert whole.startswith("Latency, mixed:") and "a second" not in whole and "it was" in whole
    assert parts.startswith(f"The device, modelled: {stored['device_us']:.1f} µs. Host steps, meas")
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        assert all(
            (x["unit"] == "host") == (x["timing"] == "measured") for x in csv.DictReader(file)
        )
    del stored["device_us"], stored["host_us"]  # as the first release wrote it
    old.write_text(json.dumps(stored | {"timing": "modelled"}))
    again = cli("bench", model, "--compare", old)
    assert "it was" in again.out and "this is" not in again.err


def test_a_sweep_gives_what_each_batch_gives_alone():
    run = ["bench", "--conv", "c=16,h=8"]
    sweep = cli(*run, "--batches", "1,3", "--json", "-").json["sweep"]
    alone = cli(*run, "--batch", 3, "--json", "-").json
    assert [each["batch"] for each in sweep] == [1, 3]
    assert sweep[0]["device_us"] != sweep[1]["device_us"] == alone["latency_us"]
    rows = cli(*run, "--batches", "1,3").out.split("By batch size")[1].splitlines()
    assert rows[3].split()[::2][:2] == ["3", f"{3e6 / alone['latency_us']:,.0f}"]


@pytest.mark.parametrize(
    ("spec", "batch"),
    [
        ("edge,shape=20x30", 1),
        ("roll,shape=64,shifts=1", 1),
        ("roll,shape=4x6x8,shifts=1,dims=2", 4),
        ("im2col,shape=2x4x8x8,k=3", 2),
    ],
)
def test_only_a_batch_counts_as_one(spec, batch):
    assert cli("bench", "--op", spec, "--device", "numpy", "--json", "-").json["batch"] == batch


@pytest.mark.parametrize(
    ("spec", "shape", "macs"),
    [
        ("n=2,c=16,h=9,w=7,o=32,k=3,stride=2,pad=1,dilation=1,groups=1", [2, 32, 5, 4], 144),
        ("c=16, h=8, k=1x3, groups=16, pad=same", [1, 16, 8, 8], 3),
    ],
)
def test_one_conv(spec, shape, macs):
    [layer] = [x for x in cli("bench", "--conv", spec, "--json", "-").json["layers"] if x["macs"]]
    assert (layer["shape"], layer["macs"]) == (
        shape,
        macs * shape[0] * shape[1] * shape[2] * shape[3],
    )


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ("im2col,shape=1x4x8x8,k=3,pad=1,dtype=bool", [1, 36, 64]),
        ("roll,shape=4x6x8,shifts=1x-2,dims=0x2", [4, 6, 8]),
        ("edge,shape=20x30", [20, 30]),
    ],
)
def test_one_operator(device, spec, shape):
    layers = cli("bench", "--op", spec, "--device", device, "--json", "-").json["layers"]
    [layer] = [each for each in layers if each["nodes"]]
    assert (layer["nodes"], layer["shape"]) == ([spec.partition(",")[0]], shape)
    assert layer["unit"] != "host" and layer["us"] > 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "exactly one of"),
        (["m.onnx", "--conv", "c=1,h=1"], "exactly one of"),
        (["--conv", "h=8"], "c is missing"),
        (["--conv", "c=8,h=8,q=1"], "got 'q=1'"),
        (["--conv", "c=8,h=8,c=4"], "at most once"),
        (["--conv", "c=8,h=8.5"], "h must be whole numbers; got '8.5'"),
        (["--conv", "c=0,h=8"], "c must be a size from 1"),
        (["--conv", "c=8,h=8,groups=3"], "groups must divide"),
        (["--conv", "c=8,h=8,stride=0"], "stride"),
        (["--conv", "c=999999,h=8,k=7"], "limit"),
        (["--conv", f"c=8,h={10**30}"], "limit"),
        (["--conv", "c=8,h=8", "--batches", "1,x"], "--batches must be like"),
        (["--conv", "c=8,h=8", "--batches", "0,1"], "--batches must be like"),
        (["--conv", "c=8,h=8", "--batches", "1,2", "--batch", "2"], "not both"),
        (["--op", "sobel,shape=4x4"], "edge,shape="),
        (["--op", "roll,shape=4,shifts=1,dtype=object"], "dtype must be one of"),
        (["--op", "im2col,shape=1x1x8x8,k=300"], "255"),
    ],
)
def test_bad_subjects_are_refused(args, cause):
    assert cause in cli("bench", *args).refusal


def test_layers_by_pattern(model):
    run = ["bench", model, "--no-fuse", "--device", "cpu", "--json", "-"]
    layers = cli(*run, "--layer", "*.relu6", "--layer", "head").json["layers"]
    assert [x["nodes"] for x in layers] == [["expand.relu6"], ["dw.relu6"], ["head"]]
    assert "no node matches 'conv'" in cli(*run, "--layer", "conv").refusal


def test_compare_sums_the_old_steps_of_a_fused_one(model, tmp_path):
    path = tmp_path / "old.json"
    cli("bench", model, "--device", "cpu", "--no-fuse", "--json", path)
    old = json.loads(path.read_text())
    times = {layer["nodes"][0]: layer["us"] for layer in old["layers"]}
    new = cli("bench", model, "--device", "cpu", "--compare", path, "--json", "-").json
    assert new["old_latency_us"] == old["latency_us"]
    for layer in new["layers"]:
        assert layer["old_us"] == pytest.approx(sum(times[node] for node in layer["nodes"]))
    mixed = cli("bench", model, "--compare", path)
    assert "was measured on cpu" in mixed.err and "change" in mixed.out


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{}", "lacks 'device'"), ("[1]", "not a file from"), ('{"format_version": 2}', "version 2")],
)
def test_bad_baselines_are_refused(model, tmp_path, text, cause):
    (tmp_path / "old.json").write_text(text)
    assert cause in cli("bench", model, "--compare", tmp_path / "old.json").refusal


def test_a_trace_has_a_track_for_each_core_and_pipe(model, tmp_path):
    result = cli("bench", model, "--trace", tmp_path / "t.json", "--json", "-").json
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        track = names[event["pid"], 0], names[event["pid"], event["tid"]]
        tracks[track].append((event["ts"], event["ts"] + event["dur"]))
    assert {("AIC 0 (modelled)", "mac"), ("AIV 0 (modelled)", "mte3")} <= {*tracks}
    for spans in map(sorted, tracks.values()):
        # Perfetto drops slices that overlap.
        assert all(one[1] <= two[0] + 1e-9 for one, two in pairwise(spans))
        assert spans[-1][1] <= result["latency_us"] + 1e-3
