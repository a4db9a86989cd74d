"""`Session(FOLDER)`."""

import json
import pickle
import shutil
import warnings
import zlib
from base64 import b64decode
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from im2cube import Error, Session
from im2cube.errors import HostFallbackWarning, ReplanWarning
from im2cube.lowering.batch_pieces import Pieces
from im2cube.validate import validate
from tests.cli.support import cli
from tests.deploy.support import classifier, compiled, edit_manifest, images, no_search
from tests.models import Net

pytestmark = pytest.mark.filterwarnings("error")
FROZEN = Path(__file__).with_name("folder-version-1.json")


def one_by_one(net, feeds):
    results = []
    for item in feeds["x"]:
        net.feeds = {"x": item[None]}
        results += net.expected()
    return np.concatenate(results)


def assert_right(session, net, batch=1, side=4):
    feeds = images(batch, side)
    (actual,) = session.run(None, feeds)
    assert_allclose(actual, one_by_one(net, feeds), atol=0.05)
    return actual


@pytest.mark.parametrize(
    ("batch", "sizes"),
    [(1, (1,)), (5, (8,)), (9, (32,)), (33, (32, 1)), (64, (32, 32)), (70, (32, 32, 8))],
)
def test_a_batch_is_split_over_the_largest_size_and_padded_to_the_next(batch, sizes):
    assert Pieces.of(batch, (1, 8, 32)).sizes == sizes


@pytest.mark.parametrize("declared", [1, 4, "N"])
def test_any_batch_runs_with_no_search(declared):
    net = classifier()
    folder = compiled(classifier(declared), "--batches", "4,2")
    with no_search(), Session(folder, "sim") as session:
        assert not isinstance(session.get_inputs()[0].shape[0], int)
        batches = (1, 2, 3, 5, 5, 8)
        results = [assert_right(session, net, batch) for batch in batches]
        for one, (many,) in zip(results, session.run_many(map(images, batches)), strict=True):
            assert_array_equal(one, many)


def test_a_folders_plan_gives_the_bits_of_a_new_one():
    net = classifier("N")
    (stored,) = Session(compiled(net, "--batch", 3), "sim").run(None, images(3))
    assert stored.tobytes() == Session(net.model(), "sim").run(None, images(3))[0].tobytes()


def test_a_batch_that_is_sliced_to_fit_in_l2_is_planned_so():
    net = Net()
    net.Relu(net.input((1, 16, 4, 4), declared=["N", 16, 512, 512]))
    feeds = {"x": np.zeros((64, 16, 512, 512), np.float32)}
    expected = Session(net.model(), "sim").plan(feeds).steps
    folder = compiled(net, "--batch", 64)
    with no_search():
        assert Session(folder, "sim").plan(feeds).steps == expected
    assert "slices" in expected[0].tiling


@pytest.mark.parametrize("flattened", [False, True])
def test_items_that_mix_are_never_padded_or_split(flattened):
    net = Net()
    x = net.input((2, 3, 4, 4), declared=["N", 3, 4, 4])
    if flattened:  # with a fixed batch, this 1 would be taken for its size
        net.Reshape(net.Softmax(net.Reshape(x, [1, -1])), [-1, 48])
    else:
        net.Softmax(x, axis=0)
    assert "not padded or split" in cli("compile", net.save("m.onnx"), "-o", "f", "--batch", 2).out
    for batch in (1, 3):
        with pytest.warns(ReplanWarning, match=rf"no plan for x \[{batch}, 3, 4, 4\]"):
            (shares,) = Session("f", "sim").run(None, images(batch))
        assert_allclose(shares.sum(axis=None if flattened else 0), 1, atol=0.01)


def test_host_steps_are_named_and_run():
    net = classifier(host_step=True)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        folder = compiled(net, "--batches", 2)
    with no_search(), pytest.warns(HostFallbackWarning, match="Asinh"):
        assert_right(Session(folder, "sim"), net, 3)
    with pytest.raises(Error, match="strict"):
        Session(folder, "sim", strict=True).run(None, images(2))


