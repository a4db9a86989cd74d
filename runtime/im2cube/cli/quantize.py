"""`im2cube quantize`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from im2cube.cli.flags import (
    ModelArgument,
    PhotoFlags,
    SharedFlags,
    UntrainedOption,
    WeightsOption,
)
from im2cube.cli.output import Output, progress
from im2cube.cli.paths import check_writable
from im2cube.common.wording import abridge, counted, format_bytes

if TYPE_CHECKING:
    from im2cube.quantize import Quantized

_SHOWN = 5  # of the most sensitive layers


def quantize(
    model: ModelArgument,
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT",
            help="Photos, tensors or folders of them, like those that the model will be given.",
        ),
    ] = None,
    *,
    save: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    keep_float: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave in float: a node, a glob or an operator type."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME:1,3,224,224", help="The shape to calibrate an input at."),
    ] = None,
    weights: WeightsOption = None,
    untrained: UntrainedOption = False,
    photos: PhotoFlags,
    output: Output,
) -> None:
    """Quantize a float model to int8, and show what that costs."""
    from im2cube import zoo
    from im2cube.opening import open_model
    from im2cube.quantize import run

    check_writable(save)
    files = list(run.input_files(inputs or ()))
    resolved = zoo.resolve(model, weights=weights, untrained=untrained)
    preprocessing = None if photos == PhotoFlags() else photos.preprocessing(open_model(resolved))
    with progress("Calibrating", len(files)) as advance:
        result = run.quantize(
            resolved,
            files,
            save,
            keep_float=keep_float or (),
            preprocessing=preprocessing,
            shapes=SharedFlags(shape=shape).shapes(),
            progress=advance,
        )
    output.write_json({"file": str(save), "bytes": result.model.ByteSize(), **result.as_dict()})
    _show(result, save, output)


def _show(result: "Quantized", file: Path, output: Output) -> None:
    from im2cube.report.text import small

    size, done = format_bytes(result.model.ByteSize()), counted(len(result.quantized), "layer")
    output.say(f"Wrote {file}, {size}: {done} in int8, from {counted(result.inputs, 'input')}.")
    if result.kept_float:
        output.say(f"In float: {abridge(result.kept_float)}.")
    output.say(f"\nAgainst the float model, on {result.measured_inputs} of those inputs:")
    for each in result.outputs:
        same = each.same_top_class
        top = "" if same is None else f"; the top class is the same in {same:.0%}"
        error = f"relative L2 error {small(each.relative_l2)}, SNR {each.snr_db:.1f} dB"
        output.say(f"  {each.name}: {error}{top}")
    output.say("\nThe most sensitive layers, each quantized alone:")
    columns = ["node", "operator", "output error", "own SNR, dB", "saturated"]
    rows = (
        [x.node, x.operator, small(x.output_error), f"{x.snr_db:.1f}", f"{x.saturated:.3%}"]
        for x in result.layers[:_SHOWN]
    )
    output.table(columns, rows, right=columns[2:])
    if weighted := [each.node for each in result.layers if each.node in result.quantized]:
        output.say(f"To leave one out, add a flag such as --keep-float {shlex.quote(weighted[0])}")
