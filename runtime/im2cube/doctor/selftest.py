"""The self-test: every case on one device, each under a timeout."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Any

from im2cube.common.options import Options
from im2cube.doctor.cases import CASES, Case
from im2cube.doctor.machine import examine
from im2cube.doctor.trial import Outcome, build_kernels, try_case
from im2cube.doctor.worker import CrashError, Worker
from im2cube.errors import InputError
from im2cube.npu import NpuDriver
from im2cube.npu.build import cached_library
from im2cube.npu.library import Contents
from im2cube.npu.socs import nearest_soc
from im2cube.npu.toolkit import find_toolkit

MAX_SECONDS = 86_400
MAX_TIMEOUTS = 3  # in a row: by then the card itself is stuck


class SelfTest:
    def __init__(self, options: Options, seconds: float, only: Sequence[str] = ()) -> None:
        if options.device not in ("npu", "sim"):
            raise InputError(f"the self-test runs on npu or sim; got {options.device}")
        if not 0 < seconds <= MAX_SECONDS:
            raise InputError(
                f"the timeout must be above 0 and at most {MAX_SECONDS}; got {seconds}"
            )
        self.cases = _select(only) if only else CASES
        self.hardware = options.soc
        if options.device == "npu":
            with closing(NpuDriver(options)) as driver:
                self.hardware = driver.chip.name
            cached_library(find_toolkit(), Contents.plain())  # no case can pass without it
        self.options = replace(options, soc=nearest_soc(self.hardware))
        self.outcomes: list[Outcome] = []
        self._seconds = seconds

    @property
    def passed(self) -> bool:
        return all(outcome.status in ("pass", "skipped") for outcome in self.outcomes)

    def run(self) -> Iterator[Outcome]:
        worker = Worker()
        timeouts = 0
        try:
            for case in self.cases:
                if timeouts == MAX_TIMEOUTS:
                    outcome = Outcome(case.name, "skipped", f"after {timeouts} timeouts in a row")
                else:
                    outcome = self._try(worker, case)
                    timeouts = timeouts + 1 if outcome.status == "timeout" else 0
                self.outcomes.append(outcome)
                yield outcome
        finally:
            worker.stop()

    def as_dict(self) -> dict[str, Any]:
        """The file for a bug report."""
        return {
            "device": self.options.device,
            "hardware": self.hardware,
            "soc": self.options.soc,
            "passed": self.passed,
            "machine": {name: asdict(finding) for name, finding in examine().items()},
            "cases": [asdict(outcome) for outcome in self.outcomes],
        }

    def _try(self, worker: Worker, case: Case) -> Outcome:
        if self.options.device == "npu":
            build_kernels(case, self.options)
        try:
            outcome = worker.call(self._seconds, try_case, case, self.options)
        except TimeoutError as error:
            return Outcome(case.name, "timeout", str(error))
        except CrashError as error:
            return Outcome(case.name, "fail", str(error))
        if outcome.status == "fail" and self.options.device == "npu":
            worker.stop()  # a fault can leave the process's device unusable
        return outcome


def _select(patterns: Sequence[str]) -> tuple[Case, ...]:
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in CASES):
            raise InputError(
                f"no case matches {pattern!r}; names are like {CASES[-1].name!r},"
                " and * stands for any text"
            )
    return tuple(case for case in CASES if any(fnmatchcase(case.name, each) for each in patterns))