def test_some_of_the_outputs_need_no_plan_but_another_tensor_does():
    net = classifier()
    net.save("m.onnx", "relu2_out", "gemm5_out")
    cli("compile", "m.onnx", "-o", "f", "--batch", 2)
    session = Session("f", "sim")
    with no_search():
        assert session.run(["gemm5_out"], images(3))[0].shape == (3, 10)
    with pytest.warns(ReplanWarning, match="only the model's outputs"):
        assert session.run(["reshape4_out"], images(3))[0].shape == (3, 16)


def test_other_sides_are_planned_if_the_model_allows_them():
    net = classifier("N", side="side")
    session = Session(compiled(net, "--shape", "x:1,3,6,6"), "sim")
    assert_right(session, net, 2, side=6)
    with pytest.warns(ReplanWarning, match="no plan for"):
        assert_right(session, net, 2, side=5)


@pytest.mark.parametrize("side", ["side", 4])
def test_a_folder_holds_several_sizes(side):
    net = classifier("N", side=side)
    folder = compiled(net, "--shape", "x:1,3,6,6", "--shape", "x:1,3,4,4", "--batches", "1,4")
    shapes = cli("compile", folder, "-o", folder, "--json", "-").json["shapes"]
    assert [each["x"] for each in shapes] == [[n, 3, s, s] for s in (6, 4) for n in (1, 4)]
    session = Session(folder, "sim")
    with no_search(), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_right(session, net, 1, side=6)
        assert_right(session, net, 3, side=4)
    with pytest.warns(ReplanWarning) as caught:
        assert_right(session, net, 1, side=5)
        assert_right(session, net, 1, side=7)
    assert len(caught) == 1
    np.save("other.npy", images(1)["x"])
    assert cli("run", folder, "other.npy").status == 0
    assert cli("inspect", folder, "--json", "-").json["inputs"] == {"x": [1, 3, 6, 6]}


def test_a_shape_that_overrode_the_file_is_the_folders():
    folder = compiled(classifier(), "--shape", "x:2,3,6,6")
    with no_search(), Session(folder, "sim") as session:
        assert session.get_inputs()[0].shape == ["batch", 3, 6, 6]
        assert_right(session, classifier(side=6), 3, side=6)


def test_options_that_are_left_out_are_the_compiled_ones():
    net = classifier()
    flags = "--precision fp32 --soc Ascend910B4 --buffers 1 --no-fuse --keep-fp32 conv1"
    folder = compiled(net, *flags.split())
    with no_search(), Session(folder, "sim", buffers=1, threads=3) as session:
        assert (session.precision, session.hardware) == ("fp32", "Ascend910B4")
        assert_right(session, net)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"buffers": 2}, "buffers=1, not 2"),  # the usual default, but given
        ({"precision": "bf16"}, "precision='fp16', not 'bf16'"),
        ({"soc": "Ascend910B3"}, "for Ascend910B2, and the chip is Ascend910B3"),
    ],
)
def test_an_option_that_differs_wins_with_a_warning(given, reason):
    net = classifier()
    folder = compiled(net, "--buffers", 1, "--batch", 2)
    with pytest.warns(ReplanWarning, match=reason) as caught:
        session = Session(folder, "sim", **given)
    assert caught[0].filename == __file__
    plain = Session(classifier(2).model(), "sim", **{"buffers": 1} | given)
    assert session.plan(images(2)).steps == plain.plan(images(2)).steps
    assert_right(session, net, 3)


def test_a_laptop_runs_it_on_the_cpu_in_silence():
    net = classifier()
    session = Session(compiled(net, "--precision", "fp16", "--batch", 4))
    assert (session.device, session.precision) == ("cpu", "fp32")
    assert_allclose(session.run(None, images(3))[0], one_by_one(net, images(3)), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"release": "0.0.1"}, "im2cube 0.0.1 compiled it"), ({"code": "0"}, "other code or kernels")],
)
def test_another_release_plans_again(change, reason):
    net = classifier()
    edit_manifest(folder := compiled(net, "--batch", 2), **change, new_key=1)
    with pytest.warns(ReplanWarning, match=reason):
        session = Session(folder, "sim")
    with no_search(), pytest.raises(AssertionError, match="it searched"):
        session.run(None, images(3))
    assert_right(session, net, 3)


