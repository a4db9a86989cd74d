"""A card that misbehaves gives a right answer in a plainer form, and leaves a verdict."""

import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest

from im2cube import Session
from im2cube.common.features import PLAIN, Feature
from im2cube.common.files import cache_folder
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES
from im2cube.doctor.selftest import try_case
from im2cube.errors import CardFault, SteppedDownWarning, WidenedWarning
from im2cube.validate import validate
from tests.npu.chips import CHIPS, Quirks
from tests.npu.small_net import FEEDS, expected, open_net, program_of
from tests.npu.strict_acl import CORE_EXCEPTION, Refusal
from tests.support import relative_l2

CLIPS, INT8 = (
    next(case for case in CASES if case.name.startswith(name))
    for name in ("Clip by saturation", "int8 ties before an odd offset")
)


def run(case, **options):
    """The form that a new session ends in, and its warnings. Its answer must be right."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with Session(case.model(), "npu", **options) as session:
            (result,) = session.run(None, case.feeds())
    assert relative_l2(result, Session(case.model(), "numpy").run(None, case.feeds())[0]) < 2e-3
    assert not session.widened
    return session.form.avoids, [str(w.message) for w in caught if w.category is SteppedDownWarning]


def verdicts():
    return list(cache_folder("verdicts").glob("*"))


@pytest.mark.parametrize(
    ("chip", "avoids", "cause"),
    [("does not saturate", Feature.SATURATION, "answer is wrong"), ("hangs", PLAIN, "timeout")],
)
def test_it_steps_down_as_far_as_needed_and_only_once(acl, chip, avoids, cause):
    acl.quirks = CHIPS[chip]
    form, (warning,) = run(CLIPS)
    (verdict,) = verdicts()
    assert form == avoids and cause in warning and str(verdict) in warning
    assert acl.hung_seconds <= 20

    searched, acl.launched, acl.hung_seconds = len(acl.launched), [], 0
    assert run(CLIPS)[0] == avoids
    assert len(acl.launched) < searched and not acl.hung_seconds

    acl.quirks = Quirks()
    verdict.unlink()
    assert run(CLIPS) == (Feature.NONE, [])


def test_a_verdict_holds_for_one_chip_toolkit_and_source(acl, monkeypatch):
    acl.quirks = CHIPS["hangs"]
    run(CLIPS)
    for owner, name, other in (
        (acl, "soc", "Ascend910B3"),
        ("im2cube.npu.toolkit", "_version", lambda home: "9.0.1"),
        ("im2cube.guard.ladder", "source_digest", lambda: "other"),
    ):
        with monkeypatch.context() as patch:
            target = (f"{owner}.{name}",) if isinstance(owner, str) else (owner, name)
            patch.setattr(*target, other)
            with open_net(fuse=True) as session:
                assert not session.form.avoids


def test_wrong_int8_runs_in_float_and_stays_fused(acl):
    acl.quirks = Quirks(round_int8=np.negative)
    assert run(INT8)[0] == Feature.INT8


def test_changed_registers_and_a_slice_need_no_search(acl):
    flipped = sum(quirks.flipped_control for quirks in CHIPS.values())
    acl.quirks = Quirks(flipped_control=flipped, load3d_repeats=0)
    assert run(CLIPS) == (Feature.NONE, [])
    acl.quirks = Quirks(cube_cores=2)
    for guard in (True, False):
        form, (warning,) = run(CLIPS, guard=guard)
        assert form == PLAIN and "slice" in warning
    assert not verdicts()


@pytest.mark.parametrize("many", [False, True])
def test_a_hang_in_a_later_inference_loses_no_result(acl, many):
    def refilled():
        feed = {"x": np.empty_like(FEEDS[0]["x"])}
        for index, each in enumerate(FEEDS):
            acl.quirks = Quirks(hangs=index >= 3)
            feed["x"][:] = each["x"]
            yield feed

    with open_net(fuse=True) as session, pytest.warns(SteppedDownWarning) as caught:
        feeds = refilled()
        results = list(session.run_many(feeds) if many else (session.run(None, f) for f in feeds))
    np.testing.assert_allclose(results, expected(), atol=5e-3)
    assert len(caught) == 1


def test_a_fault_that_does_not_come_back_leaves_no_verdict(acl):
    with open_net(fuse=True) as session:
        session.run(None, FEEDS[0])
        acl.calls.clear()
        session.run(None, FEEDS[0])
        acl.fail_call = len(acl.calls) + acl.calls.index("synchronize_stream")
        acl.failure = Refusal(CORE_EXCEPTION, "once")
        with pytest.warns(SteppedDownWarning, match="AI Core exception"):
            session.run(None, FEEDS[0])
    assert not verdicts()


def test_a_models_own_rounding_is_widened_and_leaves_no_verdict(acl):
    case = replace(CLIPS, nodes="a = Add(x, big); y = Sub(a, big)", constants={"big": 2000.0})
    with Session(case.model(), "npu", fuse=False) as session, pytest.warns(WidenedWarning):
        session.run(None, case.feeds())
    assert not session.form.avoids and not verdicts()


def test_if_the_plain_form_fails_too_the_error_asks_for_the_self_test(acl):
    with open_net() as session:
        acl.faulty_tilings = {each.tiling for each in program_of(session).launches}
        with pytest.raises(CardFault, match=r"(?s)AI Core exception.*doctor --selftest"):
            session.run(None, FEEDS[0])
    assert not verdicts()


@pytest.mark.filterwarnings("ignore::im2cube.errors.SteppedDownWarning")
def test_the_self_test_and_validate_show_what_run_steps_around(acl):
    acl.quirks = CHIPS["does not saturate"]
    for _ in ("before the verdict", "after it"):
        assert try_case(CLIPS, Options("npu")).status == "fail"
        assert validate(CLIPS.model(), CLIPS.feeds(), device="npu").failures
    assert verdicts()


def test_a_compiler_that_refuses_chain_leaves_the_plain_form(acl, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_REFUSES", "chain")
    for library in cache_folder("kernels").glob("fused-*"):
        library.rename(tmp_path / library.name)
    form, (warning,) = run(CLIPS)
    assert form == PLAIN and "cannot select" in warning and verdicts()
    for library in tmp_path.glob("fused-*"):
        shutil.move(library, cache_folder("kernels"))
