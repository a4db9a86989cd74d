import pytest

import im2cube
from im2cube.bench import bench
from im2cube.bench.result import PIPES
from im2cube.bench.run import benchmark_of
from im2cube.execution.device import Profile, StepTime
from im2cube.report import timing
from tests.models import Net
from tests.validate.support import block

MACS = 12 * 12 * (3 * 16 * 9 + 16 * 48 + 48 * 9 + 48 * 16 + 16 * 8)


def test_modelled_steps_add_up_to_the_latency():
    result = bench(block().model())
    assert (result.workload.device, result.timing, result.macs) == ("sim", "modelled", MACS)
    assert sum(x.us + x.launch_us for x in result.layers) == pytest.approx(result.latency_us)
    for layer in result.layers:
        assert 0 < layer.floor_us <= layer.us
        assert {*layer.pipes} <= {*PIPES} and 0 < max(layer.pipes.values()) <= 1


def test_launch_costs_stand_apart_from_kernel_time():
    cheap, dear = (bench(block().model(), fuse=False, launch_us=us) for us in (1, 20))
    assert [x.us for x in cheap.layers] == pytest.approx([x.us for x in dear.layers])
    assert dear.latency_us - cheap.latency_us == pytest.approx(19 * dear.launches)
    assert {layer.bound for layer in dear.layers} == {"launch"}


def test_a_dearer_barrier_changes_the_wait_and_not_a_steps_own_time():
    net = Net()
    net.Softmax(net.Transpose(net.input((1, 64, 96)), perm=[0, 2, 1]))
    cheap, dear = (bench(net.model(), barrier_us=us) for us in (2, 20))
    assert [x.own_us for x in cheap.layers] == pytest.approx([x.own_us for x in dear.layers])
    assert dear.wait_us - cheap.wait_us == pytest.approx(dear.latency_us - cheap.latency_us)
    waiting = [layer for layer in dear.layers if layer.wait_us]
    assert waiting and {layer.bound for layer in waiting} == {"barrier"}
    assert [x.index for x in dear.slowest(3)] == [x.index for x in cheap.slowest(3)]


def test_shares_and_the_costs_between_steps_make_up_the_whole():
    result = bench(block().model())
    between = (result.wait_us + result.launch_us) / result.latency_us
    assert sum(layer.share for layer in result.layers) + between == pytest.approx(1)
    totals = result.by_operator()
    assert sum(total.share for total in totals) + between == pytest.approx(1)
    assert [total.own_us for total in totals] == sorted(x.own_us for x in totals)[::-1]
    assert {"Conv", "Clip", "Add"} == {kind for total in totals for kind in total.fused}


@pytest.mark.parametrize(("latency", "whole", "row"), [(10.0, 10, [4]), (5.0, 6, [])])
def test_measured_steps_and_the_rest_make_up_the_latency(latency, whole, row):
    measured = bench(block().model(), device="cpu", warmup=0, repeats=1)
    profile = Profile("measured", (latency,), (StepTime((2.0,)), StepTime((4.0,))), None)
    result = benchmark_of(measured.workload, profile, [(measured.layers[0].step, (), ())] * 2)
    assert [layer.share for layer in result.layers] == [2 / whole, 4 / whole]
    assert result.other_us == latency - 6
    totals = timing.by_operator(result).rows
    assert [total.us for total in totals if total.name == "(between steps)"] == row
    assert sum(total.share for total in totals) == pytest.approx(1)
    assert any("Timed apart" in line.text for line in timing.notes(result)) == (not row)


def test_a_copy_is_not_charged_for_what_it_leaves_alone():
    net = Net()
    wide = net.conv(net.input((1, 16, 16, 16)), 16, 48)
    narrow = net.conv(wide, 48, 16)
    twice = net.conv(net.Concat(wide, narrow, narrow, axis=1, name="concat"), 80, 16)
    net.Slice(twice, [0], [1], [3], name="slice")
    moved = {x.step.nodes: x.step.bytes for x in bench(net.model()).layers}
    plane = 2 * 16 * 16 * 16
    assert 0 < moved["concat",] <= 2 * plane and moved["slice",] <= 2 * 2 * plane / 16


def around_a_host_step(size):
    net = Net()
    net.Relu(net.Atan(net.Relu(net.input((1, 16, size, size)))))
    return net.model()


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
def test_host_time_stands_apart_and_its_copies_count():
    first, again, large = (bench(around_a_host_step(size), repeats=3) for size in (8, 8, 16))
    assert first.device_us == again.device_us and first.host_us > 0
    assert first.latency_us == pytest.approx(first.device_us + first.host_us)
    [host] = [layer for layer in first.layers if layer.timing == "measured"]
    assert (host.us, host.share) == (pytest.approx(first.host_us), None)
    assert [x.index for x in first.layers if x.copy_us] == [host.index, host.index + 1]
    kernels = sum(x.us for x in first.layers if x is not host)
    assert first.device_us == pytest.approx(kernels + first.launch_us + first.copy_us)
    assert large.copy_us > first.copy_us and host not in first.slowest(99)
    on_cpu = bench(around_a_host_step(8), device="cpu", repeats=3)
    assert on_cpu.copy_us == 0 < min(on_cpu.device_us, on_cpu.host_us)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_measured_times(device):
    result = bench(block().model(), device=device, warmup=1, repeats=7)
    assert (result.timing, result.warmup, result.repeats, result.macs) == ("measured", 1, 7, MACS)
    assert 0 < result.latency_us <= result.times.p90_us
    assert (result.floor_us is None) == (result.device_us == 0) == (device == "numpy")
    assert result.device_us + result.host_us == pytest.approx(result.latency_us)


@pytest.mark.parametrize(
    "counts", [{"repeats": 0}, {"warmup": -1}, {"repeats": 10**9}, {"repeats": 1e2}]
)
def test_bad_counts_are_refused(counts):
    with pytest.raises(im2cube.Error, match=f"{next(iter(counts))} must be a whole number from"):
        bench(block().model(), **counts)
