"""`im2cube run`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from im2cube.cli.flags import InputsArgument, LabelsOption, ModelArgument, PhotoFlags, SharedFlags
from im2cube.cli.output import CHECK_FAILED, Output, progress, tell


def run(
    model: ModelArgument,
    inputs: InputsArgument = None,
    *,
    top: Annotated[int, Option(metavar="N", min=1, help="How many classes to show.")] = 5,
    labels: LabelsOption = None,
    save: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Save the outputs: in a .npz or .npy file, or in a folder as one .npz an input.",
        ),
    ] = None,
    photos: PhotoFlags,
    shared: SharedFlags,
    output: Output,
) -> None:
    """Classify photos, or run a model on saved tensors."""
    from im2cube.cli.results import Results, Saver
    from im2cube.common.arrays import all_finite, has_nan

    undefined: dict[str, None] = {}  # the outputs that were NaN though all inputs were finite
    with shared.open(model) as session, progress("Running") as advance:
        names = [info.name for info in session.get_outputs()]
        saver = Saver(save, inputs or []) if save else None
        results = Results(session, output, top, labels)
        for batch in photos.feeds(session.model, inputs or ()):
            outputs = dict(zip(names, session.run(None, batch.feeds), strict=True))
            if all(map(all_finite, batch.feeds.values())):
                undefined |= dict.fromkeys(name for name in names if has_nan(outputs[name]))
            for name, values in batch.split(outputs):
                results.add(name, values, batch, saver.save(name, values) if saver else None)
                advance(1)
        output.write_json(results.document())
    if undefined:
        tell(
            f"error: finite inputs gave NaN in the output {next(iter(undefined))!r};"
            " `im2cube validate` with the same model and inputs names the step"
        )
    if undefined or results.unclassified:
        raise Exit(CHECK_FAILED)
