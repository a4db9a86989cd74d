from dataclasses import fields

import numpy as np
import pytest

from im2cube.a2.target.cycles import MODEL, CycleModel, requests


def test_every_constant_has_a_basis_and_a_source():
    for constant in fields(CycleModel):
        assert constant.metadata["basis"] in ("documented", "derived", "fitted", "assumed")
        assert constant.metadata["source"]


@pytest.mark.parametrize(
    ("count", "shape", "measured"),
    [
        (1, (64, 64, 64), 125),
        (1, (128, 64, 256), 575),
        (8, (128, 64, 256), 4225),
        (8, (128, 64, 128), 2172),
    ],
)
def test_mmad_against_the_vendors_cycle_counts(count, shape, measured):
    assert count * MODEL.mmad(*shape) + MODEL.mmad_latency == pytest.approx(measured, abs=4)


def test_fp32_multiplies_at_a_quarter_of_the_rate():
    assert MODEL.mmad(32, 64, 32, 4) - MODEL.mmad_issue == 4 * (2 * 4 * 2)


def test_vector_rates():
    names = "Add", "Exp", "MulAddDst", "Gather"
    assert [128 * 10 / MODEL.vector(name, 10, 2) for name in names] == [128, 32, 32, 5]
    assert MODEL.vector("Add", 10, 2, banks=2) == 20


def test_requests_are_aligned_128_256_or_512_bytes():
    size, count = requests(np.array([2, 128, 130, 512, 512, 2048]), np.array([0, 64, 0, 0, 2, 32]))
    assert size.tolist() == [128, 256, 256, 512, 1024, 2560]
    assert count.tolist() == [1, 2, 1, 1, 2, 5]


def test_load3d_takes_arrays_and_assumes_the_worst_start():
    m, width = np.array([112, 96, 96]), np.array([112, 112, 96])
    assert (MODEL.load3d(m, 1, width) - MODEL.load3d_issue).tolist() == [7 * 2, 6 * 4, 6 * 2]
