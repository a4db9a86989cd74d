"""What the last release's manual shows is still there. Anything may be added.

A failure here means that users' programs would break. Mend the code; or, if users gain by the
break, take the fact out of `pinned.txt` and give the upgrade step in CHANGELOG.md.
"""

from pathlib import Path

import pytest

from im2cube import Session, ops
from tests.cli.support import cli
from tests.interface.facts import SECTIONS, facts, is_shown, manual_words, read_pinned

PINNED = read_pinned(Path(__file__).with_name("pinned.txt"))


def lost(section):
    return sorted(set(PINNED[section]).difference(facts(section)))


@pytest.fixture(autouse=True)
def no_toolkit(monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)


def test_every_section_is_pinned():
    assert PINNED.keys() == SECTIONS.keys() and all(PINNED.values())


def test_only_what_the_manual_shows_is_pinned():
    words = manual_words()
    pinned = [(section, fact) for section, facts in PINNED.items() for fact in facts]
    assert [each for each in pinned if not is_shown(*each, words)] == []
    assert not is_shown("JSON of run", "results[].never_documented", words)


@pytest.mark.parametrize("section", PINNED)
def test_nothing_is_lost(section):
    assert lost(section) == []


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda x, device="auto", scale=1, *, more=2, **options: x, []),
        (lambda image, device="auto", **options: image, ["0:x"]),
        (lambda x, device="cpu", **options: x, ["1:device='auto'"]),
        (lambda x, scale=1, device="auto", **options: x, ["1:device='auto'"]),
        (lambda x, *, device="auto", **options: x, ["1:device='auto'"]),
        (lambda x, device="auto", *, scale, **options: x, ["required=1"]),
        (lambda x, device="auto": x, ["**"]),
    ],
)
def test_only_a_change_that_breaks_callers_is_a_loss(monkeypatch, changed, expected):
    monkeypatch.setattr(ops, "edge", changed)
    assert lost("parameters of im2cube:ops.edge") == expected


def test_a_lost_attribute_is_noticed(monkeypatch):
    monkeypatch.delattr(Session, "__exit__")
    assert lost("attributes of session") == ["__exit__"]


def test_a_renamed_flag_and_a_renamed_key_are_noticed(monkeypatch):
    def renaming(*args):
        result = cli(*args)
        result.out = result.out.replace("--json", "--report").replace('"weights"', '"hub"')
        return result

    monkeypatch.setattr("tests.interface.facts.cli", renaming)
    assert lost("flags of models") == ["--json:VALUE"]
    assert lost("JSON of models") == ["models[].weights"]
