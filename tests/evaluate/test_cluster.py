import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from im2cube import Error
from im2cube.cluster import actor_needs, worker_count
from im2cube.common.options import Options
from im2cube.evaluate.cluster import RayScorer
from im2cube.evaluate.scoring import Job
from tests.cli.support import cli, command
from tests.evaluate.support import save_data_set
from tests.inputs.support import save_colour_model
from tests.support import require

LINES = 300  # of each image in the list


def titles_and_addresses(driver):
    """The command line of each process that the driver started, and all their sockets' ends."""
    titles, addresses = {}, set()
    for child in psutil.Process(driver.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            titles[child] = " ".join(child.cmdline()[:3])
            ends = (end for each in child.net_connections() for end in (each.laddr, each.raddr))
            addresses |= {end.ip.removeprefix("::ffff:") for end in ends if end}
    return titles, addresses


def test_ray_gives_the_same_results_though_a_worker_is_killed(tmp_path, monkeypatch):
    require(find_spec("ray"), "the extra `ray` is not installed")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    save_colour_model("m.onnx")
    files = sorted(save_data_set(Path("data")).glob("*/*"))
    Path("list.txt").write_text("".join(f"{file} {file.parent.name}\n" for file in files) * LINES)
    args = ("list.txt", "--max-skipped", "10%", "--json", "-", "--results")
    alone = cli("eval", "m.onnx", *args, "alone.jsonl")
    cli("compile", "m.onnx", "-o", "compiled")  # which is the same model, with more to send

    shared, whole = Path("shared.jsonl"), Path("alone.jsonl").read_bytes()
    on_ray = command("eval", "compiled", *args, shared, "--ray", "--workers", 2)
    with Path("out.json").open("w") as out, subprocess.Popen(on_ray, stdout=out) as driver:
        try:
            while not shared.exists() or shared.stat().st_size < 999:
                assert driver.poll() is None
                time.sleep(0.01)
            titles, addresses = titles_and_addresses(driver)
            next(child for child, title in titles.items() if "MapWorker" in title).kill()
            assert shared.stat().st_size < len(whole) / 2
            assert driver.wait(200) == 0
        finally:
            driver.kill()
    assert (Path("out.json").read_text(), shared.read_bytes()) == (alone.out, whole)
    assert addresses == {"127.0.0.1"}
    assert not any("dashboard.py" in title for title in titles.values())


@pytest.mark.parametrize(
    ("devices", "wanted", "workers"),
    [
        ([Options("npu")], None, 8),
        ([Options("cpu"), Options("npu")], None, 8),
        ([Options("cpu", threads=4)], None, 48),
        ([Options("sim")], 5, 5),
    ],
)
def test_a_worker_for_each_card_or_core(devices, wanted, workers):
    needs = actor_needs(devices)
    assert worker_count(needs, {"CPU": 192.0, "NPU": 8.0}, wanted) == workers


@pytest.mark.parametrize(("visible", "card"), [("5", 0), ("4,5,6", 1), ("", 5)])
def test_an_actor_takes_the_card_that_ray_assigned(monkeypatch, visible, card):
    context = SimpleNamespace(get_accelerator_ids=lambda: {"GPU": [], "NPU": ["5"]})
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(get_runtime_context=lambda: context))
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", visible)
    actor = RayScorer(Job(None, None, [Options("npu", device_id=3)], None))
    assert [options.device_id for options in actor._job.devices] == [card]


def test_workers_that_could_never_start_are_refused():
    with pytest.raises(Error, match="1 of Ray's NPU resource; the cluster has 0"):
        worker_count({"CPU": 1, "NPU": 1}, {"CPU": 4.0}, None)


def test_an_address_where_nothing_listens_is_refused_at_once(tmp_path):
    require(find_spec("ray"), "the extra `ray` is not installed")
    args = ("eval", save_colour_model(tmp_path / "m.onnx"), save_data_set(tmp_path / "data"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"no Ray cluster answers at {address}" in cli(*args, "--ray", address).refusal
        assert "--ray auto" in cli(*args, "--ray", f"ray://{address}").refusal
