import ctypes
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from im2cube import Error
from im2cube.a2.passes import barriers
from im2cube.a2.passes.link import place_by_life
from im2cube.a2.stages import Buffer, StageList
from im2cube.a2.target.abi import headers, kernels
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.tiling import search as tuning
from im2cube.bench import bench
from im2cube.common.options import Options
from im2cube.sim import KernelFault
from tests.a2.support import assert_matches, plan_of, program_of, sim_session
from tests.models import Net


def bottlenecks(count=2, batch=1, size=14):
    net = Net()
    x = net.conv(net.input((batch, 8, size, size)), 8, 16)
    for _ in range(count):
        wide = net.Clip(net.conv(x, 16, 96), 0.0, 6.0)
        wide = net.HardSwish(net.conv(wide, 96, 96, 3, 96, pads=[1] * 4))
        x = net.Add(net.conv(wide, 96, 16), x)
    return net


def modelled_us(net, **options):
    plan = plan_of(net, **options)
    return plan.profile(net.feeds, warmup=0, repeats=1, timeline=False).samples_us[0]


@pytest.mark.parametrize("soc", ["Ascend910B1", "Ascend910B2", "Ascend910B3", "Ascend910B4"])
def test_a_whole_net_is_one_launch_on_each_chip(soc):
    (executable,) = assert_matches(bottlenecks(), soc=soc).executables
    (launch,) = executable.program.launches
    assert (launch.kernel, launch.cores) == ("chain", 24 if soc[-1] in "12" else 20)


@pytest.mark.parametrize("batch", [1, 24])
@pytest.mark.parametrize("depthwise", ["cube", "vector", "auto"])
@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp32"])
def test_fused_nets_are_right(precision, depthwise, batch):
    assert_matches(bottlenecks(1, batch, 7), precision=precision, depthwise=depthwise)


def test_without_fusion_each_node_is_a_plain_launch():
    net = bottlenecks()
    (executable,) = assert_matches(net, fuse=False).executables
    assert [step.nodes for step in executable.steps if step.nodes] == [(n.name,) for n in net.nodes]
    assert {kernels()[launch.kernel].kind for launch in executable.program.launches} == {
        "cube",
        "vector",
    }


def test_vector_depthwise_takes_over_the_activation_before_it():
    steps = plan_of(bottlenecks(1), depthwise="vector").steps
    assert (steps[2].nodes, steps[2].unit) == (("conv2",), "cube")
    assert (steps[3].nodes, steps[3].unit) == (("clip3", "conv4", "hardswish5"), "vector")


def test_an_activation_kept_in_fp32_is_not_handed_to_an_fp16_depthwise_conv():
    steps = assert_matches(bottlenecks(1), depthwise="vector", keep_fp32=["clip3"]).steps
    assert next(step for step in steps if "clip3" in step.nodes).precision == "fp32"


def test_the_tilers_use_the_chips_own_cycle_model(monkeypatch):
    def tilings():
        return [step.tiling for step in plan_of(bottlenecks(1, size=56)).steps]

    before, chip = tilings(), CHIPS["Ascend910B2"]
    slow = replace(chip, model=replace(chip.model, mmad_issue=5000))
    monkeypatch.setitem(CHIPS, chip.name, slow)
    assert tilings() != before


def test_layers_that_agree_on_a_split_pay_no_barrier():
    net = bottlenecks(3)
    stages = len(program_of(net).launches[0].steps)
    paid = modelled_us(net, barrier_us=3.0) - modelled_us(net, barrier_us=2.0)
    assert 3 <= round(paid) <= stages - 6


@pytest.mark.parametrize("unit", ["cube", "vector"])
def test_stages_on_one_kind_of_core_do_not_wait_for_the_other(unit, monkeypatch):
    chip = CHIPS["Ascend910B2"]
    slow = replace(chip, model=replace(chip.model, pair_flag_latency=50 * chip.mhz))
    monkeypatch.setitem(CHIPS, chip.name, slow)

    def hops(layers):
        net = Net()
        x = net.input((1, 16, 24, 24))
        for _ in range(layers):
            x = net.conv(x, 16, 16, 3) if unit == "cube" else net.MaxPool(x, kernel_shape=[3, 3])
        assert_matches(net, guard=False)
        return modelled_us(net) // 50

    assert hops(4) == hops(1)


