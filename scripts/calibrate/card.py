"""The times that `im2cube doctor --selftest` measured on a card."""

import math
from pathlib import Path
from typing import NamedTuple

from im2cube.common.documents import DocumentFormat
from im2cube.common.options import Options
from im2cube.doctor.cases import Case
from im2cube.doctor.probes import Probe
from im2cube.doctor.selftest import ALL_CASES
from im2cube.errors import InputError
from im2cube.session import Session
from scripts.calibrate.inferences import Inference

_FORMAT = DocumentFormat("a report of `im2cube doctor --selftest`", 1)


class Measurement(NamedTuple):
    name: str
    measured_us: float  # after a warm-up
    inference: Inference
    constant: str | None = None  # that a probe reveals


def read_selftest(path: Path) -> list[Measurement]:
    with _FORMAT.read(path) as report:
        soc = report["soc"]
        times = {
            case["name"]: float(case["measured_us"])
            for case in report["cases"]
            if case["status"] == "pass" and case["measured_us"]
        }
    if not times:
        raise InputError(f"{path} has no measured times; expected a self-test that ran on a card")
    if odd := [us for us in times.values() if not 0 < us < math.inf]:
        raise InputError(f"{path}: a measured time must be a number above 0; got {odd[0]}")
    if unknown := times.keys() - {case.name for case in ALL_CASES}:
        raise InputError(
            f"{path} is from another version of im2cube: no case is named {min(unknown)!r}"
        )
    return [_measurement(case, soc, times[case.name]) for case in ALL_CASES if case.name in times]


def _measurement(case: Case | Probe, soc: str, us: float) -> Measurement:
    if isinstance(case, Probe):
        inference = Inference.of([case.program()], Options(device="sim", soc=soc))
        return Measurement(case.name, us, inference, case.constant)
    with Session(case.model(), "sim", soc=soc, strict=True, **case.options) as session:
        return Measurement(case.name, us, Inference.record(session, case.feeds()))
