"""A server on a thread of this process, and clients for it. All stay on loopback."""

import http.client
import json
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np

from im2cube.cli.flags import PhotoFlags, SharedFlags
from im2cube.cli.serve import EXTRA, cards_for, load_models
from im2cube.serve.access import AccessRules
from tests.models import Net
from tests.support import require


def require_extra():
    require(all(map(find_spec, (*EXTRA, "tritonclient"))), "the extra `serve` is not installed")


def save_net(path, batch="N"):
    """A conv over any width, with a fixed batch written into a Reshape as exporters do."""
    net = Net()
    x = net.input((1, 3, 4, 6), declared=[batch, 3, 4, "W"])
    pooled = net.GlobalAveragePool(net.conv(x, 3, 8, 3, pads=[1] * 4))
    net.Reshape(pooled, [batch if isinstance(batch, int) else 0, 8])
    net.save(path)
    return path


def image(seed, items=1, width=6):
    return np.random.default_rng(seed).standard_normal((items, 3, 4, width), np.float32)


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


class Client:
    """Requests to one server, each on a connection of its own."""

    def __init__(self, url):
        self.address = url.removeprefix("http://")

    def triton(self):
        from tritonclient.http import InferenceServerClient

        return InferenceServerClient(self.address)

    def infer(self, model, x, binary=True, **options):
        """The first output, by way of `tritonclient`."""
        from tritonclient.http import InferInput
        from tritonclient.utils import np_to_triton_dtype

        tensor = InferInput("x", list(x.shape), np_to_triton_dtype(x.dtype))
        with self.triton() as client:
            result = client.infer(model, [tensor.set_data_from_numpy(x, binary)], **options)
        return result.as_numpy(result.get_response()["outputs"][0]["name"])

    def send(self, path, body=None, **headers):
        """The status and the text of an answer. A dict is sent as JSON."""
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, body, named)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name):
        lines = self.send("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"im2cube_{name}"))


@contextmanager
def serving(*models, token=None, max_body=1 << 20, max_queue=64, preprocess=None, **flags):
    require_extra()
    from im2cube.serve.server import Server

    shared = SharedFlags(**{"device": "cpu", "threads": 1} | flags)
    loaded = load_models(list(map(str, models)), shared, PhotoFlags(preprocess=preprocess))
    access = AccessRules("127.0.0.1", 0, token, max_body, max_queue)
    server, url = Server(loaded, cards_for(loaded, shared), access), Future()
    thread = threading.Thread(target=server.run, args=[url.set_result])
    thread.start()
    try:
        wait_until(lambda: url.done() or not thread.is_alive())
        yield Client(url.result(0))
    finally:
        server.stop()
        thread.join()
