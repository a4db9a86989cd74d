"""What the server answers to good and to bad requests."""

import base64
import gzip
import io
import json
import re
import socket

import numpy as np
import pytest
from PIL import Image

import im2cube
from tests.inputs.support import COLOURS
from tests.models import Net
from tests.serve.support import image, save_net, serving

INFER = "/v2/models/m/infer"
ODD_NAME = 'a "模型"\n#1'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    save_net(folder / "m.onnx")
    save_net(folder / f"{ODD_NAME}.onnx")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving(*folder.iterdir(), preprocess="tensorflow", device="numpy", batch=2) as client:
        yield client


def encoded(colour, size=(9, 7), kind="PNG"):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), kind)
    return file.getvalue()


def request(**changes):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3, 4, 1], "data": [0.5] * 12}
    return {"inputs": [tensor | changes]}


def test_tritonclient_reads_health_and_metadata(client):
    with client.triton() as triton:
        assert triton.is_server_live() and triton.is_server_ready()
        assert triton.is_model_ready("m", "1") and triton.is_model_ready(ODD_NAME)
        assert not triton.is_model_ready("m", "2") and not triton.is_model_ready("other")
        assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
        (described,) = triton.get_model_metadata("m")["inputs"]
        assert described == {"name": "x", "datatype": "FP32", "shape": [-1, 3, 4, -1]}
        with pytest.raises(Exception, match="404"):
            triton.load_model("m")


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_tensors_come_as_bytes_or_as_json(client, folder, binary, compression):
    from tritonclient.http import InferRequestedOutput

    x, session = image(0, width=99), im2cube.Session(folder / "m.onnx", "numpy")
    outputs = [InferRequestedOutput(session.get_outputs()[0].name, binary)]
    answer = client.infer(
        "m", x, binary, outputs=outputs, request_compression_algorithm=compression
    )
    assert answer.tobytes() == session.run(None, {"x": x})[0].tobytes()


def test_a_photo_gets_the_preprocessing_that_python_gives(client, folder, tmp_path):
    photos, session = list(map(encoded, COLOURS[1:3])), im2cube.Session(folder / "m.onnx", "numpy")
    x = np.concatenate([im2cube.preprocess(session, photo, "tensorflow") for photo in photos])
    assert x[0, :, 0, 0].tolist() == pytest.approx([-1, -1, 1])
    (expected,) = session.run(None, {"x": x})
    np.testing.assert_allclose(client.infer("m", np.array(photos, object)), expected, atol=1e-6)
    as_text = request(datatype="BYTES", shape=[1], data=[base64.b64encode(photos[0]).decode()])
    answer = json.loads(client.send(INFER, as_text | {"id": "é\n"})[1])
    assert answer["id"] == "é\n"
    np.testing.assert_allclose(answer["outputs"][0]["data"], expected[0], atol=1e-6)

    (tmp_path / "blue.png").write_bytes(photos[0])
    assert (im2cube.preprocess(session, tmp_path / "blue.png", "tensorflow") == x[0]).all()
    with pytest.raises(im2cube.Error, match="does not say how"):
        im2cube.preprocess(session, photos[0])


def as_photo(data):
    return request(datatype="BYTES", shape=[1], data=[base64.b64encode(data).decode()])


