"""The hub's client reads its settings once, so each download runs in a process of its own."""

import onnx
import pytest

from im2cube import Error, zoo
from tests.cli.support import cli_process
from tests.inputs.support import save_colour_model, save_photo
from tests.support import require


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_pretrained_resnet_18_knows_espresso(device):
    result = cli_process("run", "resnet-18", zoo.sample_photo(), "--device", device, "--json", "-")
    require("cannot download" not in result.err, f"the hub is out of reach: {result.err}")
    best = result.json["results"][0]["top"][0]
    assert (best["index"], best["label"]) == (967, "espresso")
    assert best["score"] > 0.8


def test_an_onnx_file_comes_with_its_external_data_and_then_runs_offline(hub, tmp_path):
    folder, variables = hub
    (folder / "me/colours/onnx").mkdir(parents=True)
    model = onnx.load(save_colour_model(tmp_path / "model.onnx"))
    onnx.save(
        model, folder / "me/colours/onnx/m.onnx", save_as_external_data=True, size_threshold=64
    )
    args = ("run", "hf:me/colours/onnx/m.onnx", save_photo(tmp_path / "red.png", "red"))
    assert len(list(folder.glob("me/colours/onnx/*"))) == 2
    for offline in "01":
        result = cli_process(*args, "--json", "-", **variables, HF_HUB_OFFLINE=offline)
        assert result.json["results"][0]["top"][0]["index"] == 4


@pytest.mark.parametrize(("offline", "cause"), [("0", "404"), ("1", "offline")])
def test_a_failed_download_says_why_and_what_to_do(hub, offline, cause):
    result = cli_process("run", "mobilenet-v2", **hub[1], HF_HUB_OFFLINE=offline)
    for words in (
        "timm/mobilenetv2_100.ra_in1k",
        cause,
        "HF_ENDPOINT",
        "XET",
        "--weights",
        "--untrained",
    ):
        assert words in result.refusal
    assert not result.out


@pytest.mark.parametrize("address", ["hf:", "hf:owner/repo", "hf:../../a/b.onnx", "hf:a/b//c.onnx"])
def test_a_malformed_address_is_refused_before_any_download(address):
    with pytest.raises(Error, match="OWNER/REPO/FILE"):
        zoo.resolve(address)
