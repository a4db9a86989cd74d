"""The schedule picks among offers, whatever operators they stand for."""

import numpy as np
import pytest

from im2cube.a2.offers import Assignment, Code, Offer, OfferContext
from im2cube.a2.passes.schedule import schedule
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.tiling.search import best
from im2cube.a2.tiling.splits import Split
from im2cube.common.arrays import FLOAT16
from im2cube.common.options import Options
from im2cube.graph import Graph, Operator, Step

STEPS = tuple(Step(Operator(), (x,), (y,), (y,)) for x, y in ("ab", "bc", "cd"))
CONTEXT = OfferContext(Graph(STEPS, ("a",), ("d",), {}, {}, {}), CHIPS["Ascend910B2"], Options())
BARRIER = CONTEXT.barrier_cycles
CODE = Code("conv", FLOAT16, 1000)
COLD = CODE.instructions * CONTEXT.chip.model.first_run_operation


def offer(name, first, cycles, **fields):
    """`name` stands in for the lowering, so that the choice can be told."""
    return Offer(first, (Assignment(STEPS[first], name),), cycles, **fields)


def chosen(*offers):
    return [each.lower for each in schedule(CONTEXT, [lambda context: offers])]


def test_a_step_with_no_offer_goes_to_its_own_lowering():
    assert chosen(offer("slow", 1, 9), offer("fast", 1, 8)) == [None, "fast", None]


@pytest.mark.parametrize(("more", "expected"), [(-1, ["fused", None]), (1, [None] * 3)])
def test_a_fusion_may_cost_as_much_as_the_barrier_and_the_start_that_it_saves(more, expected):
    saved = BARRIER + CONTEXT.small_step_cycles
    assert chosen(offer("fused", 0, saved + more, span=2)) == expected


@pytest.mark.parametrize(("tensor", "expected"), [("b", "split"), ("a", "free")])
def test_no_barrier_is_due_where_a_result_is_read_as_it_was_split(tensor, expected):
    split = Split("planes", 1)
    offers = (
        offer("free", 0, 0),
        offer("split", 0, BARRIER / 2, writes=split),
        offer("next", 1, 0, reads={tensor: split}),
    )
    assert chosen(*offers) == [expected, "next", None]


def test_an_activation_that_one_step_leaves_is_taken_by_the_next():
    whole = offer("whole", 0, 10), offer("plain", 1, 0)
    bare = offer("bare", 0, 0, leaves_activation=True)
    for cycles, expected in ((9, ["bare", "taking"]), (11, ["whole", "plain"])):
        assert (
            chosen(*whole, bare, offer("taking", 1, cycles, takes_activation=True))[:2] == expected
        )


@pytest.mark.parametrize(("loss", "expected"), [(0.9, "warm"), (1.1, "wider")])
def test_a_stage_takes_cold_cores_only_if_they_save_more_than_they_fetch(loss, expected):
    offers = (
        offer("first", 0, 0, groups={CODE: 20}),
        offer("warm", 2, loss * COLD, groups={CODE: 20}),
        offer("wider", 2, 0, groups={CODE: 21}),
    )
    assert chosen(*offers)[2] == expected


@pytest.mark.parametrize(("gain", "expected"), [(0.3, "plain"), (0.4, "new")])
def test_code_is_fetched_if_several_stages_together_pay_for_it(gain, expected):
    plain = (offer("plain", index, gain * COLD) for index in range(3))
    new = (offer("new", index, 0, groups={CODE: 1}) for index in range(3))
    assert chosen(*plain, *new) == [expected] * 3


def test_a_tiler_takes_the_fastest_candidate_that_is_valid():
    rows, cycles = np.array([4, 5, 6]), np.array([1.0, 3.0, 2.0])
    assert best((rows, 7), rows > 4, cycles) == [2, 6, 7]
    assert best((rows, 7), rows > 6, cycles) == []
