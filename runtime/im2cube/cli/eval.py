"""`im2cube eval`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from im2cube.cli.flags import LabelsOption, ModelArgument, PhotoFlags, SharedFlags
from im2cube.cli.output import CHECK_FAILED, Output, progress, tell
from im2cube.common.options import CHOICES
from im2cube.common.wording import counted, printable
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.evaluate.evaluation import Evaluation, Tally
    from im2cube.evaluate.scoring import Classifier, Record
    from im2cube.inputs import Preprocessing
    from im2cube.model import Model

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
        str | None,
        Option(
            metavar="DEVICE|MODEL",
            help="Compare with this device, at its own precision, or with another model.",
        ),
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
    devices, loaded = [shared.options(model)], _at_one_size(shared.load(model))
    preprocessing, other = photos.preprocessing(loaded), None
    names = [devices[0].device]
    if against in CHOICES["device"]:
        devices.append(shared.options(model, device=against, precision=None, keep_fp32=()))
        names.append(devices[1].device)
    elif against is not None:
        devices.append(shared.options(against, device=names[0], precision=None, keep_fp32=()))
        other, names = _other_model(against, shared, photos, preprocessing), [model, against]
    evaluation = Evaluation(loaded, source, tuple(devices), preprocessing, labels, other)
    with progress("Evaluating", evaluation.total) as advance:
        tally = evaluation.run(results, ray, workers, advance)
    _show(evaluation, names, tally, output)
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


def _other_model(
    source: str, shared: SharedFlags, photos: PhotoFlags, like: "Preprocessing"
) -> "Classifier":
    """The model to compare with. Unless it says how it is fed, it is fed as the first one is."""
    from im2cube import zoo
    from im2cube.evaluate.scoring import Classifier
    from im2cube.inputs.preprocessing import METADATA_KEY

    if zoo.NAME.fullmatch(source) and source not in zoo.names() and not Path(source).exists():
        devices = ", ".join(map(str, CHOICES["device"]))
        raise InputError(f"--against takes a model or a device ({devices}); got {source!r}")
    model = _at_one_size(replace(shared, weights=None, untrained=False).load(source))
    return Classifier(
        model, photos.preprocessing(model) if METADATA_KEY in model.metadata else like
    )


def _parse_allowance(text: str) -> tuple[int, float]:
    """`--max-skipped` as a count and a share, of which the one that it does not give is 0."""
    with suppress(ValueError):
        if text.isdigit():
            return int(text), 0.0
        if 0 <= (share := float(text.replace("%", "e-2"))) <= 1:
            return 0, share
    raise InputError(f"--max-skipped must be a count, or a share like 2% or 0.02; got {text!r}")


def _at_one_size(model: "Model") -> "Model":
    """The model at a folder's first size, which is part of what its stored results are of."""
    return replace(model, inputs=tuple(each.as_usual for each in model.inputs))


def with_ray_address(args: Sequence[str]) -> list[str]:
    """Spell out a bare `--ray`, since Typer has no flags whose value is optional."""
    return [
        "--ray=local" if arg == "--ray" and not RAY_ADDRESS.fullmatch(following) else arg
        for arg, following in zip(args, [*args[1:], ""], strict=False)
    ]


def _show(evaluation: "Evaluation", names: list[str], tally: "Tally", output: Output) -> None:
    """Shows the figures of each device or model that is named."""
    if evaluation.resumed:
        output.say(f"Resumed after {evaluation.resumed} of {evaluation.total} images.")
    rows = [
        (name, str(each.images), f"{each.top1:.4f}", f"{each.top5:.4f}")
        for name, each in zip(names, tally.accuracies, strict=True)
    ]
    figures = ("images", "top-1", "top-5")
    output.table(("model" if evaluation.job.other else "device", *figures), rows, right=figures)
    if len(names) > 1:
        same = f"{tally.images - len(tally.differing)} of {tally.images}"
        output.say(f"\nAgreement: {tally.agreement:.4f}, the same first class for {same} images")
        _list(output, [_answers(evaluation, names, record) for record in tally.differing])
    if tally.skipped:
        output.say(f"\nSkipped {len(tally.skipped)} of {tally.seen} files:")
        _list(output, [str(record.error) for record in tally.skipped])
    if tally.undefined:
        output.say(f"\nNaN in the scores of {len(tally.undefined)} of {tally.seen} files:")
        _list(output, [_answers(evaluation, names, record) for record in tally.undefined])
    output.write_json(_document(evaluation, names, tally))


def _list(output: Output, lines: list[str]) -> None:
    for line in lines[:LISTED]:
        output.say(f"  {printable(line)}")
    if len(lines) > LISTED:
        output.say(f"  and {len(lines) - LISTED} more, which --json lists")


def _answers(evaluation: "Evaluation", names: list[str], record: "Record") -> str:
    """An image's path, with the first class that each device or model gave it."""
    answers = (
        f"{evaluation.classes.describe(top[0]) if top else 'NaN'} on {name}"
        for name, top in zip(names, record.top, strict=True)
    )
    return f"{evaluation.dataset.root / record.file}: {', '.join(answers)}"


def _document(evaluation: "Evaluation", names: list[str], tally: "Tally") -> dict[str, Any]:
    """What `--json` writes."""
    root = evaluation.dataset.root
    document, *others = [
        {"device": options.device, "top1": each.top1, "top5": each.top5}
        for options, each in zip(evaluation.job.devices, tally.accuracies, strict=True)
    ]
    document |= {"images": tally.images, "skipped": [str(root / r.file) for r in tally.skipped]}
    if tally.undefined:
        document["nan"] = [str(root / record.file) for record in tally.undefined]
    if evaluation.job.other:
        others[0]["model"] = names[1]
    if others:
        differing = [str(root / record.file) for record in tally.differing]
        document |= {"against": others[0], "agreement": tally.agreement, "differing": differing}
    return document
