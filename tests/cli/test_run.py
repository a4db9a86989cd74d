import json

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

from im2cube import zoo
from im2cube.cli.flags import PhotoFlags
from tests.cli.support import cli
from tests.inputs.support import (
    COLOURS,
    save_colour_model,
    save_model,
    save_photo,
    signature,
    value,
)
from tests.validate.support import block


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_colour_model("colours.onnx")
    for colour in ("red", "cyan", "yellow"):
        save_photo(tmp_path / f"{colour}.png", colour)


def best(*args):
    return [result["top"][0] for result in cli("run", *args, "--json", "-").json["results"]]


@pytest.mark.parametrize("device", ["numpy", "cpu", "sim"])
def test_mobilenet_v2_names_the_three_photos(shared, tmp_path, device):
    model, photos = shared / "models/mobilenet-v2.onnx", sorted((shared / "photos").iterdir())
    flags = ("--mean", 0.5, "--std", 0.5, "--device", device, "--json", "out.json")
    result = cli("run", model, *photos, *flags)
    assert (result.status, result.err) == (0, "")
    assert all(word in result.out for word in (device, "espresso", "hotdog", "macaw"))
    document = json.loads((tmp_path / "out.json").read_text())
    assert document["device"] == device
    answers = [(each["input"], each["top"][0]["index"]) for each in document["results"]]
    assert answers == list(zip(map(str, photos), (968, 935, 89), strict=True))


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ({}, ""),
        ({"nhwc": True}, ""),
        ({"batch": 2}, ""),
        ({}, "--batch 2"),
        ({"batch": 1}, "--batch 2"),
        ({"batch": 1}, "--shape x:4,3,5,6"),
    ],
)
def test_layouts_and_batches_give_the_same_classes(model, flags):
    save_colour_model("m.onnx", **model)
    tops = best("m.onnx", "red.png", "cyan.png", "yellow.png", *flags.split())
    assert [COLOURS[top["index"]] for top in tops] == ["red", "cyan", "yellow"]


def test_scores_are_probabilities_under_the_given_labels(tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(COLOURS))
    (top,) = best("colours.onnx", "red.png", "--labels", "labels.txt", "--mean", 0.5, "--std", 0.5)
    # Each channel is 1 or −1, so the softmax is a product of three sigmoids.
    assert top == {"index": 4, "label": "red", "score": pytest.approx((1 + np.exp(-2)) ** -3)}
    assert best("colours.onnx", "red.png", "--bgr")[0]["index"] == COLOURS.index("blue")


def test_probabilities_are_left_alone_and_each_row_is_a_result():
    save_model("m.onnx", [make_node("Relu", ["x"], ["y"])], {"x": ["N", 2]}, {"y": ["N", 2]})
    np.save("x.npy", [[0.25, 0.75], [1, 0]])
    results = cli("run", "m.onnx", "x.npy", "--top", 1, "--json", "-").json["results"]
    assert [(each["input"], each["top"]) for each in results] == [
        ("x.npy[0]", [{"index": 1, "label": None, "score": 0.75}]),
        ("x.npy[1]", [{"index": 0, "label": None, "score": 1.0}]),
    ]


def test_several_inputs_and_outputs_are_saved_by_name():
    nodes = [make_node("Add", ["a", "b"], ["file"]), make_node("Sub", ["a", "b"], ["/x/y:0"])]
    shape = [1, 2, 2]
    save_model("m.onnx", nodes, {"a": shape, "b": shape}, {"file": shape, "/x/y:0": shape})
    np.save("a.npy", np.full(shape, 5.0))
    np.save("b.npy", np.full(shape, 2.0))
    args = ("run", "m.onnx", "b=b.npy", "a=a.npy", "--device", "numpy", "-o")
    assert "/x/y:0" in cli(*args, "out.npz").out
    with np.load("out.npz") as saved:
        assert {name: saved[name].mean() for name in saved} == {"file": 7, "/x/y:0": 3}
    assert "one output, not 2" in cli(*args, "out.npy").refusal


def test_saved_outputs_replace_neither_inputs_nor_each_other(tmp_path):
    save_photo(tmp_path / "other/red.png", "blue")
    np.savez("red.npz", np.ones((3, 8, 8)))
    assert cli("run", "colours.onnx", "red.png", "other/red.png", "red.npz", "-o", ".").status == 0
    answers = [COLOURS[np.load(f"red-{n}.npz")["y"].argmax()] for n in (2, 3, 4)]
    assert answers == ["red", "blue", "white"]
    assert "a folder" in cli("run", "colours.onnx", "red.png", "cyan.png", "-o", "y.npy").refusal


