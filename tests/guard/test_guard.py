"""Lost digits are measured against `cpu`, and the fewest steps are widened."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from im2cube import Session
from im2cube.a2.ops.conv import cube
from im2cube.bench import bench
from im2cube.errors import DisagreementError, WidenedWarning
from im2cube.guard.witness import Witness
from im2cube.validate import validate
from tests.conformance.random_graphs import error
from tests.conformance.test_cases import read_tensors
from tests.models import Net
from tests.support import shared_files
from tests.validate.support import block

pytestmark = pytest.mark.filterwarnings(
    "ignore::im2cube.errors.WidenedWarning", "ignore::im2cube.errors.HostFallbackWarning"
)
CASES = sorted(path.parent.name for path in shared_files("cases-range/*/model.onnx"))


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("device", ["sim", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_a_case_whose_range_is_hard(shared, name, device, warm):
    cases = shared / "cases-range"
    tolerance = json.loads((cases / "cases.json").read_text())[name]["tolerance"]
    (feed,), (expected,) = (
        read_tensors(cases / name / "test_data_set_0", k) for k in ("input", "output")
    )
    session = Session(onnx.load(cases / name / "model.onnx"), device)
    noise = np.random.default_rng(0).random(feed.shape).astype(feed.dtype)
    for each in (0 * noise, noise, feed)[0 if warm else 2 :]:
        (result,) = session.run(None, {session.get_inputs()[0].name: each})
    assert error(result.astype(float), expected.astype(float)) <= (
        5e-3 if device == "sim" else tolerance
    )


def offset_input():
    """Temperatures of 288 ± 0.5, whose mean the first of four convs takes out."""
    net = Net()
    weight = net.random(8, 4, 1, 1)
    x = net.input(288 + net.random(1, 4, 6, 6, scale=0.5))
    y = net.Relu(net.Conv(x, weight, -288 * weight.sum((1, 2, 3)), name="first"))
    for name in ("second", "third", "last"):
        y = net.conv(y, 8, 8, name=name)
    return net, x


@pytest.fixture
def checks(monkeypatch):
    """A list that grows each time that a plan is held to `cpu`."""
    made, objection = [], Witness.objection
    monkeypatch.setattr(Witness, "objection", lambda *given: made.append(1) or objection(*given))
    return made


@pytest.mark.parametrize("warm_up", [0, 1, 300])
def test_few_steps_are_widened_and_that_is_said_once(warm_up):
    net, x = offset_input()
    session = Session(net.model(), "sim", "fp16")
    session.run(None, {x: warm_up * np.abs(net.random(1, 4, 6, 6)).clip(0, 1)})
    assert not session.widened
    with warnings.catch_warnings(record=True) as said, ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("always")
        results = list(pool.map(lambda _: session.run(None, net.feeds)[0], range(4)))
    assert all(error(result, net.expected()[0]) < 5e-3 for result in results)
    assert "first" in session.widened and not {"third", "last"} & session.widened.keys()
    (warning,) = said
    assert warning.category is WidenedWarning and "digits: widened first" in str(warning.message)


def test_without_the_guard_nothing_is_checked(checks):
    net, _ = offset_input()
    (result,) = Session(net.model(), "sim", guard=False).run(None, net.feeds)
    assert error(result, net.expected()[0]) > 0.02 and not checks


def test_only_inputs_of_a_new_kind_are_checked(checks):
    net = Net()
    x = net.input((1, 4, 6, 6))
    net.conv(x, 4, 4)
    session, counts = Session(net.model(), "sim"), []
    for scale in (0, 1, 0.5, 1.1, 10, 3, 0.01, 0):
        session.run(None, {x: net.feeds[x] * scale})
        counts.append(len(checks))
    assert counts == [0, 1, 1, 1, 2, 2, 3, 3] and not session.widened


def test_bench_and_validate_use_the_plan_that_run_settles_on():
    net, _ = offset_input()
    result = validate(net.model(), net.feeds)
    assert result.passed and not validate(net.model(), net.feeds, guard=False).passed
    for rows in result.steps, bench(net.model(), net.feeds).layers:
        types = {row.step.nodes[0]: row.step.precision for row in rows if row.step.nodes}
        assert (types["first"], types["last"]) == ("fp32", "fp16")


def spoil_convs(monkeypatch, sizes):
    """Makes the Cube's conv wrong, in the types of these sizes."""
    pack = cube.pack_weights

    def wrong(conv, problem, tiles, dtype):
        packed = pack(conv, problem, tiles, dtype)
        return -packed if dtype.itemsize in sizes and len(conv.weight) == 8 else packed

    monkeypatch.setattr(cube, "pack_weights", wrong)


def test_validate_names_a_wrong_kernel_that_widening_steps_around(monkeypatch):
    spoil_convs(monkeypatch, {2})
    net = block(6)
    session = Session(net.model(), "sim")
    assert error(session.run(None, net.feeds)[0], net.expected()[0]) < 5e-3
    result = validate(session, net.feeds)
    assert not result.passed and result.first_bad == "head"


def test_a_wrong_answer_that_no_widening_mends_is_an_error(monkeypatch):
    spoil_convs(monkeypatch, {2, 4})
    net = block(6)
    session = Session(net.model(), "sim")
    with pytest.raises(DisagreementError, match="sim and cpu disagree"):
        session.run(None, net.feeds)
    assert not session.widened and validate(session, net.feeds).first_bad == "head"
