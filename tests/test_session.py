import gc
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import im2cube
from im2cube import Session
from im2cube.common.options import Options
from im2cube.errors import HostFallbackWarning, InputError
from tests.models import Net

DEVICES = ["numpy", "cpu", "sim"]


@pytest.fixture
def net():
    net = Net()
    net.Relu(net.conv(net.input((2, 3, 6, 6), declared=["N", 3, "H", "W"]), 3, 5, 3))
    return net


def with_host_step():
    net = Net()
    early = net.conv(net.input((1, 3, 6, 6)), 3, 4)
    net.Add(net.conv(net.Atan(early), 4, 4), early)
    return net


def assert_close(results, expected):
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, atol=1e-2)


def test_a_model_is_a_path_bytes_or_a_proto(net, tmp_path):
    path = net.save(tmp_path / "模型.onnx")
    for model in (path, str(path), path.read_bytes(), net.model()):
        assert_close(Session(model).run(None, net.feeds), net.expected())


def test_it_describes_itself_as_onnxruntime_does(net):
    opened = Session(net.model())
    (value,) = opened.get_inputs()
    assert (value.name, value.shape, value.type) == ("x", ["N", 3, "H", "W"], "tensor(float)")
    assert [output.name for output in opened.get_outputs()] == ["relu2_out"]
    assert (opened.device, opened.precision) == ("cpu", "fp32")


@pytest.mark.parametrize("device", DEVICES)
def test_any_tensor_may_be_asked_for(net, device):
    names = ["relu2_out", "conv1_out", "x", "c0", "conv1_out"]
    results = Session(net.model(), device).run(names, net.feeds)
    assert_close(results[:2], net.expected(*names[:2]))
    assert [result.dtype for result in results] == [np.float32] * 5
    assert results[3].shape == (5, 3, 3, 3)
    np.testing.assert_array_equal(results[2], net.feeds["x"])
    assert not np.shares_memory(results[2], net.feeds["x"])


@pytest.mark.parametrize("device", DEVICES)
def test_run_many_follows_changes_of_shape_in_order(net, device):
    opened = Session(net.model(), device)
    feeds = [{"x": net.random(batch, 3, 5, 7)} for batch in (1, 1, 3, 1)]
    for results, feed in zip(opened.run_many(iter(feeds)), feeds, strict=True):
        np.testing.assert_array_equal(results, opened.run(None, feed))


@pytest.mark.parametrize("device", DEVICES)
def test_threads_may_share_a_session(net, device):
    opened = Session(net.model(), device)
    feeds = [{"x": net.random(1 + index % 2, 3, 6, 6)} for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: opened.run(None, feed), feeds))
    for results, feed in zip(together, feeds, strict=True):
        np.testing.assert_array_equal(results, opened.run(None, feed))


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_host_step_is_named_in_one_warning(device):
    net = with_host_step()
    opened = Session(net.model(), device)
    with pytest.warns(HostFallbackWarning, match="Atan.*atan2.*on the host") as caught:
        assert_close(opened.run(None, net.feeds), net.expected())
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plan = opened.plan(net.feeds, ["atan2_out"])
    assert [step.nodes for step in plan.steps if step.unit == "host"] == [("atan2",)]


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
def test_a_profile_covers_device_and_host_steps():
    net = with_host_step()
    plan = Session(net.model(), "sim").plan(net.feeds)
    profile = plan.profile(net.feeds, warmup=0, repeats=3, timeline=False)
    assert (profile.timing, len(profile.samples_us)) == ("modelled", 1)
    total = sum(step.samples_us[0] + step.launch_us + step.copy_us for step in profile.steps)
    assert profile.samples_us[0] + profile.host_samples_us[0] == pytest.approx(total)
    assert len(profile.steps) == len(plan.steps) == len(list(plan.trace(net.feeds)))