def test_branches_advance_together_and_share_their_barriers():
    def barriers_paid(branches):
        net = Net()
        x, ends = net.input((1, 16, 24, 24)), []
        for _ in range(branches):
            y = x
            for _ in range(3):
                y = net.conv(y, 16, 16, 3, pads=[1] * 4)
            ends.append(y)
        net.Concat(*ends, axis=1)
        assert_matches(net)
        return round(modelled_us(net, barrier_us=21.0) - modelled_us(net, barrier_us=20.0))

    assert barriers_paid(3) == barriers_paid(1) == 4


def test_a_long_run_of_local_stages_still_reuses_memory():
    def arena(convs):
        net = Net()
        x = net.input((1, 16, 24, 24))
        for _ in range(convs):
            x = net.Relu(net.conv(x, 16, 16))
        return plan_of(net).memory["activations"]

    assert arena(300) == arena(100)


def test_the_race_check_catches_a_barrier_left_out_wrongly(monkeypatch):
    monkeypatch.setattr(barriers, "scopes", lambda stages: ["group"] * len(stages))
    net = bottlenecks()
    with pytest.raises(KernelFault, match="race"):
        sim_session(net).run(None, net.feeds)


def test_two_buffers_are_modelled_faster_than_one():
    net = Net()
    # A layer that L2's bandwidth bounds would have nothing to overlap.
    net.Clip(net.conv(net.input((24, 64, 28, 28)), 64, 64, 3, pads=[1] * 4), 0.0, 6.0)
    single, double = (bench(net.model(), device="sim", buffers=n).layers[1] for n in (1, 2))
    assert double.step.macs
    assert double.us < 0.85 * single.us


def test_a_trace_ends_where_a_run_does():
    net = bottlenecks()
    plan = plan_of(net)
    *_, last = plan.trace(net.feeds)
    ((name, value),) = plan.run(net.feeds).items()
    np.testing.assert_array_equal(last.outputs[name], value)


def test_keep_fp32_saves_a_node_that_overflows():
    net = Net()
    large = net.Conv(net.input(np.full((1, 1, 2, 2), 300, np.float32)), [[[[300.0]]]])
    net.Conv(large, [[[[0.001]]]])
    assert np.isinf(sim_session(net, guard=False).run(None, net.feeds)[0]).all()
    assert_matches(net, keep_fp32=["conv1", "conv2"], guard=False)


def test_activation_memory_does_not_grow_with_depth():
    assert (
        plan_of(bottlenecks(8)).memory["activations"]
        < 1.3 * plan_of(bottlenecks(2)).memory["activations"]
    )


def test_a_plan_larger_than_the_cards_memory_is_refused(monkeypatch):
    monkeypatch.setitem(CHIPS, "Ascend910B2", replace(CHIPS["Ascend910B2"], hbm_bytes=1000))
    with pytest.raises(Error, match="smaller batch"):
        plan_of(bottlenecks())


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 9), st.integers(0, 4)), max_size=30))
def test_buffers_that_live_together_never_overlap(wishes):
    lives = {Buffer(size): (first, first + length) for size, first, length in wishes}
    offsets, end = place_by_life(lives, 1024)
    assert all(1024 <= offsets[b] <= end - b.size and offsets[b] % 512 == 0 for b in lives)
    for one, other in combinations(lives, 2):
        if lives[one][0] <= lives[other][1] and lives[other][0] <= lives[one][1]:
            assert (
                offsets[one] + one.size <= offsets[other]
                or offsets[other] + other.size <= offsets[one]
            )


def test_a_tiling_is_searched_once_and_a_damaged_cache_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "cache_folder", lambda name: tmp_path)
    calls = []

    def search(size):
        calls.append(size)
        return [size + 1]

    ask = tuning._cached.__wrapped__
    assert (ask(search, 4), ask(search, 4), calls) == ([5], [5], [4])
    next(tmp_path.iterdir()).write_text("{cut sho")
    assert (ask(search, 4), calls) == ([5], [4, 4])


def test_a_table_has_zeros_in_its_structs_padding():
    """Stale memory there would make a Program differ from run to run."""
    stages = StageList(CHIPS["Ascend910B2"], Options())
    size = 8 * ctypes.sizeof(headers().struct("PieceTiling"))
    np.full(size, 255, np.uint8)  # freed at once, for the table to reuse
    assert stages.table("PieceTiling", [(0,) * 6] * 8).constant == bytes(size)
