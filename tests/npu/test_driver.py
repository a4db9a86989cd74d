import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from im2cube import Session, zoo
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.sizes import GIB, MIB
from im2cube.bench import bench
from im2cube.common.options import Options
from im2cube.errors import DeviceError
from im2cube.npu import NpuDriver, card_present
from im2cube.npu.library import Library
from im2cube.validate import validate
from tests.models import Net
from tests.npu.small_net import FEEDS, expected, open_net, program_of
from tests.npu.strict_acl import LAUNCH_MS
from tests.support import relative_l2


def test_mobilenet_v2_equals_sim_to_the_bit(acl):
    model = zoo.resolve("mobilenet-v2", untrained=True)
    feeds = {"input": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    with Session(model, "npu", strict=True) as card, Session(model, "sim") as sim:
        (logits,) = card.run(None, feeds)
        assert logits.tobytes() == sim.run(None, feeds)[0].tobytes()
    assert relative_l2(logits, Session(model, "cpu").run(None, feeds)[0]) < 1e-2
    assert "launch" in acl.calls


def test_one_host_call_queues_a_whole_inference(acl, monkeypatch):
    queue, host_calls = Library.queue, []
    monkeypatch.setattr(Library, "queue", lambda *args: host_calls.append(1) or queue(*args))
    with open_net() as session:
        assert_array_equal(session.run(None, FEEDS[0]), expected()[0])
    assert len(host_calls) == 1 < acl.calls.count("launch")


def test_a_second_run_copies_only_its_input_and_its_output(acl):
    with open_net() as session:
        session.run(None, FEEDS[0])
        acl.calls.clear()
        assert_array_equal(session.run(None, FEEDS[1]), expected()[1])
        assert acl.calls.count("memcpy") == 2
        assert "malloc" not in acl.calls


def test_a_missing_synchronise_gives_a_wrong_answer(acl, monkeypatch):
    with open_net() as session, monkeypatch.context() as patch:
        session.run(None, FEEDS[0])
        patch.setattr(acl.rt, "synchronize_stream", lambda stream: 0)
        assert not np.array_equal(session.run(None, FEEDS[1]), expected()[1])


def test_validate_reads_each_step_from_the_arena(acl):
    with open_net() as session:
        result = validate(session, FEEDS[0])
    assert {check.status for check in result.steps} == {"pass"}
    assert [node for check in result.steps for node in check.step.nodes] == ["first", "gate", "y"]


def test_bench_takes_its_times_from_events(acl):
    with open_net() as session:
        result = bench(session, FEEDS[0], warmup=1, repeats=2)
        program = program_of(session)
        [executable] = session.plan(FEEDS[0]).executables
        copies = executable.profile(FEEDS[0], warmup=0, repeats=1, timeline=False).copies_us
    assert copies.keys() == {*program.inputs, *program.outputs} and min(copies.values()) > 0
    assert result.timing == "measured"
    assert result.launches == len(program.launches)
    assert result.latency_us == 1000 * LAUNCH_MS * len(program.launches)
    assert [layer.us for layer in result.layers] == [
        1000 * LAUNCH_MS * len(step.launches) for step in program.steps
    ]
    assert result.peaks == CHIPS["Ascend910B2"].peaks("fp16")


def test_threads_share_a_session_and_open_their_own(acl):
    def work(index):
        with open_net() as own:
            return [session.run(None, FEEDS[index]) for session in (shared, own)]

    with open_net() as shared, ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(5))), [[each, each] for each in expected()])
    assert acl.calls.count("init") == 1


def test_another_user_of_acl_keeps_its_context_and_its_card(acl):
    assert acl.init() == acl.rt.set_device(0) == 0
    theirs, _ = acl.rt.create_context(0)
    with open_net() as session:
        assert acl.rt.get_context() == (theirs, 0)
        assert_array_equal(session.run(None, FEEDS[0]), expected()[0])
        assert acl.rt.get_context() == (theirs, 0)
    assert acl.rt.get_context() == (theirs, 0)
    assert acl.rt.destroy_context(theirs) == acl.rt.reset_device(0) == 0