def test_strict_refuses_a_host_step():
    net = with_host_step()
    with pytest.raises(im2cube.Error, match=r"Atan.*strict"):
        Session(net.model(), strict=True).run(None, net.feeds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "one of auto, npu, sim, cpu, numpy; got 'gpu'"),
        ({"soc": "Ascend910B"}, "Ascend910B4; got 'Ascend910B'"),
        ({"buffers": 3}, "one of 1, 2; got 3"),
        ({"threads": 0}, "from 1 to 1024; got 0"),
        ({"launch_us": float("nan")}, "launch_us"),
        ({"keep_fp32": "conv9"}, "conv9"),
    ],
)
def test_a_bad_option_is_refused_with_its_choices(net, options, message):
    with pytest.raises(im2cube.Error, match=message):
        Session(net.model(), **options)


def test_a_closed_session_says_so(net):
    with Session(net.model()) as opened:
        opened.run(None, net.feeds)
    with pytest.raises(im2cube.Error, match="closed"):
        opened.run(None, net.feeds)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_closing_frees_the_weights_without_the_garbage_collector(device):
    net = Net()
    net.conv(net.input((1, 256, 4, 4)), 256, 512, 3)
    model = net.model()

    def held_after_a_run():
        tracemalloc.start()
        with Session(model, device) as opened:
            opened.run(None, net.feeds)
        del opened
        return tracemalloc.get_traced_memory()[0]

    gc.disable()
    try:
        imports = held_after_a_run()
        assert held_after_a_run() - imports < 2**20
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_newline_in_a_name_is_spelled_out():
    net = Net()
    net.Atan(net.input((2,)), name="a\nb")
    with pytest.warns(HostFallbackWarning, match=r"\(a\\nb\)"):
        Session(net.model(), "cpu").run(None, net.feeds)
    with pytest.raises(im2cube.Error, match=r"a\\nb.onnx"):
        Session("a\nb.onnx")


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_warning_gives_a_reason_for_each_kind_of_host_step(device):
    net = Net()
    x = net.Atan(net.conv(net.input((1, 2, 2, 2, 2, 2)), 2, 2, (1, 1, 1, 1)))
    net.Relu(net.NonZero(x))
    reasons = r"Conv: 4-D \(conv1\); Atan, NonZero: no kernel .*; Relu: after .* depends on data"
    with pytest.raises(im2cube.Error, match=reasons):
        Session(net.model(), device, strict=True).run(None, net.feeds)


@pytest.mark.parametrize(
    "given",
    [
        *({"fuse": "false"}, {"strict": "no"}, {"fuse": None}, {"fuse": 2}, {"soc": ["a"]}),
        *({"buffers": 2.0}, {"buffers": True}, {"threads": 2.0}, {"threads": np.array([1, 2])}),
        *({"device_id": True}, {"launch_us": "5"}, {"barrier_us": True}, {"launch_us": 10**400}),
        *({"keep_fp32": None}, {"keep_fp32": [1]}, {"keep_fp32": b"a"}, {"calibration": 3}),
    ],
    ids=lambda given: str(given)[:30],
)
def test_an_option_of_the_wrong_type_is_refused_by_name(given):
    with pytest.raises(InputError, match=f"{next(iter(given))} must be"):
        Session("never read.onnx", **given)


def test_options_are_held_in_plain_types():
    given = Options(buffers=np.int64(1), fuse=np.False_, launch_us=3, keep_fp32=iter(["a"]))
    assert repr(given) == repr(Options(buffers=1, fuse=False, launch_us=3.0, keep_fp32=("a",)))


def test_an_exporters_program_is_a_model():
    net = Net()
    net.Relu(net.input((1, 3), name="x"))
    program = SimpleNamespace(model_proto=net.model())
    with Session(program, "cpu") as session:
        assert session.run(None, {"x": np.float32([[-1, 0, 2]])})[0].tolist() == [[0, 0, 2]]
    with pytest.raises(im2cube.Error, match=r"torch\.onnx\.export"):
        Session(SimpleNamespace(state_dict=dict))
