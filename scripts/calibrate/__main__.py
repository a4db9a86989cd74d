"""Compare the cycle model with measurements, and fit it to them. Run from the repository's root."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from im2cube.a2.target.calibration import (
    DEFAULT_PROFILE,
    PROFILE_FORMAT,
    read_calibration,
    why_invalid,
)
from im2cube.a2.target.cycles import MODEL, RANGES, CycleModel
from im2cube.cli.paths import check_paths, check_writable
from im2cube.common.arrays import Array
from im2cube.common.files import write_whole
from im2cube.common.options import Options
from im2cube.errors import Error, InputError
from scripts.calibrate.card import Measurement, read_selftest
from scripts.calibrate.fitting import FITTED_CONSTANTS, fit
from scripts.calibrate.published import FITTED, HELD_OUT, SCALAR, SHORT, Row
from scripts.calibrate.readings import print_readings

# Constants that matter for small kernels, which the published rows are too long to reveal.
CARD_CONSTANTS = (
    "scalar_operation",
    "first_run_operation",
    "pair_flag_latency",
    "l2_latency",
    "requests_in_flight",
)
ASSUMPTIONS = {"launch_us": Options.launch_us, "barrier_us": Options.barrier_us}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m scripts.calibrate", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--fit", action="store_true", help="refit on half the published rows")
    source.add_argument("--selftest", type=Path, metavar="FILE", help="refit on a card's self-test")
    source.add_argument("--readings", action="store_true", help="try doubtful constants instead")
    parser.add_argument(
        "--write",
        type=Path,
        nargs="?",
        const=DEFAULT_PROFILE,
        metavar="FILE",
        help="save the fit as a profile; with no FILE, make it the default",
    )
    given = parser.parse_args(arguments)
    if given.write and not (given.fit or given.selftest):
        parser.error("--write needs --fit or --selftest")
    if given.readings:
        print_readings()
        return 0
    try:
        if given.write:
            check_paths({"source": given.selftest, "file": given.write})
            check_writable(given.write)
        measurements = read_selftest(given.selftest) if given.selftest else []
        found = refit_card(measurements) if measurements else published(given.fit)
        for name, value in found.items():
            print(f"{name}: {ASSUMPTIONS.get(name) or getattr(MODEL, name):g} -> {value:g}")
        if given.write:
            save(
                given.write, measurements[0].inference.options.soc if measurements else None, found
            )
    except Error as error:
        print(error, file=sys.stderr)
        return 2
    return 0


def save(path: Path, soc: str | None, found: Mapping[str, float]) -> None:
    """Write a new profile. The default one instead keeps its other constants, for every chip."""
    constants = {name: value for name, value in found.items() if name not in ASSUMPTIONS}
    if path.resolve() == DEFAULT_PROFILE.resolve():
        soc, constants = None, {**read_calibration(path, RANGES).constants, **constants}
    document = {"format_version": PROFILE_FORMAT.version, "soc": soc, "constants": constants}
    if problem := why_invalid(document, RANGES):
        raise InputError(f"cannot write {path}: {problem}")
    with write_whole(path) as file:
        file.write(f"{json.dumps(document, indent=2)}\n".encode())
    print(f"Wrote {path}")
    if flags := [f"--{n.replace('_', '-')} {found[n]:g}" for n in ASSUMPTIONS if n in found]:
        print(f"A profile holds no options, so also pass {' '.join(flags)}")


def published(refit: bool) -> dict[str, float]:
    def errors(constants: Mapping[str, float]) -> Array:
        model = replace(MODEL, **constants)
        return np.log([row.modelled(model)[0] / row.measured_us for row in FITTED])

    found = fit(errors, {name: getattr(MODEL, name) for name in FITTED_CONSTANTS}) if refit else {}
    for title, rows in (
        ("Fitted rows", FITTED),
        ("Held-out rows", HELD_OUT),
        ("Short rows", SHORT),
    ):
        print_rows(title, rows, replace(MODEL, **found))
    _print_heading("Scalar times")
    _print_errors([_print_line(row.name, row.modelled(MODEL), row.measured_us) for row in SCALAR])
    return found


def print_rows(title: str, rows: Sequence[Row], model: CycleModel) -> None:
    _print_heading(title, "  busy %, modelled/measured")
    errors = []
    for row in rows:
        us, pipes = row.modelled(model)
        busy = "".join(
            f"  {name} {100 * pipes[name]:.0f}/{percent:.0f}"
            for name, percent in row.percent.items()
        )
        errors.append(_print_line(row.name, us, row.measured_us, busy))
    _print_errors(errors)


def refit_card(measurements: Sequence[Measurement]) -> dict[str, float]:
    """Fit the card's constants and both assumptions on the probes and half of the other cases."""
    probes = [each for each in measurements if each.constant]
    cases = [each for each in measurements if not each.constant]
    names = [*CARD_CONSTANTS, *(each.constant for each in probes if each.constant)]

    def modelled(each: Measurement, values: Mapping[str, float]) -> float:
        model = replace(MODEL, **{name: values[name] for name in names})
        return each.inference.us(model, warm=True, **{name: values[name] for name in ASSUMPTIONS})

    fitted, held_out = probes + cases[::2], cases[1::2]
    found = fit(
        lambda values: np.log([modelled(each, values) / each.measured_us for each in fitted]),
        {name: getattr(MODEL, name) for name in names} | ASSUMPTIONS,
    )
    for title, some in (("Fitted cases", fitted), ("Held-out cases", held_out)):
        _print_heading(title)
        _print_errors(
            [_print_line(each.name, modelled(each, found), each.measured_us) for each in some]
        )
    return found


def _print_heading(title: str, rest: str = "") -> None:
    print(f"{title:<32}{'modelled µs':>12}{'measured µs':>13}{'error':>8}{rest}")


def _print_line(name: str, modelled: float, measured: float, rest: str = "") -> float:
    error = modelled / measured - 1
    print(f"{name:<32}{modelled:>12.1f}{measured:>13.1f}{error:>+8.1%}{rest}")
    return error


def _print_errors(errors: Sequence[float]) -> None:
    if errors:
        sizes = np.abs(errors)
        print(f"median error {np.median(sizes):.1%}, worst {sizes.max():.1%}\n")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