def test_what_is_dropped_is_released(acl):
    with open_net("sim") as session:
        program = program_of(session)
    driver = NpuDriver(Options())
    driver.load(program)
    assert sorted(acl.leaks) == ["context", "device"]
    arena = driver.load(program)
    del driver
    gc.collect()
    assert "memory" in acl.leaks
    del arena
    assert not acl.leaks


def test_a_closed_driver_refuses_work(acl):
    with open_net("sim") as session:
        program = program_of(session)
    driver = NpuDriver(Options())
    arena = driver.load(program)
    driver.close()
    for work in (lambda: arena.launch(program.launches), lambda: driver.load(program)):
        with pytest.raises(DeviceError, match="closed"):
            work()
    arena.close()
    driver.close()


def test_an_uncaught_ctrl_c_releases_everything_before_acl_ends(cann):
    script = """if True:
        import atexit, acl
        atexit.register(lambda: print(acl.leaks, acl.calls[-1]))
        from tests.npu.small_net import FEEDS, open_net
        session = open_net()
        results = session.run_many(FEEDS)
        next(results)
        raise KeyboardInterrupt
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[] finalize\n"
    assert done.stderr.endswith("KeyboardInterrupt\n")


def test_a_forked_child_is_refused_and_frees_nothing(acl, monkeypatch):
    driver = NpuDriver(Options())
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        acl.calls.clear()
        with pytest.raises(DeviceError, match="spawn"):
            NpuDriver(Options())
        driver.card.close()
        assert not acl.calls
    driver.close()


def test_device_id_picks_the_card(acl):
    acl.cards = 2
    with open_net(device_id=1):
        assert acl.device_users == {1: 1}
    with pytest.raises(DeviceError, match=r"below 2.*got 2"):
        open_net(device_id=2)


@pytest.mark.parametrize(
    ("soc", "like"),
    [
        ("Ascend910B3", CHIPS["Ascend910B3"]),
        ("Ascend910B2C", CHIPS["Ascend910B2"]),
        ("Ascend910B4-1", replace(CHIPS["Ascend910B4"], l2_bytes=168 * MIB, hbm_bytes=64 * GIB)),
        ("Ascend910_9392", CHIPS["Ascend910B1"]),
    ],
)
def test_the_card_names_the_chip(acl, soc, like):
    acl.soc = soc
    assert NpuDriver(Options()).chip == replace(like, name=soc)


@pytest.mark.parametrize("soc", ["Ascend910B", "Ascend310P3", None])
def test_other_chips_are_refused(acl, soc):
    acl.soc = soc
    with pytest.raises(DeviceError, match=f"is {soc or 'unnamed'}, .* Atlas A2"):
        open_net()


@pytest.mark.parametrize(("given", "seen"), [(None, "0"), ("500", "500")])
def test_the_wait_for_device_logs_is_off_unless_asked_for(acl, monkeypatch, given, seen):
    name = "ASCEND_LOG_DEVICE_FLUSH_TIMEOUT"
    monkeypatch.setenv(name, given) if given else monkeypatch.delenv(name, raising=False)
    assert card_present()
    assert os.environ[name] == seen


def test_auto_is_npu_only_where_a_card_answers(acl):
    with open_net("auto") as session:
        assert session.device == "npu"
    acl.cards = 0
    assert not card_present()
    with pytest.raises(DeviceError, match=r"no card.*npu-smi"):
        open_net()


def test_an_inference_writes_two_lines_to_acls_log_however_long_it_is(acl):
    with open_net(fuse=False) as session:
        before = acl.log_lines
        session.run(None, FEEDS[0])
        assert acl.log_lines - before == 2 < acl.calls.count("launch")


@pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")
def test_the_card_starts_on_the_next_feed_before_a_host_tail_runs(acl):
    net = Net()
    x = net.input((1, 16, 2, 2))
    net.Greater(*(net.Cast(each, to=6) for each in (net.Relu(x), x)))  # int32 stays on the host

    def refilled():
        for value in (1, -1, -2, 2):
            net.feeds["x"][:] = value
            yield net.feeds

    with Session(net.model(), "npu", guard=False) as session:
        stream = session.run_many(refilled())
        results = [next(stream)]
        assert acl.calls.count("launch") == 2
        assert [y.all() for (y,) in (*results, *stream)] == [False, True, True, False]