def test_a_warning_is_one_plain_line():
    save_model("m.onnx", [make_node("Atan", ["x"], ["y"], "wave")], {"x": [1, 4]}, {"y": [1, 4]})
    result = cli("run", "m.onnx", "--json", "-")
    assert result.json["results"][0]["input"] == "seeded input"
    assert result.err.startswith("warning: ") and result.err.count("\n") == 1
    assert "wave" in cli("run", "m.onnx", "--strict").refusal


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--std 0", "above 0"),
        ("--mean 123.675,116.28,103.53", "divide it by 255"),
        ("--mean 0 --std 255", "divide it by 255"),
        ("--mean 1,2", "one or three"),
        ("--mean 0,5;0,5", "0.485,0.456,0.406"),
        ("--crop 224", "to 1"),
        ("--shape y:1,3,8,8", "its inputs are 'x'"),
        ("--shape x:3,8,8", "[3, 8, 8]"),
        ("--batch 1000000000000", "1000000000000"),
        ("--shape x:1,3,1000000,1000000", "1000000"),
        ("absent.jpg", "absent.jpg does not exist"),
    ],
)
def test_bad_flags_name_their_cause(flags, words):
    assert words in cli("run", "colours.onnx", "red.png", *flags.split()).refusal


def test_an_exported_model_behaves_as_its_name_does():
    assert cli("export", "mobilenet-v1", "v1.onnx", "--untrained").status == 0
    by_name = cli("run", "mobilenet-v1", zoo.sample_photo(), "--untrained")
    assert by_name == cli("run", "v1.onnx", zoo.sample_photo())
    assert by_name.status == 0
    assert "untrained" in by_name.err
    assert "resnet-18" in cli("export", "resnet18", "r.onnx").refusal


def test_models_lists_the_zoo():
    listed = {each.pop("name"): each for each in cli("models", "--json", "-").json["models"]}
    assert len(listed) == 7
    assert listed["resnet-18"] == {"parameters": 11689512, "weights": "timm/resnet18.a1_in1k"}


def test_a_photo_is_read_without_alarm_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 24 * 20 // 2)
    result = cli("run", "colours.onnx", "red.png")
    assert (result.status, result.err) == (0, "")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 24 * 20 // 2 - 1)
    assert "exceeds limit" in cli("run", "colours.onnx", "red.png").refusal


def test_photo_flags_that_have_no_effect_say_so():
    np.save("x.npy", np.ones((3, 8, 8)))
    assert "no effect" in cli("run", "colours.onnx", "x.npy", "--bgr").err
    assert not cli("run", "colours.onnx", "x.npy", "red.png", "--bgr").err
    with pytest.warns(UserWarning, match="no effect on a uint8"):
        PhotoFlags(mean="0.5").preprocessing(signature(value([1, 8, 8, 3], "uint8")))


@pytest.mark.parametrize("declared", [[6, 4], ["found", 4]])
def test_boxes_are_not_shown_as_classes(tmp_path, declared):
    nodes = [make_node("Reshape", ["x", "shape"], ["boxes"])]
    shapes = {"x": [1, 3, 2, 4]}, {"boxes": declared}
    model = save_model(tmp_path / "m.onnx", nodes, *shapes, {"shape": np.array([6, 4])})
    (result,) = cli("run", model, "--json", "-").json["results"]
    assert (result["top"], result["outputs"][0]["shape"]) == ([], [6, 4])