def test_a_folder_of_version_1_still_opens():
    """It was written by `compile --uint8 --mean 0.5 --std 0.5 --batches 1,2 --precision fp32`.

    Its model sums the channels of a 1×1 image. Mend the code, never that file.
    """
    Path("old").mkdir()
    for name, packed in json.loads(FROZEN.read_text()).items():
        Path("old", name).write_bytes(zlib.decompress(b64decode(packed)))
    with pytest.warns(ReplanWarning):
        session = Session("old", "sim")
    pixels = np.array([[0, 0, 0], [255, 0, 255], [255, 255, 255]], np.uint8).reshape(3, 1, 1, 3)
    assert session.precision == "fp32"
    assert_allclose(session.run(None, {"x": pixels})[0], [[-3], [1], [3]], atol=1e-5)
    assert cli("compile", "old", "-o", "old", "--json", "-").json["batches"] == [1, 2]


def test_a_damaged_file_is_named():
    folder = compiled(classifier())
    for path in list(folder.iterdir()):
        whole = path.read_bytes()
        flipped = bytes([whole[0] ^ 1]) + whole[1:]
        for damaged in (b"", whole[: len(whole) // 2], flipped, None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(Error, match=path.name):
                Session(folder, "cpu")
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "format version 2, and this im2cube reads up to 1; upgrade"),
        ({"format": "other"}, "not a manifest"),
        ({"shapes": []}, "not lists of sizes"),
        ({"shapes": [{"y": [1]}]}, "damaged"),
        ({"shapes": [{"x": [1, 3]}]}, "damaged"),
        ({"options": {"buffers": 3}}, "buffers must be"),
        ({"options": None}, "not a manifest"),
        ({"files": {}}, "its files must be"),
        ({"files": {"model.onnx": "", "../m.onnx": ""}}, "its files must be"),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused(change, words):
    edit_manifest(folder := compiled(classifier()), **change)
    with pytest.raises(Error, match=f"manifest.json.*{words}"):
        Session(folder, "sim")


def test_tilings_hold_no_weights_of_the_model_that_they_were_found_for():
    net, other = classifier(), classifier()
    weight = onnx.numpy_helper.from_array(other.random(16, 3, 3, 3), "c0")
    other.initializers[0] = weight
    folder, second = compiled(net), compiled(other, folder="second")
    shutil.copy(second / "model.onnx", folder)
    files = [json.loads((each / "manifest.json").read_text())["files"] for each in (folder, second)]
    edit_manifest(folder, files=files[0] | {"model.onnx": files[1]["model.onnx"]})
    assert_right(Session(folder, "sim"), other)


def test_a_worker_is_sent_the_tilings_and_needs_no_folder():
    net = classifier()
    folder = compiled(net, "--batch", 2)
    sent = pickle.dumps(Session(folder, "sim").model)
    shutil.rmtree(folder)
    with no_search():
        assert_right(Session(pickle.loads(sent), "sim"), net, 3)


def test_a_loaded_folder_keeps_its_options():
    folder = compiled(classifier(), "--no-fuse", "--keep-fp32", "conv1", "--precision", "bf16")
    np.savez("golden.npz", **images(1), gemm5_out=one_by_one(classifier(), images(1)))
    plain, golden = validate(folder, images(1)), validate(folder, golden="golden.npz")
    again = Session(Session(folder, "cpu").model, "sim").options
    assert golden.workload.options == plain.workload.options == again
    assert (again.fuse, again.keep_fp32, again.precision) == (False, ("conv1",), "bf16")
    assert [check.step for check in golden.steps] == [check.step for check in plain.steps]


def test_a_folder_is_planned_with_the_calibration_that_it_was_compiled_with():
    Path("card.json").write_text('{"format_version": 1, "constants": {"hbm_bytes_per_us": 9e5}}')
    folder = compiled(classifier(), "--calibration", "card.json")
    Path("card.json").unlink()
    with no_search():
        assert_right(Session(folder, "sim"), classifier())
