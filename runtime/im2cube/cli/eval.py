"""`im2cube eval`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from im2cube.cli.flags import LabelsOption, ModelArgument, PhotoFlags, SharedFlags
from im2cube.cli.output import Output, progress
from im2cube.errors import InputError

RAY_ADDRESS = re.compile(r"auto|local|ray://.+|.+:\d+")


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
    from im2cube.cli.accuracy import show_accuracy
    from im2cube.evaluate.evaluation import Evaluation

    if workers is not None and ray is None:
        raise InputError("--workers needs --ray")
    devices = [shared.options(model)]
    if against is not None:
        devices.append(shared.options(model, device=against, precision=None, keep_fp32=()))
    loaded = shared.load(model)
    evaluation = Evaluation(loaded, source, tuple(devices), photos.preprocessing(loaded), labels)
    with progress("Evaluating", evaluation.total) as advance:
        tally = evaluation.run(results, ray, workers, advance)
    show_accuracy(evaluation, tally, output)


def with_ray_address(args: Sequence[str]) -> list[str]:
    """Spell out a bare `--ray`, since Typer has no flags whose value is optional."""
    return [
        "--ray=local" if arg == "--ray" and not RAY_ADDRESS.fullmatch(following) else arg
        for arg, following in zip(args, [*args[1:], ""], strict=False)
    ]
