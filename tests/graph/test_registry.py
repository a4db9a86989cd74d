"""An operator from outside the package enters one model's registry, and no other."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import onnx.parser
import pytest

from im2cube import Session
from im2cube.errors import HostFallbackWarning, ModelError
from im2cube.execution.batching import with_input_shapes
from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.axes import axes_from
from im2cube.graph.load import load_model
from im2cube.graph.ops.edge import ONNX_OPS as EDGE_OPS
from im2cube.lowering import Lowering
from im2cube.model import Registry
from im2cube.reference.ops import ReferenceOp
from im2cube.reference.ops.own_domain import edge
from im2cube.validate import validate

MODEL = onnx.parser.parse_model(
    """<ir_version: 9, opset_import: ["": 19, "example": 1]>
    g (float[1, 8, 16] x) => (float[1, 8, 16] y) { r = Relu(x)  y = example.Outline(r) }"""
).SerializeToString()
FEEDS = {"x": np.random.default_rng(0).standard_normal((1, 8, 16), np.float32)}
PLANE = np.maximum(FEEDS["x"][0], 0)
COLUMNS = PLANE[:-2] + PLANE[1:-1] + PLANE[2:]
EXPECTED = np.pad(np.abs(COLUMNS[:, 2:] - COLUMNS[:, :-2]) / 3, 1)[np.newaxis]


@dataclass(frozen=True)
class Outline(Operator):
    """An operator that the package does not know. It borrows Edge's kernels."""

    def working_type(self, requested, source):
        return source.dtype


def import_outline(context):
    return Imported(Outline(), [context.shape()])


def outline_axes(context, index):
    return axes_from(-2)(context, index)


def lower_for_a2(op, step, builder):
    from im2cube.a2.ops.edge import LOWERINGS

    return LOWERINGS[0].lower(op, step, builder)


def lower_for_cpu(op, step, builder):
    from im2cube.cpu.ops.edge import LOWERINGS

    return LOWERINGS[0].lower(op, step, builder)


def accepts(op, step, graph):
    return True


OUTLINE = OnnxOp("Outline", outline_axes, EDGE_OPS[0].error_bound, import_outline, domain="example")
ON_THE_HOST = {
    "im2cube.graph.ops": [OUTLINE],
    "im2cube.reference.ops": [ReferenceOp("Outline", edge)],
}
EVERYWHERE = {
    **ON_THE_HOST,
    "im2cube.a2.ops": [Lowering(Outline, lower_for_a2, accepts)],
    "im2cube.cpu.ops": [Lowering(Outline, lower_for_cpu, accepts)],
}


def loaded(declarations=EVERYWHERE):
    return load_model(MODEL, registry=Registry(declarations))


def check(session):
    np.testing.assert_allclose(session.run(None, FEEDS)[0], EXPECTED, atol=1e-5)


@pytest.mark.parametrize("device", ["numpy", "cpu", "sim"])
def test_it_runs_in_one_session_while_another_refuses_the_file(device):
    session = Session(loaded(), device, "fp32", strict=True)
    check(session)
    with pytest.raises(ModelError, match=r"unsupported operators: Outline \(domain example"):
        Session(MODEL, device)


def test_one_sessions_lowering_is_not_offered_to_another():
    check(Session(loaded(), "cpu", strict=True))
    with pytest.warns(HostFallbackWarning, match="Outline: no kernel"):
        check(Session(loaded(ON_THE_HOST), "cpu"))


def test_validate_judges_it_by_its_own_reference():
    wrong = ReferenceOp("Outline", lambda context: edge(context) + 1)
    assert validate(loaded(), FEEDS, device="cpu").passed
    assert not validate(
        loaded({**EVERYWHERE, "im2cube.reference.ops": [wrong]}), FEEDS, device="cpu"
    ).passed


def test_its_axes_decide_whether_the_batch_may_change():
    assert with_input_shapes(loaded(), {"x": (3, 8, 16)}).inputs[0].shape == [3, 8, 16]
    mixing = {**ON_THE_HOST, "im2cube.graph.ops": [replace(OUTLINE, axes=axes_from(0))]}
    with pytest.raises(ModelError, match="works across the items of a batch"):
        with_input_shapes(loaded(mixing), {"x": (3, 8, 16)})


def test_it_survives_the_pickling_that_takes_a_model_to_a_worker():
    model = loaded()
    check(Session(model, "cpu"))
    copy = pickle.loads(pickle.dumps(model))
    assert all(node.registry is copy.registry for node in copy.nodes)
    check(Session(copy, "cpu", strict=True))


@pytest.mark.parametrize("taken", ["Edge", "Relu", "Det"])
def test_it_may_not_take_another_operators_name(taken):
    with pytest.raises(ModelError, match=f"already an? .*operator named {taken}"):
        loaded({"im2cube.graph.ops": [OUTLINE, replace(OUTLINE, op_type=taken)]})


def test_a_registry_imports_no_back_end_until_it_is_asked():
    script = """
import sys
import numpy as np
from im2cube.ops import edge
edge(np.ones((4, 4), np.float32), device="numpy")
assert not {"im2cube.a2.ops", "im2cube.cpu.ops"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
