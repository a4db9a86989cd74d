"""`bound` names what would make a step faster: each test makes one part of the chip faster."""

from dataclasses import replace

import pytest

from im2cube import Session
from im2cube.a2.target.cycles import MODEL
from im2cube.bench import bench
from im2cube.bench.specs import conv_model, op_model
from im2cube.inputs import seeded_feeds
from im2cube.sim.instructions.base import Pipe
from im2cube.sim.timing import costs, launches
from tests.models import Net

# What twice the speed does to the cycle model's constants. The other pipes have tables instead.
FACTORS = {
    "mte2": {"cube_read_rate": 2, "vector_read_rate": 2},
    "fixpipe": {"cube_write_rate": 2},
    "memory": {"l2_rate_each_core": 2, "hbm_bytes_per_us": 2},
    "scalar": dict.fromkeys(("scalar_operation", "stack_access", "first_run_operation"), 0.5),
}
TABLES = {"mac": Pipe.M, "mte1": Pipe.MTE1, "vec": Pipe.V, "fixpipe": Pipe.FIX}


def gains(session, index, monkeypatch):
    """The share of a step's own time that doubling each speed saves, with the plan unchanged."""
    [executable] = session.plan(seeded_feeds(session.model)).executables
    program, chip = executable.program, executable._chip
    traces = [executable._arena.trace(launch) for launch in program.launches]

    def own_us(part):
        def cost_of(instruction, model):
            cost = costs.cost_of(instruction, model)
            return cost._replace(cycles=cost.cycles / 2) if cost.pipe == TABLES.get(part) else cost

        monkeypatch.setattr(launches, "cost_of", cost_of)
        changed = {name: getattr(MODEL, name) * by for name, by in FACTORS.get(part, {}).items()}
        faster = replace(chip, model=replace(MODEL, **changed))
        time = launches.profile(program, traces, faster, session.options, timeline=False)
        return time.steps[index].samples_us[0] - time.steps[index].wait_us

    before = own_us(None)
    return {part: 1 - own_us(part) / before for part in FACTORS | TABLES}


@pytest.mark.parametrize(
    ("bound", "model", "precision"),
    [
        ("scalar", lambda: conv_model("c=16,h=8"), "fp16"),
        ("mac", lambda: conv_model("c=256,h=48,o=256,k=3,pad=1"), "fp32"),
        ("memory", lambda: op_model("roll,shape=32x64x56x56,shifts=1,dims=0"), "fp16"),
    ],
)
def test_doubling_the_bounds_speed_gains_most(bound, model, precision, monkeypatch):
    with Session(model(), "sim", precision, launch_us=0, barrier_us=0.5, guard=False) as session:
        *_, layer = (each for each in bench(session).layers if each.step.nodes)
        gained = gains(session, layer.index, monkeypatch)
    assert layer.bound == bound == max(gained, key=gained.get) and gained[bound] > 0.1
    assert sum(layer.critical_path.values()) == pytest.approx(1)


def test_loads_that_hide_in_a_barrier_are_no_bound(monkeypatch):
    net = Net()
    x = net.input((1, 96, 14, 14))
    for _ in range(2):
        x = net.Relu(net.conv(net.Relu(net.conv(x, 96, 384)), 384, 384, 3, 384, pads=[1] * 4))
        x = net.conv(x, 384, 96)
    with Session(net.model(), "sim", guard=False) as session:
        *_, layer = (each for each in bench(session).layers if each.step.macs)
        gained = gains(session, layer.index, monkeypatch)
    assert layer.pipes["mte2"] > layer.pipes["mte1"]  # its weights, which it fetches early
    assert gained["mte2"] < 0.02 < gained["mte1"]
    shares = layer.critical_path
    assert max(shares, key=shares.get) == "mte1" and shares.get("mte2", 0) < 0.05
