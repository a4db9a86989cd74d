"""Requests that run together get their own answers, and their own errors."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from im2cube import Session
from im2cube.errors import SteppedDownWarning
from tests.models import Net
from tests.npu.fixtures import acl, cann, cann_home  # noqa: F401
from tests.serve.support import image, save_net, serving, wait_until


@contextmanager
def held_up(monkeypatch):
    """Keeps every run waiting until the block ends."""
    go, run = threading.Event(), Session.run
    monkeypatch.setattr(Session, "run", lambda *args: go.wait(60) and run(*args))
    try:
        yield
    finally:
        go.set()


def together(client, monkeypatch, inputs):
    """The futures of requests that all wait while the card is busy with a copy of the first."""
    with ThreadPoolExecutor(len(inputs) + 1) as pool, held_up(monkeypatch):
        futures = []
        for x in (inputs[0], *inputs):
            futures.append(pool.submit(client.infer, "m", x))
            wait_until(lambda: client.metric("open_requests") == len(futures))
    return futures[1:]


@pytest.mark.parametrize("batch", ["N", 1])
def test_waiting_requests_of_one_shape_run_as_one_batch(tmp_path, monkeypatch, batch):
    inputs = [image(0), image(1, items=2), image(2, width=9), image(3), image(4, items=11)]
    with Session(save_net(tmp_path / "open.onnx"), "numpy") as reference:
        expected = [reference.run(None, {"x": x})[0] for x in inputs]
    with serving(save_net(tmp_path / "m.onnx", batch), shape=["x:1,3,4,6"]) as client:
        for future, wanted in zip(together(client, monkeypatch, inputs), expected, strict=True):
            np.testing.assert_allclose(future.result(), wanted, atol=1e-5)
        assert (client.metric("batch_items_count"), client.metric("batch_items_sum")) == (4, 17)


def test_items_that_would_mix_run_alone(tmp_path, monkeypatch):
    net = Net()
    net.Softmax(net.input(image(0), declared=["N", 3, 4, 6]), axis=0)
    net.save(tmp_path / "m.onnx")
    with pytest.warns(match="works across the items"), serving(tmp_path / "m.onnx") as client:
        for future in together(client, monkeypatch, [image(seed) for seed in range(3)]):
            assert (future.result() == 1).all()


def test_each_shape_needs_its_own_proof(tmp_path, monkeypatch):
    net = Net()  # it has no usual shape, so nothing is known of it at the start
    net.Softmax(net.input((1, 4), declared=["N", "T"]), axis=0)
    net.save(tmp_path / "m.onnx")
    with pytest.warns(match="not warmed"), serving(tmp_path / "m.onnx") as client:
        client.infer("m", net.feeds["x"])
        for future in together(client, monkeypatch, [net.random(1, 4) for _ in range(3)]):
            assert (future.result() == 1).all()


@pytest.mark.filterwarnings("ignore:cpu cannot run")
def test_a_bad_request_does_not_fail_its_neighbours(tmp_path, monkeypatch):
    net = Net()
    table = net.random(5, 2)
    net.Gather(table, net.input(np.zeros((1, 1), np.int64), declared=["N", 1]))
    net.save(tmp_path / "m.onnx")
    with serving(tmp_path / "m.onnx", device="numpy") as client:
        first, bad, last = together(client, monkeypatch, [np.array([[i]]) for i in (1, 99, 4)])
    assert (first.result() == table[1]).all() and (last.result() == table[4]).all()
    assert bad.exception().status() == "400" and "gather1" in bad.exception().message()


def test_a_new_shape_does_not_hold_up_a_known_one(tmp_path, monkeypatch):
    go, run = threading.Event(), Session.run

    def slow_if_new(session, names, feeds):
        assert feeds["x"].shape[-1] == 6 or go.wait(60)
        return run(session, names, feeds)

    monkeypatch.setattr(Session, "run", slow_if_new)
    model = save_net(tmp_path / "m.onnx")
    with serving(model, shape=["x:1,3,4,6"]) as client, ThreadPoolExecutor(1) as pool:
        new = pool.submit(client.infer, "m", image(0, width=7))
        wait_until(lambda: client.metric("open_requests") == 1)
        assert client.infer("m", image(0)).shape == (1, 8) and not new.done()
        go.set()


def test_a_full_queue_gets_503(tmp_path, monkeypatch):
    model = save_net(tmp_path / "m.onnx")
    with serving(model, max_queue=2) as client, ThreadPoolExecutor(2) as pool:
        with held_up(monkeypatch):
            accepted = [pool.submit(client.infer, "m", image(0)) for _ in range(2)]
            wait_until(lambda: client.metric("open_requests") == 2)
            assert client.send("/v2/models/m/infer", {})[0] == 503
        assert [future.result().shape for future in accepted] == [(1, 8)] * 2


def sixteen_clients(client, session, rounds):
    def ask(number):
        return [client.infer("m", image(100 * number + turn)) for turn in range(rounds)]

    with ThreadPoolExecutor(16) as pool:
        for number, answers in enumerate(pool.map(ask, range(16))):
            inputs = np.concatenate([image(100 * number + turn) for turn in range(rounds)])
            (expected,) = session.run(None, {"x": inputs})
            np.testing.assert_allclose(np.concatenate(answers), expected, atol=3e-3)


def test_sixteen_clients_get_their_own_answers(tmp_path):
    model = save_net(tmp_path / "m.onnx")
    with serving(model, shape=["x:1,3,4,6"]) as client, Session(model, "numpy") as session:
        sixteen_clients(client, session, rounds=8)


def test_eight_cards_share_the_work_and_one_fails(tmp_path, acl):  # noqa: F811
    acl.cards, model = 8, save_net(tmp_path / "m.onnx")
    with serving(model, device="npu", batch=2, shape=["x:1,3,4,6"]) as client:
        assert client.metric("working_cards") == 8 == len(+acl.device_users)
        with Session(model, "numpy") as session:
            sixteen_clients(client, session, rounds=1)

        answer, contexts, faults = acl._answer, [], [1]

        def fail_on_one_card(method, args, in_context):
            if method.__name__ == "synchronize_stream" and faults[0]:
                contexts.append(acl._context)
                if acl._context == contexts[0]:
                    acl.fail_call, faults[0] = len(acl.calls), faults[0] - 1
            return answer(method, args, in_context)

        acl._answer = fail_on_one_card
        with pytest.warns(SteppedDownWarning):  # one fault is not yet a failed card
            assert client.infer("m", image(0)).shape == (1, 8)
        assert client.send("/v2/health/ready")[0] == 200

        contexts[:], faults[0] = [], 99
        with pytest.raises(Exception, match=r"\[503\] card \d has failed"):
            client.infer("m", image(0))
        assert [client.send(f"/v2/health/{each}")[0] for each in ("live", "ready")] == [200, 503]
        assert client.metric("working_cards") == 7 and client.infer("m", image(0)).shape == (1, 8)
        faults[0] = 0