def test_a_photo_of_a_size_that_the_model_cannot_take_is_told_one_that_it_can(tmp_path):
    net = Net()
    x = net.input((1, 3, 8, 8), declared=[1, 3, "H", "W"])
    halved = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    net.Add(x, net.Resize(halved, "", np.array([1, 1, 2, 2], np.float32)))
    net.save(model := tmp_path / "m.onnx")
    odd, advice = encoded(COLOURS[1], (71, 30)), "image of 71×30 in input 'x'; .* such as 64×32\n"
    session = im2cube.Session(model, "numpy")
    with pytest.raises(im2cube.Error, match=f"{advice}At this size, node .*Add"):
        session.run(None, {"x": im2cube.preprocess(session, odd, "raw")})
    with serving(model, preprocess="raw", device="numpy", batch=1) as client:
        status, text = client.send(INFER, as_photo(odd))
        assert status == 400 and re.search(advice, json.loads(text)["error"])
        assert client.send(INFER, as_photo(encoded(COLOURS[1], (64, 32))))[0] == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "Invalid JSON"),
        (b"[" * 9999, "Invalid JSON"),
        ({}, "inputs: Field required"),
        ({"inputs": request()["inputs"] * 2}, "given twice"),
        (request(name="y"), "inputs are 'x'; got 'y'"),
        (request(datatype="FP8"), "must be one of BOOL"),
        (request(datatype="INT32", data=[1] * 12), "must have type float32"),
        (request(datatype="UINT8", data=[256] * 12), "from 0 to 255"),
        (request(datatype="UINT8", data=[0.5] * 12), "must be UINT8 values"),
        (request(shape=[1, 3, -4, -1]), "inputs.0.shape.2"),
        (request(shape=[1, 4, 3, 1]), "must have shape"),
        (request(shape=[0, 3, 4, 1 << 40], data=[]), "too large"),
        (request(data=[1, 2]), "takes 12 values; got 2"),
        (request(data=[[1, 2], [3]]), "got a list"),
        (request(data=["1"] * 12), "got a str"),
        (request(data=None), "neither data nor"),
        (request(parameters={"binary_data_size": 48}), "0 bytes are left"),
        (request() | {"outputs": [{"name": "conv1_out"}]}, "no output 'conv1_out'"),
        (request() | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}, "classif"),
        (request(datatype="BYTES", shape=[1 << 17]), "65,536 elements"),
        (request(datatype="BYTES", shape=[1], data=["photo.jpg"]), "base64"),
        (as_photo(encoded("red", kind="EPS")), "none of the formats"),
        (as_photo(encoded("red", (99, 99), "BMP")[:999]), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_input_gets_400_with_the_cause(client, body, cause):
    status, text = client.send(INFER, body)
    assert status == 400 and cause in json.loads(text)["error"]


@pytest.mark.parametrize(
    ("tensor", "data", "cause"),
    [
        ({}, bytes(47), "takes 48 bytes; got 47"),
        ({"datatype": "BYTES", "shape": [1]}, b"\xff\xff\xff\xffabc", "do not add up"),
        ({"parameters": {}}, bytes(3), "3 bytes that belong to no input"),
    ],
)
def test_binary_tensors_must_fill_the_body(client, tensor, data, cause):
    header = json.dumps(request(**{"parameters": {"binary_data_size": len(data)}} | tensor))
    body, length = header.encode() + data, len(header)
    status, text = client.send(INFER, body, Inference_Header_Content_Length=length)
    assert status == 400 and cause in text
    assert client.send(INFER, body, Inference_Header_Content_Length=-1)[0] == 400


def test_what_is_too_large_gets_413(client):
    host, port = client.address.split(":")
    with socket.create_connection((host, int(port)), 60) as connection:  # no body follows
        connection.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: 1048577\r\n\r\n".encode())
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    for body, headers, cause in [
        (iter([bytes(1 << 19)] * 3), {}, "the body is over the limit of 1 MiB"),
        (gzip.compress(bytes(1 << 24)), {"Content_Encoding": "gzip"}, "the inflated body"),
        (as_photo(encoded("red", (1000, 1000))), {}, "a decoded photo of 1000x1000"),
        (as_photo(encoded("red", (30_000, 1))), {}, "the tensor of the photos"),
    ]:
        status, text = client.send(INFER, body, **headers)
        assert status == 413 and cause in text
    assert client.metric("open_requests") == 0


def test_metrics_hold_only_the_models_own_names(client):
    from prometheus_client.parser import text_string_to_metric_families

    client.infer(ODD_NAME, image(0))
    assert client.send("/v2/models/stranger/infer", request())[0] == 404
    families = text_string_to_metric_families(client.send("/metrics")[1])
    names = {sample.labels.get("model") for family in families for sample in family.samples}
    assert ODD_NAME in names and "stranger" not in names
