import json
from dataclasses import fields, is_dataclass

import numpy as np
import onnx
import pytest

from im2cube.a2.target.layouts import Layout
from im2cube.common.arrays import BFLOAT16
from im2cube.deploy.codec import Decoder, Encoder
from im2cube.deploy.plans import StoredPart, StoredPlan
from im2cube.doctor.cases import CASES
from im2cube.graph.load import load_model
from im2cube.inputs import seeded_feeds
from im2cube.model import Tensor
from im2cube.model.inference import UNKNOWN
from im2cube.session import Session
from tests.deploy.support import classifier

MODEL = load_model(classifier().model())


def round_trip(value, model=MODEL):
    encoder = Encoder(model)
    text = json.dumps(encoder.encode(value))
    return Decoder(model, bytes(encoder.block)).decode(json.loads(text))


def plain(value):
    """Something that compares equal only for the same types and contents."""
    if is_dataclass(value):
        return type(value), [plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, np.ndarray | np.generic):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return type(value), value.dtype, value.shape, content
    if isinstance(value, dict):
        return [plain(item) for item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    return type(value), repr(value) if isinstance(value, float) else value


def test_values_come_back_with_their_types():
    values = (
        *(None, True, 1, 1.0, -0.0, float("inf"), float("nan"), "咖啡", b"", b"\0\xff", [(), [1]]),
        *(
            {(1, 2): {"dict": 3}},
            frozenset({1}),
            range(1, 9, 2),
            slice(None, 3),
            next(iter(Layout)),
        ),
        *(np.float16(0.1), np.bool_(True), BFLOAT16, np.ones((2, 3), BFLOAT16).T, np.zeros((0, 2))),
        *(np.array(7), np.array([["a", "b"]], object), np.array(["ab"]), StoredPart(None, None)),
        *(onnx.helper.make_graph([], "body", [], []), load_model),
    )
    assert plain(round_trip(values)) == plain(values)


def test_sentinels_and_shared_objects_keep_their_identity():
    tensor = Tensor((1,), BFLOAT16)
    unknown, node, first, second = round_trip((UNKNOWN, MODEL.nodes[1], tensor, tensor))
    assert unknown is UNKNOWN and node is MODEL.nodes[1] and first is second


def test_no_weight_is_stored_twice():
    encoder, other = Encoder(MODEL), np.arange(16, dtype=np.float32)
    encoder.encode([weight.reshape(-1).copy() for weight in MODEL.initializers.values()])
    assert not encoder.block
    encoder.encode((other, other.copy()))
    assert encoder.block == other.tobytes()


@pytest.mark.parametrize("value", [lambda: 0, json.loads, object()], ids=type)
def test_what_is_not_plain_data_is_not_stored(value):
    with pytest.raises(TypeError, match="plain data"):
        round_trip(value)


def test_no_name_outside_the_package_is_looked_up():
    with pytest.raises(ValueError, match="no part of a plan"):
        Decoder(MODEL, b"").decode({"global": "json:loads"})


def test_plans_of_every_kind_come_back_the_same():
    """The self-test launches every kernel, so a new one is checked here with no edit."""
    for case in {case.nodes: case for case in CASES}.values():
        with Session(case.model(), "sim", **case.options) as session:
            stored = StoredPlan.of(session.plan(seeded_feeds(session.model)))
        assert stored.parts, case.name
        assert plain(round_trip(stored, session.model)) == plain(stored), case.name
