import json
import re
import shlex
import socket

import numpy as np
import pytest
from safetensors.numpy import save_file

from im2cube.cli import demo
from im2cube.zoo.build import seeded_weights
from im2cube.zoo.families import build_network
from im2cube.zoo.recipes import read_recipe
from tests.cli.support import cli, cli_process

RECIPE = read_recipe("mobilenet-v2")
SMALL = "demo", "--shape", "input:1,3,32,32"


def test_the_demo_runs_validates_and_times_on_one_screen(tmp_path):
    run = cli(*SMALL, "--untrained", "--json", tmp_path / "d.json", "--html", tmp_path / "d.html")
    result = json.loads((tmp_path / "d.json").read_text())
    assert (run.status, result["device"], result["bench"]["timing"]) == (0, "sim", "modelled")
    assert result["validate"]["passed"] and result["untrained"]
    assert run.err == "Using untrained weights, which name no class.\n"
    assert result["run"]["results"][0]["top"][0]["label"] not in run.out
    lines = run.out.splitlines()
    assert len(lines) <= 22 and max(map(len, lines)) <= 100
    assert "\nPASS" in run.out and "Latency, modelled" in run.out
    slowest = sorted(result["bench"]["layers"], key=lambda layer: -layer["own_us"])[:5]
    shown = [int(index) for index in re.findall(r"^ ?(\d+)  ", run.out, re.MULTILINE)]
    assert shown == [layer["step"] for layer in slowest]
    assert "Roofline, modelled" in (tmp_path / "d.html").read_text(encoding="utf-8")
    suggested = shlex.split(lines[-1], comments=True)[1:]
    assert cli(*suggested, *SMALL[1:], "--repeats", 1).status == 0


@pytest.fixture
def weights_file(hub):
    (hub[0] / RECIPE.hub).mkdir(parents=True)
    return hub[0] / RECIPE.hub / "model.safetensors"


def test_the_demo_names_a_class_with_the_hubs_weights(hub, weights_file):
    weights = dict(seeded_weights(build_network(RECIPE.architecture, 1000).parameters))
    weights["classifier.bias"] = np.eye(1000, dtype=np.float32)[967] * 50
    save_file(weights, weights_file)
    run = cli_process(*SMALL, "--device", "cpu", **hub[1])
    assert run.status == 0 and "coffee.png: espresso 100.0%" in run.out
    assert "untrained" not in run.out + run.err


@pytest.mark.parametrize(("content", "cause"), [(b"", "404"), (b"<html>", "safetensors")])
def test_the_demo_goes_on_without_weights_and_says_why(hub, weights_file, content, cause):
    weights_file.write_bytes(content)
    run = cli_process(*SMALL, "--device", "cpu", **hub[1])
    assert run.status == 0 and "PASS" in run.out and "coffee.png" not in run.out
    assert cause in next(line for line in run.err.splitlines() if "untrained weights" in line)


def test_the_demo_gives_up_on_a_silent_hub(hub, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = hub[1] | {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", variables["HF_HOME"])
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr(demo, "HUB_PATIENCE", 1)
        run = cli(*SMALL, "--device", "cpu")
    assert run.status == 0 and "the hub was silent for 1 s" in run.err


def test_weights_that_the_user_gave_are_never_replaced(tmp_path):
    assert "missing" in cli("demo", "--weights", tmp_path / "missing.safetensors").refusal
