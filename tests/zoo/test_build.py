import zlib

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from im2cube import Error, Session, zoo
from im2cube.inputs import read_feeds, seeded_feeds
from im2cube.zoo.build import parameter_count, seeded_weights
from im2cube.zoo.families import build_network
from im2cube.zoo.recipes import UNTRAINED_KEY, read_recipe
from tests.support import relative_l2

# From timm 1.0.32 on PyTorch 2.13: the number of parameters, a CRC of the sorted names and shapes
# in the state dict, and the first logits of its forward pass on the seeded weights and input.
TIMM = {
    "efficientnet-b0": (5288548, 0x31D5CE19, [0.16336, -0.52316, -0.75490, 0.43541]),
    "mobilenet-v1": (4231976, 0x486781A3, [0.19452, -0.28381, 0.27346, 0.34178]),
    "mobilenet-v2": (3504872, 0x345169FF, [-0.66401, -0.37688, -0.15692, 0.02485]),
    "mobilenet-v3-large": (5483032, 0xF84B94C8, [-0.50202, -0.22068, -0.25573, 0.25992]),
    "mobilenet-v3-small": (2542856, 0xC91E835D, [0.17201, -0.11421, 0.49694, -0.43376]),
    "resnet-18": (11689512, 0xE542B30A, [0.29163, 0.09744, 0.06439, -0.26484]),
    "resnet-50": (25557032, 0xB91D78D8, [0.35382, -0.45461, 0.14811, 0.43149]),
}
SMALL = "mobilenet-v3-small"


def parameters(name, classes=1000):
    return build_network(read_recipe(name).architecture, classes).parameters


@pytest.fixture(scope="module", params=zoo.names())
def untrained(request):
    model = zoo.resolve(request.param, untrained=True)
    with Session(model, device="numpy") as session:
        yield request.param, model, session


@pytest.mark.parametrize("name", zoo.names())
def test_tensor_names_and_shapes_are_timms(name):
    shapes = sorted((key, parameter.shape) for key, parameter in parameters(name).items())
    assert (parameter_count(read_recipe(name)), zlib.crc32(repr(shapes).encode())) == TIMM[name][:2]


def test_the_graph_is_valid_and_computes_what_timm_does(untrained):
    name, model, session = untrained
    onnx.checker.check_model(model, full_check=True)
    (logits,) = session.run(None, seeded_feeds(session.model))
    np.testing.assert_allclose(logits[0, :4], TIMM[name][2], atol=5e-5)


def test_untrained_activations_stay_alive_and_small_at_every_depth(untrained):
    _, model, session = untrained
    names = [node.output[0] for node in model.graph.node if node.op_type != "Conv"]
    (photo,) = read_feeds(session.model, [str(zoo.sample_photo())])
    tensors = session.run(names, photo.feeds)
    for name, tensor in zip(names, tensors, strict=True):
        peaks = np.abs(tensor).reshape(tensor.shape[1], -1).max(axis=1)
        assert 0.5 < peaks.max() < 32, name
        assert np.mean(peaks > 0) > 0.9, name
    mirrored = {"input": photo.feeds["input"][..., ::-1]}
    assert relative_l2(session.run(None, mirrored)[0], tensors[-1]) > 0.05


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_local_weights_may_be_fine_tuned_and_of_any_float_type(tmp_path, dtype):
    weights = {k: v.astype(dtype) for k, v in seeded_weights(parameters(SMALL, 7)).items()}
    save_file(weights | {"bn1.num_batches_tracked": np.array(5)}, tmp_path / "w.safetensors")
    model = Session(zoo.resolve(SMALL, weights=tmp_path / "w.safetensors"), "numpy").model
    assert model.outputs[0].shape == ["batch", 7]
    assert UNTRAINED_KEY not in model.metadata
    expected = weights["conv_stem.weight"].astype(np.float32)
    np.testing.assert_array_equal(model.initializers["conv_stem.weight"], expected, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("bn1.bias"), r"bn1\.bias is missing"),
        (lambda w: w.update(extra=np.zeros(1)), "extra has no place"),
        (lambda w: w.update({"bn1.bias": np.zeros(3)}), r"bn1\.bias is \[3\], not \[16\]"),
    ],
)
def test_the_weights_of_another_model_are_refused(tmp_path, change, message):
    weights = seeded_weights(parameters(SMALL))
    change(weights)
    save_file(weights, tmp_path / "w.safetensors")
    with pytest.raises(Error, match=message):
        zoo.resolve(SMALL, weights=tmp_path / "w.safetensors")


def test_weights_must_be_safetensors_and_for_a_zoo_model():
    with pytest.raises(Error, match=r"coffee\.png as safetensors"):
        zoo.resolve(SMALL, weights=zoo.sample_photo())
    with pytest.raises(Error, match="for zoo models"):
        zoo.resolve("model.onnx", untrained=True)
