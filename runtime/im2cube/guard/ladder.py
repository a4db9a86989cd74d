"""The ever plainer forms that a session on a card steps down, and the verdict that it leaves."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from im2cube.common.cache import read_cached, write_cached
from im2cube.common.features import PLAIN, Feature
from im2cube.common.files import cache_folder, source_digest
from im2cube.common.options import Options
from im2cube.errors import (
    CardBusyError,
    CardFault,
    DeviceError,
    DisagreementError,
    NoCompilerError,
    SteppedDownWarning,
)
from im2cube.execution.device import PlanStep
from im2cube.execution.plan import Plan

# The failures that a plainer form may avoid.
FAILURES = (CardFault, CardBusyError, DisagreementError, NoCompilerError)
_RUNGS = {
    Feature.NONE: "",
    Feature.SATURATION: "without saturation",
    Feature.SATURATION | Feature.BLOCKS: "without blocks",
    PLAIN: "without fusion",
}
_VERDICT_VERSION = 1
_T = TypeVar("_T")


class CardFacts(Protocol):
    """What the ladder asks of a card's driver."""

    @property
    def identity(self) -> Mapping[str, str]:
        """The chip and the toolkit, which a verdict holds for."""

    @property
    def why_plain(self) -> str | None:
        """Why no mixed kernel can run here, however sound the chip is."""

    @property
    def has_users_kernels(self) -> bool: ...


def describe(avoids: Feature) -> str:
    """A form in words, such as "without blocks"."""
    in_float = "with INT8 layers in float" if Feature.INT8 in avoids else ""
    return " and ".join(filter(None, (_RUNGS[avoids & PLAIN], in_float))) or "in full"


class Ladder:
    """Finds the fastest form that a card runs rightly."""

    def __init__(self, options: Options, card: CardFacts) -> None:
        self._options, self._card = options, card
        self._key = {**card.identity, "sources": source_digest()}
        name = hashlib.sha256(repr(self._key).encode()).hexdigest()[:16]
        self._path: Path = cache_folder("verdicts") / f"{name}.json"

    def first_rung(self) -> Feature:
        """What is known not to work before anything has run."""
        avoids, cause = self._verdict() if self._options.guard else (Feature.NONE, "")
        if self._card.why_plain and self._options.fuse:
            self._warn(self._card.why_plain, avoids | PLAIN)
            return avoids | PLAIN
        if avoids and (self._options.fuse or Feature.INT8 in avoids):
            self._warn(f"in an earlier run, {cause}", avoids, is_remembered=True)
        return avoids

    def descend(
        self,
        start: Feature,
        failure: DeviceError,
        plan_without: Callable[[Feature], Plan],
        answer: Callable[[], _T],
        is_finite: bool,
    ) -> _T:
        """The answer of the first form below `start` that does not fail.

        `plan_without` makes a form the current one and plans it, and `answer` runs that.
        """
        is_lasting = is_finite and self._is_chips(failure)
        failed: list[tuple[bool, list[PlanStep]]] = []
        last, is_quantized = failure, False
        for avoids in self._rungs(start):
            if Feature.INT8 in avoids & ~start and not is_quantized:
                break
            try:
                plan = plan_without(avoids)
                is_quantized |= any(step.is_quantized for step in plan.graph.steps)
                tried = self._options.fuse and Feature.FUSION not in avoids, plan.steps
                if tried in failed:
                    continue  # this model has no use for the feature
                failed.append(tried)
                if avoids == start:
                    if is_lasting:  # a verdict slows every later run, so its cause must come back
                        answer()
                        is_lasting = False
                    continue
                result = answer()
            except FAILURES as error:
                last, is_lasting = error, is_lasting and self._is_chips(error)
                continue
            cause = _in_one_line(failure)
            if is_lasting:
                self._remember(avoids, cause)
            self._warn(cause, avoids, is_lasting)
            return result
        raise type(last)(
            f"{last}\nNo plainer form is left to try. To report this, run `im2cube doctor"
            " --selftest`, and attach the im2cube-selftest.json that it writes to a bug report."
        ) from failure

    def _rungs(self, start: Feature) -> Iterator[Feature]:
        """`start` and the forms below it. If INT8 is at fault, float starts from the top again."""
        forms = (start | types | rung for types in (Feature.NONE, Feature.INT8) for rung in _RUNGS)
        for avoids in dict.fromkeys(forms):
            if Feature.FUSION in avoids or not self._card.why_plain:  # which may change on the way
                yield avoids

    def _is_chips(self, failure: DeviceError) -> bool:
        """Whether a failure says something of this chip and toolkit, whatever the model."""
        card = self._card
        return isinstance(failure, CardFault) and not card.has_users_kernels

    def _verdict(self) -> tuple[Feature, str]:
        stored = read_cached(self._path, _VERDICT_VERSION)
        avoids = Feature.NONE
        for name in stored.get("avoids", ()):
            avoids |= Feature[name]
        return avoids, stored.get("cause", "")

    def _remember(self, avoids: Feature, cause: str) -> None:
        avoids |= self._verdict()[0]  # another process may have found more meanwhile
        names = [name for name, each in Feature.__members__.items() if each & avoids]
        write_cached(self._path, _VERDICT_VERSION, **self._key, avoids=names, cause=cause)

    def _warn(self, cause: str, avoids: Feature, is_remembered: bool = False) -> None:
        message = f"{cause}: running {describe(avoids)}, which is slower"
        if is_remembered and self._path.exists():
            message += f". Delete {self._path} to try the faster forms again"
        warnings.warn(message, SteppedDownWarning, stacklevel=2)


def _in_one_line(failure: DeviceError) -> str:
    """A failure's own words, with the first line of the vendor's."""
    return " ".join(str(failure).splitlines()[:2]).rstrip(".")
