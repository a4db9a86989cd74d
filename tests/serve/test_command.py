"""`im2cube serve`: who may connect, how it ends, and Ray."""

import json
import re
import select
import signal
import socket
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest

from im2cube import Session, preprocess
from im2cube.serve.access import address_and_token
from tests.cli.support import cli, command
from tests.deploy.test_page import PAGE, run_commands
from tests.evaluate.test_cluster import titles_and_addresses
from tests.serve.support import Client, image, require_extra, save_net, serving, wait_until
from tests.support import require
from tests.test_docs import BLOCK, fresh_clone, scratch_folder  # noqa: F401


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("IM2CUBE_TOKEN", raising=False)


@contextmanager
def started(*args):
    require_extra()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("serve", *args), **pipes) as process:
        try:
            assert select.select([process.stdout], [], [], 100)[0]
            line = process.stdout.readline()
            assert "http://127.0.0.1:" in line, process.stderr.read()
            yield process, Client(line.split()[-1])
        finally:
            process.kill()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "0"])
def test_any_address_but_loopback_demands_a_token(monkeypatch, host):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it must bind nothing"))
    assert "needs a token" in cli("serve", "m.onnx", "--host", host).refusal
    assert address_and_token(host, None, no_auth=True)[1] is None
    monkeypatch.setenv("IM2CUBE_TOKEN", "secret")
    assert address_and_token(host, None, no_auth=False)[1] == b"secret"


def test_a_token_is_one_word(tmp_path):
    (file := tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    assert address_and_token("127.0.0.1", file, no_auth=False) == ("127.0.0.1", b"secret")
    for text in ("\n", "secret\nother"):
        file.write_text(text)
        refusal = cli("serve", "m.onnx", "--token-file", file).refusal
        assert "one word" in refusal and "secret" not in refusal


def test_only_health_is_open_without_the_token(tmp_path):
    with serving(save_net(tmp_path / "m.onnx"), token=b"secret", batch=1) as client:
        assert client.send("/v2/health/ready")[0] == 200
        for path, body in [("/metrics", None), ("/v2/models/m", None), ("/v2/models/m/infer", {})]:
            for header in ("", "Bearer", "Bearer secre", "Bearer sécret", "Basic secret"):
                assert client.send(path, body, Authorization=header)[0] == 401
        assert client.infer("m", image(0), headers={"Authorization": "Bearer secret"}).size == 8


def test_mistakes_are_refused_before_it_serves(tmp_path):
    require_extra()
    model = save_net(tmp_path / "m.onnx")
    assert "two models have the name 'm'" in cli("serve", model, model).refusal
    assert "which no model has" in cli("serve", model, "--shape", "y:1,2").refusal
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("serve", model, "--port", taken.getsockname()[1]).refusal


def test_sigterm_finishes_what_was_accepted(tmp_path):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3, 4, 6], "data": image(0).tolist()}
    body = json.dumps({"inputs": [tensor]}).encode()
    with started(save_net(tmp_path / "m.onnx"), "--port", 0, "--batch", 1) as (process, client):

        def is_refusing():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(client.address.split(":")[1]))) != 0

        def interrupted():
            yield body[:9]
            wait_until(lambda: client.metric("open_requests") == 1)
            process.send_signal(signal.SIGTERM)
            wait_until(is_refusing)
            yield body[9:]

        assert client.send("/v2/models/m/infer", interrupted())[0] == 200
        assert (process.wait(60), process.stderr.read()) == (0, "")


@pytest.mark.usefixtures("scratch_folder")
def test_the_deployment_page_serves_a_photo():
    (_, serve), (_, ask) = [each[1:] for each in BLOCK.findall(PAGE) if "tests/serve" in each[0]]
    run_commands(re.search(r"^im2cube compile model\.onnx .*", PAGE, re.MULTILINE)[0])
    with started(*serve.replace("8000", "0").split()[2:]) as (_, client):
        exec(ask.replace("127.0.0.1:8000", client.address), answered := {})
    session = Session("classifier")
    (expected,) = session.run(None, {"input": preprocess(session, "photo.jpg")})
    np.testing.assert_allclose(answered["scores"], expected, atol=1e-5)


def test_ray_serves_the_same_application_on_loopback(tmp_path, monkeypatch):
    require(find_spec("ray") and find_spec("fastapi"), "the extra `ray` is not installed")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    monkeypatch.setenv("IM2CUBE_TOKEN", "secret")
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
    model, token = save_net(tmp_path / "m.onnx"), {"Authorization": "Bearer secret"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with started(model, "--port", port, "--batch", 2, "--ray") as (process, client):
        (expected,) = Session(model, "numpy").run(None, {"x": image(0)})
        np.testing.assert_allclose(client.infer("m", image(0), headers=token), expected, atol=1e-5)
        assert client.send("/v2/models/m/infer", {})[0] == 401
        assert client.send("/v2/models/m/infer", {}, **token)[0] == 400
        titles, addresses = titles_and_addresses(process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(100) == 0 and "secret" not in process.stderr.read()
    assert addresses == {"127.0.0.1"}
    assert sum("ServeReplica" in title for title in titles.values()) == 1
