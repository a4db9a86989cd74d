import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from im2cube import Session
from im2cube.common.arrays import BFLOAT16
from im2cube.common.options import Options
from im2cube.cpu import CpuDevice, device, features
from im2cube.cpu.device import BF16_SPEEDUP
from im2cube.errors import DeviceError
from im2cube.graph.ops.conv import Conv
from im2cube.model.windows import Window
from tests.cpu.cases import Case, block
from tests.models import Net
from tests.support import relative_l2

needs_bf16 = pytest.mark.skipif("bf16" not in features().precisions, reason="this CPU has no bf16")


def compiled(net, *outputs, **options):
    opened = CpuDevice(Options(**options))
    return opened.compile(net.typed_graph(opened, *outputs, keep_fp32=options.get("keep_fp32", ())))


def test_an_inverted_residual_is_one_step():
    net, (_, _, projected, _) = block()
    (step,) = compiled(net, projected).steps
    assert step.nodes == ("conv1", "relu2", "conv3", "relu4", "conv5", "add6")
    assert (step.inputs, step.outputs, step.unit) == (("x",), (projected,), "cpu")
    assert step.macs == 144 * 96 * (16 + 9 + 16)
    assert len(compiled(net, projected, fuse=False).steps) == 3


@pytest.mark.parametrize("inner", [0, 1])
def test_a_tensor_inside_a_block_can_be_an_output(machine, inner):
    net, names = block()
    machine.check(net, names[inner], names[2])


@pytest.mark.parametrize("fuse", [True, False])
def test_trace_gives_what_each_step_read_and_wrote(fuse):
    net, names = block()
    executable = compiled(net, names[-1], fuse=fuse)
    for step, values in zip(executable.steps, list(executable.trace(net.feeds)), strict=True):
        assert (tuple(values.inputs), tuple(values.outputs)) == (step.inputs, step.outputs)
        for name, value in {**values.inputs, **values.outputs}.items():
            np.testing.assert_allclose(value, net.expected(name)[0], atol=1e-5)


