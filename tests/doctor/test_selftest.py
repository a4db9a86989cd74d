import json
from dataclasses import replace

import pytest

from im2cube.a2.target.abi import kernels
from im2cube.common.discovery import collect
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES, Case
from im2cube.doctor.selftest import ALL_CASES, try_case
from im2cube.doctor.worker import TimedWorker
from im2cube.execution.pipeline import build_graph
from im2cube.graph.load import load_model
from im2cube.graph.ops.user import UserOperator
from tests.cli.support import cli
from tests.npu.chips import Quirks
from tests.npu.strict_acl import LAUNCH_MS

SIM = Options(device="sim")


def test_every_operator_has_a_case():
    graphs = (
        build_graph(load_model(c.model()), c.feeds(), ["y"], fuse=fuse)
        for c in CASES
        for fuse in {False, c.options.get("fuse", True)}
    )
    operators = {type(step.op) for graph in graphs for step in graph.steps}
    lowered = {each.operator for each in collect("im2cube.a2.ops", "LOWERINGS")}
    assert operators == lowered - {UserOperator}


def test_every_case_passes_on_sim_and_every_kernel_has_a_case(no_cann, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("doctor", "--selftest")
    report = json.loads((tmp_path / "im2cube-selftest.json").read_text())
    ran = report["cases"]
    assert [(case["name"], case["detail"]) for case in ran if case["status"] != "pass"] == []
    launched = {kernel for case in ran for kernel in case["kernels"]}
    assert set(kernels()) - launched == {"squeeze", "excite", "gate"}  # only ever in a chain
    steps = {step["operator"] for case in ran for step in case["steps"]}
    assert {"Squeeze-and-excite", "GlobalAverage, MatMul", "Mul, Quantize"} <= steps
    assert "BatchedMatMul, Softmax" in steps
    assert all(case["measured_us"] is None and case["modelled_us"] > 0 for case in ran)
    assert (result.status, report["format_version"], report["device"]) == (0, 1, "sim")
    assert len({case["name"] for case in ran}) == len(ALL_CASES)
    assert f"{len(ALL_CASES)} pass" in result.out


def test_on_a_card_measured_and_modelled_times_stand_side_by_side(acl):
    report = cli("doctor", "--selftest", "--only", "conv 1x1, plain fp16", "--json", "-").json
    (case,) = report["cases"]
    assert (report["device"], case["status"]) == ("npu", "pass")
    assert case["measured_us"] == 1000 * LAUNCH_MS * case["launches"] != case["modelled_us"]
    assert all(step["measured_us"] > step["modelled_us"] > 0 for step in case["steps"])


def test_a_card_times_the_probes(acl):
    report = cli("doctor", "--selftest", "--only", "probe of Fixpipe*", "--json", "-").json
    found = [(case["status"], case["measured_us"]) for case in report["cases"]]
    assert found == [("pass", 1000 * LAUNCH_MS)] * 2


def test_a_card_that_computes_nothing_fails(acl):
    acl.computes = False
    outcome = try_case(Case("relu", "y = Relu(x)"), replace(SIM, device="npu"))
    assert outcome.status == "fail" and outcome.detail


@pytest.mark.parametrize(("keeps_nan", "status"), [(True, "pass"), (False, "fail")])
def test_a_card_whose_relu_drops_a_nan_fails(acl, keeps_nan, status):
    acl.quirks = Quirks(relu_keeps_nan=keeps_nan)
    (case,) = (each for each in CASES if each.name == "NaN through a ReLU, fused fp16")
    assert try_case(case, replace(SIM, device="npu")).status == status


def test_a_case_with_no_kernel_is_skipped_with_the_reason():
    outcome = try_case(Case("sine", "y = Atan(x)"), SIM)
    assert (outcome.status, outcome.detail) == ("skipped", "no kernel takes this Atan")


def test_a_stuck_card_ends_the_test_early(monkeypatch):
    def hang(*args):
        raise TimeoutError("no answer")

    monkeypatch.setattr(TimedWorker, "call", hang)
    result = cli("doctor", "--selftest", "--device", "sim", "--json", "-")
    statuses = [case["status"] for case in result.json["cases"]]
    assert statuses == ["timeout"] * 3 + ["skipped"] * (len(ALL_CASES) - 3)
    assert (result.status, result.json["passed"]) == (1, False)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--selftest --device npu", "set_env.sh"),
        ("--selftest --device cpu", "npu or sim"),
        ("--selftest --timeout nan", "timeout"),
        ("--selftest --only nothing", "no case matches 'nothing'"),
        ("--selftest --check-kernels", "not both"),
        ("--device sim", "need --selftest"),
    ],
)
def test_bad_usage_is_refused(no_cann, flags, cause):
    assert cause in cli("doctor", *flags.split()).refusal
