"""Detectors, segmenters and hybrid nets run wholly on the device.

Simulating them all takes minutes, so that is left to scripts.check.networks.
"""

import warnings

import pytest

from im2cube import Session
from im2cube.errors import HostFallbackWarning
from scripts.check.networks import WITH_HOST_TAIL, error, recorded, tolerance
from tests.support import shared_files

NETWORKS = [path.stem for path in shared_files("networks/*.onnx")]


def test_no_network_is_missed(shared):
    assert len(NETWORKS) == 14


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_matches_its_recorded_outputs_on_the_cpu(shared, name):
    path = shared / f"networks/{name}.onnx"
    with Session(path, "cpu", strict=name != WITH_HOST_TAIL) as session, warnings.catch_warnings():
        warnings.simplefilter("ignore", HostFallbackWarning)
        feeds, expected = recorded(path, session)
        assert error(name, session.run(None, feeds), expected) < tolerance(name, "cpu")


@pytest.mark.parametrize("name", ["ghostnet-untrained", "yolov8n-untrained"])
def test_a_network_is_one_launch_that_copies_no_channels(shared, name):
    path = shared / f"networks/{name}.onnx"
    with Session(path, "sim", strict=True) as session:
        plan = session.plan(recorded(path, session)[0])
        assert len(plan.executables[0].program.launches) == 1
    joins = [step for step in plan.steps if step.operator == "Concat"]
    of_images = [step for step in joins if len(plan.graph.tensors[step.outputs[0]].shape) == 4]
    assert {step.tiling for step in of_images} == {"in place"}
