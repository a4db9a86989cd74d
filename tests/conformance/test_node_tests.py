"""ONNX's own node tests, for every operator that has a device kernel or a reference of ours."""

import re
import warnings
from collections import Counter
from pathlib import Path

import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from im2cube import Error, backend
from im2cube.errors import HostFallbackWarning
from im2cube.model import Registry
from im2cube.reference.nodes import reference_ops
from tests.conformance.support import DEVICE_OPS, DEVICES, QUANTIZERS

PAGE = (Path(__file__).parents[2] / "docs/performance.md").read_text()
COUNTED_VERSION = re.search(r"node tests of onnx (\d+\.\d+)", PAGE)[1]
KNOWN_FAILURES = {
    # Their input is a sequence or an optional, and a session takes only tensors.
    "test_identity_sequence",
    "test_identity_opt",
    # Their opset is 1.
    *(f"test_not_{rank}d" for rank in (2, 3, 4)),
    # It counts what a ceil_mode window covers past the padded image, which onnxruntime leaves out.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


@pytest.fixture(scope="module")
def every_case():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [c for c in every if "_expanded" not in c.name and len(c.model.graph.node) == 1]


@pytest.fixture(scope="module")
def cases(every_case):
    return [case for case in every_case if case.model.graph.node[0].op_type in DEVICE_OPS]


def as_arrays(values):
    is_proto = [isinstance(value, onnx.TensorProto) for value in values]
    return [
        onnx.numpy_helper.to_array(v) if p else v for v, p in zip(values, is_proto, strict=True)
    ]


def outcome(case, device):
    """At ONNX's own tolerances, which are for float32."""
    ((inputs, expected),) = case.data_sets
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", HostFallbackWarning)
        try:
            outputs = backend.run_model(case.model, as_arrays(inputs), device, precision="fp32")
            Runner.assert_similar_outputs(as_arrays(expected), outputs, case.rtol, case.atol)
        except (Error, AssertionError) as error:
            print(case.name, error)
            return "failed"
    fell_back = any(warning.category is HostFallbackWarning for warning in seen)
    return "host" if fell_back else "device"


@pytest.mark.parametrize("device", DEVICES)
def test_all_pass_but_the_known_failures_and_the_docs_give_the_counts(cases, device):
    """Another version of onnx has other tests. They must pass too, but are not counted."""
    outcomes = {case.name: outcome(case, device) for case in cases}
    failed = {name for name, result in outcomes.items() if result == "failed"}
    assert failed <= KNOWN_FAILURES
    counts = Counter(outcomes.values())
    passed = counts["device"] + counts["host"]
    assert passed > 0
    if onnx.__version__.startswith(f"{COUNTED_VERSION}."):
        assert failed == KNOWN_FAILURES
        assert f"| `{device}` | {passed} of {len(cases)} | {counts['host']} |" in PAGE


def test_the_docs_list_the_known_failures():
    rows = re.findall(r"^\| (`test_.*?) \|", PAGE, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == KNOWN_FAILURES


def test_operators_that_only_the_host_runs(every_case):
    ours = reference_ops(Registry()).keys() - DEVICE_OPS - QUANTIZERS | {"If", "Loop", "Scan"}
    chosen = [case for case in every_case if case.model.graph.node[0].op_type in ours]
    assert len(chosen) > 200
    # These have sequences as inputs or outputs, or an opset that is too old.
    refused = re.compile(r"test_(if_|loop1[36]_)(seq|opt)|test_scan_sum")
    failed = [case.name for case in chosen if outcome(case, "numpy") == "failed"]
    assert not [name for name in failed if not refused.match(name)]


@pytest.mark.parametrize("device", DEVICES)
def test_quantized_operators_pass_in_any_width_and_are_refused_in_small_floats(every_case, device):
    ours = QUANTIZERS | {"QLinearConv", "QLinearMatMul"}
    chosen = [case for case in every_case if case.model.graph.node[0].op_type in ours]
    small_float = re.compile(r"e4m3|e5m2|e2m1|float8")
    wanted = [case for case in chosen if not small_float.search(case.name)]
    assert len(wanted) > 16
    assert not [case.name for case in wanted if outcome(case, device) == "failed"]
    for case in (case for case in chosen if small_float.search(case.name)):
        with pytest.raises(Error, match="only integers"):
            backend.run_model(case.model, as_arrays(case.data_sets[0][0]), device)
