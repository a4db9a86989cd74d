"""Each kind of advice saves what it says, in a model that is built anew with the change."""

import pytest

from im2cube import Error, Session
from im2cube.bench import advice, bench
from im2cube.bench.changes import whole_planes
from im2cube.inputs import seeded_feeds
from im2cube.quantize import quantize
from tests.cli.support import cli
from tests.models import Net

PLAIN = {"guard": False}


def mobile_block(activation="Relu", excites=False):
    net = Net()

    def activated(x):
        return net.Mul(x, net.Sigmoid(x)) if activation == "SiLU" else net.node(activation, x)

    x = activated(net.conv(net.input((1, 16, 8, 8)), 16, 32))
    x = activated(net.conv(x, 32, 32, 3, 32, pads=[1] * 4))
    if excites:
        squeezed = net.Relu(net.conv(net.GlobalAveragePool(x), 32, 16))
        x = net.Mul(net.Sigmoid(net.conv(squeezed, 16, 32)), x, name="excite")
    net.conv(x, 32, 16)
    return net.model()


def with_width(width):
    net = Net()
    x = net.Relu(net.batch_norm(net.conv(net.input((1, 16, 96, 96)), 16, width, 3), width))
    net.conv(net.Add(x, net.conv(x, width, width, 5, pads=[2] * 4)), width, 16)
    return net.model()


def around(operator):
    net = Net()
    net.conv(net.node(operator, net.conv(net.input((1, 16, 8, 8)), 16, 16), name="middle"), 16, 16)
    return net.model()


def saved(before, after, kind):
    """What the advice says, and what the change saves. The changed model gets no such advice."""
    old, new = (bench(model, advice=True, repeats=1, **PLAIN) for model in (before, after))
    [given] = [each for each in old.advice if each.kind == kind]
    assert kind not in {each.kind for each in new.advice}
    return given, old.device_us - new.device_us


@pytest.mark.parametrize(
    ("kind", "before", "after", "said"),
    [
        ("activation", mobile_block("SiLU"), mobile_block(), "ReLU for Silu, in 2 places"),
        ("squeeze_and_excite", mobile_block(excites=True), mobile_block(), "in 1 place"),
        ("channels", with_width(20), with_width(16), "20 to 16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tried_change_saves_what_it_says(kind, before, after, said):
    given, saving_us = saved(before, after, kind)
    assert given.saving_us == pytest.approx(saving_us, rel=0.02) and said in given.text


def test_no_change_is_tried_on_a_quantized_model():
    x = Net().random(1, 16, 8, 8)
    model = quantize(mobile_block("SiLU", excites=True), [x, x], max_error=1e9).model
    result = bench(model, advice=True, **PLAIN)
    assert not result.advice and not result.untried


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
def test_a_host_step_costs_at_least_what_it_says():
    given, saving_us = saved(around("Atan"), around("Tanh"), "host_step")
    assert given.saving_us <= saving_us < 1.5 * given.saving_us and given.names == ("middle",)
    net = Net()
    net.Atan(net.conv(net.input((1, 16, 8, 8)), 16, 16))
    assert not bench(net.model(), advice=True, repeats=1).advice


def test_bytes_shorten_the_copy_of_a_photo_by_what_it_says(tmp_path):
    net = Net()
    net.conv(net.input((1, 3, 128, 128)), 3, 16, 3, strides=[2, 2])
    model, folder = net.save(tmp_path / "m.onnx"), tmp_path / "compiled"
    flags = ["--uint8", "--preprocess", "imagenet", "--device", "sim", "-o", folder]
    assert cli("compile", model, *flags).status == 0

    def copy_us(source):
        with Session(source, "sim") as session:
            feeds = seeded_feeds(session.model)
            [part] = session.plan(feeds).executables
            return part.profile(feeds, warmup=0, repeats=1, timeline=False).copies_us["x"]

    [given] = bench(model, advice=True, **PLAIN).advice
    assert (given.kind, given.in_latency) == ("input_type", False)
    assert given.saving_us == pytest.approx(copy_us(model) - copy_us(folder))
    assert not bench(folder, advice=True).advice


def test_channels_that_anything_but_a_conv_fixes_are_left_alone():
    net = Net()
    x = net.input((1, 20, 4, 4))
    free = net.conv(net.conv(x, 20, 40), 40, 40, 3, 40, pads=[1] * 4)
    joined = net.Concat(net.conv(free, 40, 24), x, axis=1)
    net.conv(net.conv(net.conv(joined, 44, 36), 36, 36, group=2), 36, 50)
    with Session(net.model(), "numpy") as session:
        change = whole_planes(session.model, session.plan(net.feeds).graph)
    assert ": 40 to 32." in change.text
    [result] = Session(change.model, "numpy").run(None, net.feeds)
    assert result.shape == (1, 50, 4, 4)


def test_the_command_ends_with_advice_unless_that_would_be_slow(tmp_path, monkeypatch):
    model = tmp_path / "m.onnx"
    model.write_bytes(mobile_block("SiLU").SerializeToString())
    run = ["bench", model, "--no-guard"]
    *_, shown, latency = cli(*run).out.split("\n\n")
    assert "modelled saving" in shown and "Use ReLU" in shown and latency.startswith("Latency")
    assert "saving" not in cli(*run, "--no-advice").out
    monkeypatch.setattr(advice, "_MOST_QUICK_MACS", 1000)
    skipped, forced = (cli(*run, *more, "--json", "-").json for more in ([], ["--advice"]))
    assert (skipped["advice"], skipped["untried"]) == ([], ["activation"])
    assert (forced["advice"][0]["kind"], forced["untried"]) == ("activation", [])
    assert "Add --advice" in cli(*run).out
    with pytest.raises(Error, match="needs the device sim"):
        bench(model, device="cpu", advice=True)
