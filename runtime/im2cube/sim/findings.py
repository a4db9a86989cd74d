"""The simulator's cache on disk: which Programs passed their checks, and their modelled times."""

import hashlib
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from typing import Any

from im2cube.a2.program import Program
from im2cube.a2.target.chips import Chip
from im2cube.common.cache import read_cached, write_cached
from im2cube.common.files import cache_folder, source_digest
from im2cube.common.options import Options
from im2cube.execution.device import Peaks, Profile, StepTime
from im2cube.sim.recorder import library_path

FORMAT_VERSION = 3


@cache
def _simulator_digest() -> bytes:
    """The sources' digest, joined with the recorder's library, whose C++ is not installed."""
    return hashlib.sha256(source_digest().encode() + library_path().read_bytes()).digest()


class Findings:
    """What the simulator found out about a Program, kept on disk for the next process.

    A file exists only for a Program that passed its checks. It may also hold the Profile.
    """

    def __init__(self, program: Program, settings: tuple[Chip, Options]) -> None:
        digest = hashlib.sha256(_simulator_digest())
        summaries = [step.summary for step in program.steps]
        digest.update(repr((settings, program.arena_bytes, program.launches, summaries)).encode())
        digest.update(program.constants)  # a kernel may read its tables from them
        self._path = cache_folder("sim") / f"{digest.hexdigest()}.json"
        self.passed = False
        self.profile: Profile | None = None
        with suppress(KeyError):
            stored = read_cached(self._path, FORMAT_VERSION)["profile"]
            self.profile = stored and _profile(**stored)
            self.passed = True

    def save(self, profile: Profile | None) -> None:
        self.passed, self.profile = True, profile
        write_cached(self._path, FORMAT_VERSION, profile=profile and asdict(profile))


def _profile(steps: Any, peaks: Any, **rest: Any) -> Profile:
    times = tuple(StepTime(**_with_tuples(step)) for step in steps)
    return Profile(steps=times, peaks=peaks and Peaks(**peaks), **_with_tuples(rest))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in stored.items()}
