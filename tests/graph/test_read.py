import numpy as np
import onnx
import pytest
from onnx import helper

from im2cube.errors import ModelError
from im2cube.graph.load import load_model
from im2cube.model import read
from tests.models import Net


def conv_net():
    net = Net()
    net.conv(net.input((1, 4, 8, 8)), 4, 6, 3)
    return net


def save_external(path):
    path.parent.mkdir(exist_ok=True)
    proto = conv_net().model()
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_a_path_bytes_and_a_proto_load_alike(tmp_path):
    proto = conv_net().model()
    path = conv_net().save(tmp_path / "模型 1.ONNX")
    for source in (path, str(path), proto.SerializeToString(), proto):
        model = load_model(source)
        assert [node.name for node in model.nodes] == ["conv1"]
        assert model.initializers["c0"].shape == (6, 4, 3, 3)
    assert proto == conv_net().model()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04data.pkl", "PyTorch checkpoint"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x08\x07", "no graph"),
        (b"plain words", "not an ONNX model"),
    ],
)
def test_other_kinds_of_file_are_named(content, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(content)


def test_what_is_not_a_file_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"not found: .*absent\.onnx"):
        load_model(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="directory"):
        load_model(tmp_path)
    with pytest.raises(ModelError, match="got int"):
        load_model(3)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(ModelError, match="too large: 3 GiB"):
        load_model(tmp_path / "huge.onnx")


def test_external_data_may_be_linked_as_in_a_download_cache(tmp_path):
    blob = save_external(tmp_path / "blobs" / "model.onnx")
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "weights.bin").symlink_to(blob.with_name("weights.bin"))
    (snapshot / "model.onnx").symlink_to(blob)
    expected = load_model(conv_net().model()).initializers["c0"]
    np.testing.assert_array_equal(load_model(snapshot / "model.onnx").initializers["c0"], expected)


def test_external_data_may_not_be_a_link_out_of_the_folder(tmp_path):
    path = save_external(tmp_path / "inner" / "model.onnx")
    data = path.with_name("weights.bin")
    data.symlink_to(data.rename(tmp_path / "elsewhere.bin"))
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(path)


def test_external_data_must_be_whole_and_needs_a_path(tmp_path):
    path = save_external(tmp_path / "model.onnx")
    with pytest.raises(ModelError, match="give the model's path"):
        load_model(path.read_bytes())
    path.with_name("weights.bin").write_bytes(bytes(100))
    with pytest.raises(ModelError, match=r"weights\.bin.*truncated: it has 100 bytes"):
        load_model(path)


def with_functions(bodies):
    """A model that calls f0. Each function applies the operators of its body in turn."""
    net = Net()
    net.node("f0", net.input((2, 3)), domain="local")
    proto = net.model()
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for index, body in enumerate(bodies):
        nodes = [
            helper.make_node(op, [f"t{i}"], [f"t{i + 1}"], domain="local" if op[0] == "f" else "")
            for i, op in enumerate(body)
        ]
        proto.functions.append(
            helper.make_function(
                "local", f"f{index}", ["t0"], [f"t{len(body)}"], nodes, proto.opset_import
            )
        )
    return proto


def test_local_functions_are_inlined():
    model = load_model(with_functions([["f1", "Relu", "f1"], ["Sigmoid"]]))
    assert [node.op_type for node in model.nodes] == ["Sigmoid", "Relu", "Sigmoid"]


def test_functions_are_counted_before_they_are_inlined():
    doubling = [[f"f{index + 1}"] * 2 for index in range(40)]
    with pytest.raises(ModelError, match="1,099,511,627,776 nodes; the limit is 100,000"):
        read.read_proto(with_functions([*doubling, ["Relu"]]))
    with pytest.raises(ModelError, match="calls itself"):
        read.read_proto(with_functions([["f1"], ["f0"]]))
