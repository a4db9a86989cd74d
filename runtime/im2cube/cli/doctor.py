"""`im2cube doctor`."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Exit, Option

from im2cube.cli.output import CHECK_FAILED, Output
from im2cube.common.options import Options
from im2cube.errors import InputError

REPORT = "im2cube-selftest.json"


@dataclass(frozen=True)
class SelfTestFlags:
    device: Annotated[
        str, Option(metavar="auto|npu|sim", help="Where the self-test runs. auto prefers a card.")
    ] = Options.device
    device_id: Annotated[int, Option(metavar="N", help="The card to test.")] = Options.device_id
    soc: Annotated[str, Option(metavar="CHIP", help="The chip that sim models.")] = Options.soc
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for each case.")] = 60
    only: Annotated[
        list[str] | None,
        Option(metavar="CASE", help="Run only this case; * stands for any text. May be repeated."),
    ] = None


def doctor(
    selftest: Annotated[
        bool,
        Option("--selftest", help=f"Run every kernel against the reference, and write {REPORT}."),
    ] = False,
    check_kernels: Annotated[
        bool,
        Option("--check-kernels", help="Type-check the kernels against the installed toolkit."),
    ] = False,
    *,
    flags: SelfTestFlags,
    output: Output,
) -> None:
    """Show what this machine has, and test the kernels on it."""
    if selftest and check_kernels:
        raise InputError("give either --selftest or --check-kernels, not both")
    if not selftest and flags != SelfTestFlags():
        raise InputError("--device, --device-id, --soc, --timeout and --only need --selftest")
    if selftest:
        _selftest(flags, output)
    elif check_kernels:
        _check_kernels(output)
    else:
        _show_machine(output)


def _show_machine(output: Output) -> None:
    from im2cube.doctor.machine import examine

    findings = examine()
    rows = [(name, "ok" if it.ok else "missing", it.detail) for name, it in findings.items()]
    output.table(("part", "state", "detail"), rows)
    missing = [name for name, finding in findings.items() if not finding.ok]
    if ready := not missing:
        output.say("\nEverything for npu is here. Next: im2cube doctor --selftest")
    elif missing == ["bisheng"]:
        output.say("\nWithout bisheng, npu runs only folders that were compiled where it is.")
    else:
        output.say("\nThe device npu cannot run here. cpu, sim and numpy need nothing of CANN's.")
    output.write_json({"npu": ready, "machine": {n: asdict(it) for n, it in findings.items()}})


def _check_kernels(output: Output) -> None:
    from im2cube.doctor.kernel_check import check_kernels

    check = check_kernels()
    against = f"against CANN {check.toolkit}, with {check.compiler}"
    if check.errors:
        output.say(f"{check.errors}\nThe kernels do not compile {against}.")
    else:
        output.say(f"All {len(check.kernels)} kernels compile {against}.")
    output.write_json({"passed": not check.errors, **asdict(check)})
    if check.errors:
        raise Exit(CHECK_FAILED)


def _selftest(flags: SelfTestFlags, output: Output) -> None:
    from im2cube.devices import resolve_auto
    from im2cube.doctor.selftest import SelfTest

    report = Output(output.json or REPORT)
    device = resolve_auto(flags.device, without_card="sim")
    options = Options(device=device, device_id=flags.device_id, soc=flags.soc)
    test = SelfTest(options, flags.timeout, flags.only or ())
    width = max(len(case.name) for case in test.cases)

    def row(name: str, status: str, measured: str, modelled: str, detail: str = "") -> None:
        output.say(f"{name:{width}}  {status:7}  {measured:>11}  {modelled:>11}  {detail}".rstrip())

    output.say(f"Self-test on {device} ({test.hardware})")
    row("case", "status", "measured µs", "modelled µs")
    # Row by row, so that the last line on the screen shows how far it got before a crash.
    for case in test.run():
        row(case.name, case.status, _time(case.measured_us), _time(case.modelled_us), case.detail)
    report.write_json(test.as_dict())
    counts = Counter(outcome.status for outcome in test.outcomes)
    output.say(", ".join(f"{count} {status}" for status, count in counts.items()))
    output.say(f"Wrote {report.json}. Attach it to a bug report.")
    if not test.passed:
        raise Exit(CHECK_FAILED)


def _time(us: float | None) -> str:
    return "-" if us is None else f"{us:.1f}"
