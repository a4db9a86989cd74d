import json
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from im2cube.a2.tiling import search
from tests.cli.support import cli
from tests.models import Net


def classifier(batch=1, host_step=False, side=4):
    """A conv and a head, behind a Reshape that has a fixed batch size written into it."""
    net = Net()
    x = net.input((1, 3, 4, 4), declared=[batch, 3, side, side])
    x = net.Relu(net.conv(x, 3, 16, 3, pads=[1] * 4))
    x = net.GlobalAveragePool(net.Asinh(x) if host_step else x)
    x = net.Reshape(x, [batch if isinstance(batch, int) else -1, 16])
    net.Gemm(x, net.random(16, 10), net.random(10))
    return net


def compiled(net, *flags, folder="folder"):
    result = cli("compile", net.save(Path("m.onnx")), "-o", folder, *flags)
    assert result.status == 0, result.err
    return Path(folder)


def images(batch, side=4):
    return {"x": np.random.default_rng(batch).standard_normal((batch, 3, side, side), np.float32)}


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@contextmanager
def no_search():
    """Fail if a tiling is searched for, or taken from any cache but a folder's."""
    with mock.patch.object(search, "_cached", side_effect=AssertionError("it searched")):
        yield
