import pytest

import im2cube
from im2cube.bench import bench
from im2cube.bench.result import PIPES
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


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_measured_times(device):
    result = bench(block().model(), device=device, warmup=1, repeats=7)
    assert (result.timing, result.warmup, result.repeats, result.macs) == ("measured", 1, 7, MACS)
    assert 0 < result.latency_us <= result.times.p90_us
    assert (result.floor_us is None) == (device == "numpy")


@pytest.mark.parametrize(
    "counts", [{"repeats": 0}, {"warmup": -1}, {"repeats": 10**9}, {"repeats": 1e2}]
)
def test_bad_counts_are_refused(counts):
    with pytest.raises(im2cube.Error, match=f"{next(iter(counts))} must be from"):
        bench(block().model(), **counts)