@pytest.mark.parametrize("channels", [1, 3])
def test_a_letterbox_keeps_the_whole_photo_between_grey_bars(tmp_path, channels):
    shape = [1, channels, 8, 8]
    nodes = [make_node("Relu", ["x"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": shape}, {"y": shape})
    flags = "--letterbox", "--mean", 0, "--std", 1
    photo = save_photo(tmp_path / "wide.png", "white", (40, 20))
    assert cli("run", model, photo, *flags, "-o", tmp_path / "y.npy").status == 0
    rows = np.array([114, 114, 255, 255, 255, 255, 114, 114]).reshape(8, 1)
    np.testing.assert_allclose(
        np.load(tmp_path / "y.npy") * 255, np.broadcast_to(rows, shape), 1e-6
    )
    assert "only one of" in cli("run", model, photo, "--letterbox", "--stretch").refusal


@pytest.mark.parametrize(
    ("name", "red"),
    [
        ("imagenet", [0.515 / 0.229, -0.456 / 0.224, -0.406 / 0.225]),
        ("tensorflow", [1, -1, -1]),
        ("ultralytics", [1, 0, 0]),
        ("raw", [255, 0, 0]),
    ],
)
def test_each_preset_scales_as_it_says(name, red):
    save_model("m.onnx", [make_node("Identity", ["x"], ["y"])], {"x": [1, 3, 24, 24]}, {"y": None})
    assert cli("run", "m.onnx", "red.png", "--preprocess", name, "-o", "y.npy").status == 0
    pixels = np.load("y.npy")[0]
    assert pixels[:, 12, 12] == pytest.approx(red, abs=1e-5)
    assert (pixels[0, 0, 0] == pytest.approx(114 / 255)) == (name == "ultralytics")


def test_no_scaling_is_guessed_where_results_depend_on_it(tmp_path):
    save_colour_model("m.onnx", says_scaling=False)
    (tmp_path / "list.txt").write_text("red.png 4")
    for line in (
        "run m.onnx red.png",
        "run m.onnx red.png --mean 0.5",
        "eval m.onnx list.txt",
        "quantize m.onnx red.png -o out",
        "compile m.onnx -o out --uint8",
        "compile m.onnx -o out --letterbox",
    ):
        assert "--preprocess ultralytics" in cli(*line.split()).refusal
    assert not (tmp_path / "out").exists()
    np.save("x.npy", np.ones((1, 3, 8, 8), np.float32))
    assert cli("run", "m.onnx", "x.npy").status == cli("compile", "m.onnx", "-o", "out").status == 0
    checked = cli("validate", "m.onnx", "red.png", "--device", "cpu")
    assert checked.status == 0 and "imagenet is assumed" in checked.err


def test_an_input_takes_one_shape():
    shapes = "--shape", "x:1,3,4,4", "--shape", "x:1,3,6,6"
    assert "twice for input 'x'" in cli("run", "colours.onnx", *shapes).refusal


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_an_image_of_nans_gets_no_class(tmp_path, device):
    net = block()
    net.Flatten(net.GlobalAveragePool(net.nodes[-1].output[0]))
    np.save(tmp_path / "nan.npy", np.full((1, 3, 12, 12), np.nan, np.float32))
    result = cli("run", net.save(tmp_path / "m.onnx"), tmp_path / "nan.npy", "--device", device)
    assert result.status == 1 and "No class" in result.out and "%" not in result.out


def save_skip_net(stride, tail=()):
    """Adds an image to its own pooled and enlarged copy, which only some sizes allow."""
    nodes = [
        make_node("MaxPool", ["x"], ["small"], kernel_shape=[stride] * 2, strides=[stride] * 2),
        make_node("Resize", ["small", "", "scales"], ["large"]),
        make_node("Add", ["x", "large"], ["sum" if tail else "y"], "skip"),
        *tail,
    ]
    constants = {"scales": np.float32([1, 1, stride, stride]), "row": np.zeros(300, np.float32)}
    save_model("skip.onnx", nodes, {"x": [1, 3, "H", "W"]}, {"y": [1, 3, "H", "W"]}, constants)


@pytest.mark.parametrize("command", ["run", "validate", "bench"])
@pytest.mark.parametrize(("stride", "shape"), [(8, "x:1,3,64,96"), (64, "x:1,3,64,128")])
def test_a_photo_of_an_unsuited_size_is_named_with_a_shape_that_works(
    tmp_path, command, stride, shape
):
    save_skip_net(stride)
    save_photo(tmp_path / "odd.png", "red", (101, 75))
    words = command, "skip.onnx", "odd.png", "--preprocess", "raw", "--device", "cpu"
    refusal = cli(*words).refusal
    assert "photo odd.png at 101×75" in refusal and f"--shape {shape}" in refusal
    assert "Add" not in refusal
    assert cli(*words, "--shape", shape).status == 0


def test_the_node_is_named_too_where_no_usual_size_works(tmp_path):
    save_skip_net(2, [make_node("Add", ["sum", "row"], ["y"], "table")])
    result = cli("run", "skip.onnx", "red.png", "--preprocess", "raw")
    assert result.status == 2
    assert all(word in result.err for word in ("photo red.png at 24×20", "--shape x:", "table"))