def test_outputs_share_no_memory():
    net = Case(0)
    x = net.input((2, 6))
    y = net.Relu(x)
    names = net.Reshape(x, [3, 4]), y, net.Reshape(y, [12])
    executable = compiled(net, *names)
    results = executable.run(net.feeds)
    arrays = [net.feeds[x], *results.values(), *executable.run(net.feeds).values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    for name, expected in zip(names, net.expected(*names), strict=True):
        np.testing.assert_array_equal(results[name], expected)


def test_an_empty_input_to_a_step(machine):
    net = Case(0)
    x, empty = net.input((1, 3, 2, 2)), net.input((1, 0, 2, 2))
    machine.check_bits(net, net.Concat(empty, x, x, axis=1))


def test_activations_reuse_memory():
    net = Case(0)
    y = net.input((1, 16, 32, 32))
    for _ in range(20):
        y = net.conv(y, 16, 16)
    assert compiled(net, y, threads=1).memory["activations"] == 2 * 16 * 32 * 32 * 4


def test_plans_share_weights_only_when_they_are_equal():
    device = CpuDevice(Options())

    def largest_constant(weight_seed, size):
        net = Case(0)
        y = net.Conv(net.input((1, 8, size, size)), Case(weight_seed).random(8, 8, 3, 3))
        buffers = device.compile(net.typed_graph(device, y))._compiled.program.buffers
        return max((b for b in buffers if b.data is not None), key=lambda b: b.size).data

    first = largest_constant(1, size=5)
    assert largest_constant(1, size=9) is first
    assert largest_constant(2, size=9) is not first


def test_profile_has_a_sample_for_each_repeat_of_each_step():
    net, names = block()
    executable = compiled(net, names[-1])
    profile = executable.profile(net.feeds, warmup=1, repeats=3, timeline=False)
    samples = np.array([step.samples_us for step in profile.steps])
    assert (profile.timing, samples.shape) == ("measured", (len(executable.steps), 3))
    assert (samples >= 0).all() and (samples[0] > 0).all()
    assert (samples.sum(axis=0) <= profile.samples_us).all()
    assert profile.peaks.macs_per_us > 0 and profile.peaks.bytes_per_us > 0


@pytest.mark.parametrize(("speedup", "precision"), [(0.5, "fp32"), (1, "fp32"), (2, "bf16")])
def test_bf16_is_used_only_on_a_processor_that_gains(monkeypatch, speedup, precision):
    rates = {"fp32": 100, "bf16": 100 * speedup}
    machine = SimpleNamespace(instruction_sets=("avx512",), precisions=tuple(rates), cores=1)
    monkeypatch.setattr(device, "features", lambda: machine)
    monkeypatch.setattr(device, "_macs_per_us", lambda target: rates[target.precision])
    monkeypatch.setattr(device, "BF16_SPEEDUP", BF16_SPEEDUP)
    monkeypatch.setattr(device, "bf16_pays", device.bf16_pays.__wrapped__)
    opened = CpuDevice(Options(precision="bf16"))
    assert opened.precision == precision
    assert ("in fp32" in opened.description) == (precision == "fp32")


@pytest.mark.parametrize(
    ("shape", "groups", "stride", "narrows"),
    [
        ((16, 16, 1, 1), 1, 1, True),
        ((48, 32, 3, 3), 1, 2, True),
        ((32, 32, 3, 3), 1, 2, False),
        ((64, 64, 3, 3), 1, 1, False),  # Winograd is faster
        ((128, 16, 3, 3), 8, 2, False),  # so is reading windows in place
        ((64, 3, 7, 7), 1, 2, False),
        ((8, 64, 1, 1), 1, 1, False),
    ],
)
def test_bf16_is_used_only_for_convs_that_gain(shape, groups, stride, narrows):
    op = Conv(np.ones(shape), np.ones(shape[0]), Window(shape[2:], (stride, stride)), groups)
    assert (CpuDevice.types(op, BFLOAT16).weight == BFLOAT16) == narrows


@needs_bf16
def test_keep_fp32_exempts_a_node_from_bf16():
    net, (_, _, projected, _) = block()
    (expected,) = net.expected(projected)
    errors = []
    for kept, precision in (((), "bf16"), (("conv1",), "bf16"), (("conv1", "conv5"), "fp32")):
        executable = compiled(net, projected, precision="bf16", keep_fp32=kept)
        assert executable.steps[0].precision == precision
        errors.append(relative_l2(executable.run(net.feeds)[projected], expected))
    assert 5e-3 > errors[0] > errors[1] > 1e-4 > 1e-6 > errors[2]


@pytest.mark.parametrize(
    ("precision", "instruction_set", "message"),
    [
        ("fp16", None, "must be fp32.*got fp16"),
        ("bf16", "portable", "must be fp32; got bf16, which needs AVX-512 BF16"),
        (None, "mmx", "runs .*portable; got 'mmx'"),
    ],
)
def test_what_the_processor_lacks_is_refused(precision, instruction_set, message):
    with pytest.raises(DeviceError, match=message):
        CpuDevice(Options(precision=precision), instruction_set)


def test_arithmetic_on_integers_is_left_to_the_host():
    net = Case(0, np.int32)
    x = net.input(np.ones((1, 2, 3, 3), np.int32))
    graph = net.graph(net.Transpose(net.Add(x, x), perm=[3, 2, 1, 0]))
    verdicts = (CpuDevice(Options()).supports(step, graph) for step in graph.steps)
    assert list(map(bool, verdicts)) == [False, True]


def test_one_channel_is_not_padded():
    net = Net()
    pooled = net.MaxPool(net.batch_norm(net.input((2, 1, 50, 51)), 1), kernel_shape=[2, 3])
    y = net.Resize(pooled, None, None, [2, 1, 40, 60], mode="linear")
    executable = compiled(net, y)
    assert executable.memory["activations"] < 3 * net.feeds["x"].nbytes
    assert relative_l2(executable.run(net.feeds)[y], net.expected()[0]) < 1e-6


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
def test_host_steps_cost_no_address_space():
    net = Net()
    x = net.input((1, 8, 4, 4))
    for _ in range(20):
        x = net.Atan(net.conv(x, 8, 8))
    with Session(net.model(), "cpu") as session:
        session.run(None, {"x": net.feeds["x"]})
        tracemalloc.start()  # it counts what NumPy reserves, touched or not
        session.run([net.nodes[-2].output[0]], net.feeds)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert most < 8 * 2**20
