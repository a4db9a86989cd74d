"""`im2cube eval`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from im2cube.cli.flags import LabelsOption, ModelArgument, PhotoFlags, SharedFlags
from im2cube.cli.output import CHECK_FAILED, Output, progress, tell
from im2cube.common.wording import counted, printable
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.evaluate.evaluation import Evaluation, Tally
    from im2cube.evaluate.scoring import Record

RAY_ADDRESS = re.compile(r"auto|local|ray://.+|.+:\d+")
LISTED = 20  # files listed of each kind; JSON lists them all


def evaluate(
    model: ModelArgument,
    source: Annotated[
        Path,
        Argument(
            metavar="FOLDER",
            help="A folder with a folder for each class, or a file that lists images and classes.",
        ),
    ],
    *,
    against: Annotated[
        str | None, Option(metavar="DEVICE", help="Compare with this device, at its own precision.")
    ] = None,
    labels: LabelsOption = None,
    results: Annotated[
        Path | None,
        Option(metavar="FILE", help="Keep each image's result here, and resume from it."),
    ] = None,
    max_skipped: Annotated[
        str,
        Option(metavar="N", help="How many images may be unreadable: a count, or a share like 2%."),
    ] = "0",
    ray: Annotated[
        str | None,
        Option(metavar="[ADDRESS]", help="Share the work over Ray: a cluster, or this machine."),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Ray's workers. Default: one a card or core.")
    ] = None,
    photos: PhotoFlags,
    shared: SharedFlags,
    output: Output,
) -> None:
    """Measure accuracy and agreement over a data set."""
    from im2cube.evaluate.evaluation import Evaluation

    if workers is not None and ray is None:
        raise InputError("--workers needs --ray")
    count, share = _parse_allowance(max_skipped)
    devices = [shared.options(model)]
    if against is not None:
        devices.append(shared.options(model, device=against, precision=None, keep_fp32=()))
    loaded = shared.load(model)
    evaluation = Evaluation(loaded, source, tuple(devices), photos.preprocessing(loaded), labels)
    with progress("Evaluating", evaluation.total) as advance:
        tally = evaluation.run(results, ray, workers, advance)
    _show(evaluation, tally, output)
    skipped = len(tally.skipped)
    too_many = skipped > count and skipped / tally.seen > share
    if too_many:
        tell(
            f"error: {skipped} of {tally.seen} files were skipped;"
            f" --max-skipped {skipped} allows that"
        )
    if tally.undefined:
        tell(
            f"error: the scores of {counted(len(tally.undefined), 'image')} hold NaN;"
            " `im2cube validate` with the same model and one of them names the step"
        )
    if too_many or tally.undefined:
        raise Exit(CHECK_FAILED)


def _parse_allowance(text: str) -> tuple[int, float]:
    """`--max-skipped` as a count and a share, of which the one that it does not give is 0."""
    with suppress(ValueError):
        if text.isdigit():
            return int(text), 0.0
        if 0 <= (share := float(text.replace("%", "e-2"))) <= 1:
            return 0, share
    raise InputError(f"--max-skipped must be a count, or a share like 2% or 0.02; got {text!r}")


def with_ray_address(args: Sequence[str]) -> list[str]:
    """Spell out a bare `--ray`, since Typer has no flags whose value is optional."""
    return [
        "--ray=local" if arg == "--ray" and not RAY_ADDRESS.fullmatch(following) else arg
        for arg, following in zip(args, [*args[1:], ""], strict=False)
    ]


def _show(evaluation: "Evaluation", tally: "Tally", output: Output) -> None:
    devices = [options.device for options in evaluation.job.devices]
    if evaluation.resumed:
        output.say(f"Resumed after {evaluation.resumed} of {evaluation.total} images.")
    rows = [
        (device, str(each.images), f"{each.top1:.4f}", f"{each.top5:.4f}")
        for device, each in zip(devices, tally.accuracies, strict=True)
    ]
    figures = ("images", "top-1", "top-5")
    output.table(("device", *figures), rows, right=figures)
    if len(devices) > 1:
        same = f"{tally.images - len(tally.differing)} of {tally.images}"
        output.say(f"\nAgreement: {tally.agreement:.4f}, the same first class for {same} images")
        _list(output, [_answers(evaluation, record) for record in tally.differing])
    if tally.skipped:
        output.say(f"\nSkipped {len(tally.skipped)} of {tally.seen} files:")
        _list(output, [str(record.error) for record in tally.skipped])
    if tally.undefined:
        output.say(f"\nNaN in the scores of {len(tally.undefined)} of {tally.seen} files:")
        _list(output, [_answers(evaluation, record) for record in tally.undefined])
    output.write_json(_document(evaluation, tally))


def _list(output: Output, lines: list[str]) -> None:
    for line in lines[:LISTED]:
        output.say(f"  {printable(line)}")
    if len(lines) > LISTED:
        output.say(f"  and {len(lines) - LISTED} more, which --json lists")


def _answers(evaluation: "Evaluation", record: "Record") -> str:
    """An image's path, with the first class that each device gave it."""
    answers = (
        f"{evaluation.classes.describe(top[0]) if top else 'NaN'} on {options.device}"
        for options, top in zip(evaluation.job.devices, record.top, strict=True)
    )
    return f"{evaluation.dataset.root / record.file}: {', '.join(answers)}"


def _document(evaluation: "Evaluation", tally: "Tally") -> dict[str, Any]:
    """What `--json` writes."""
    root = evaluation.dataset.root
    document, *others = [
        {"device": options.device, "top1": each.top1, "top5": each.top5}
        for options, each in zip(evaluation.job.devices, tally.accuracies, strict=True)
    ]
    document |= {"images": tally.images, "skipped": [str(root / r.file) for r in tally.skipped]}
    if tally.undefined:
        document["nan"] = [str(root / record.file) for record in tally.undefined]
    if others:
        differing = [str(root / record.file) for record in tally.differing]
        document |= {"against": others[0], "agreement": tally.agreement, "differing": differing}
    return document
