"""`im2cube quantize`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from im2cube.cli.flags import (
    ModelArgument,
    PhotoFlags,
    SharedFlags,
    UntrainedOption,
    WeightsOption,
)
from im2cube.cli.output import CHECK_FAILED, Output, progress, tell
from im2cube.cli.paths import check_writable
from im2cube.common.wording import abridge, counted, format_bytes

if TYPE_CHECKING:
    from im2cube.quantize import ModelTimes, Quantized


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
    max_error: Annotated[
        float | None,
        Option(
            metavar="ERROR",
            help="The largest relative L2 error of an output; layers stay in float to meet it."
            " Default: 0.1.",
        ),
    ] = None,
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
    from im2cube.quantize import AccuracyError, run
    from im2cube.quantize.inputs import input_files

    check_writable(save)
    files = list(input_files(inputs or ()))
    resolved = zoo.resolve(model, weights=weights, untrained=untrained)
    preprocessing = None if photos == PhotoFlags() else photos.preprocessing(open_model(resolved))
    try:
        with progress("Quantizing", len(files)) as advance:
            result = run.quantize(
                resolved,
                files,
                save,
                max_error=run.DEFAULT_MAX_ERROR if max_error is None else max_error,
                keep_float=keep_float or (),
                preprocessing=preprocessing,
                shapes=SharedFlags(shape=shape).shapes(),
                progress=advance,
            )
    except AccuracyError as error:
        tell(f"error: {error}")
        raise Exit(CHECK_FAILED) from None
    _show_accuracy(result, save, output)
    with progress("Timing"):
        times = result.times
    _show_times(times, output)
    output.write_json({"file": str(save), "bytes": result.model.ByteSize(), **result.as_dict()})


def _show_accuracy(result: "Quantized", file: Path, output: Output) -> None:
    from im2cube.report.quantization import most_sensitive
    from im2cube.report.text import small

    size, done = format_bytes(result.model.ByteSize()), counted(len(result.quantized), "layer")
    output.say(f"Wrote {file}, {size}: {done} in int8, from {counted(result.inputs, 'input')}.")
    if result.kept_float:
        output.say(f"In float: {abridge(result.kept_float)}.")
        output.say(f"That leaves {result.int8_share:.0%} of the multiply-adds in int8.")
    use = "held out" if result.measured_inputs < result.inputs else "calibrated on"
    output.say(
        f"\nAgainst the float model, on the {counted(result.measured_inputs, 'input')} {use},"
        f" the error is {small(result.error)}, within the limit of {result.max_error:g}:"
    )
    for each in result.outputs:
        same = each.same_top_class
        top = "" if same is None else f"; the top class is the same in {same:.0%}"
        error = f"relative L2 error {small(each.relative_l2)}, SNR {each.snr_db:.1f} dB"
        output.say(f"  {each.name}: {error}{top}")
    heading, columns, layers = most_sensitive(result)
    output.say(f"\n{heading}:")
    rows = ([column.text(layer) for column in columns] for layer in layers)
    output.table([x.header for x in columns], rows, right=[x.header for x in columns if x.numeric])


def _show_times(times: "Sequence[ModelTimes]", output: Output) -> None:
    from im2cube.report.text import micros

    output.say()
    columns = ["one run", "float, µs", "int8, µs"]
    rows = ([f"{x.device}, {x.timing}", micros(x.float_us), micros(x.int8_us)] for x in times)
    output.table(columns, rows, right=columns[1:])
    for each in (each for each in times if each.int8_us > each.float_us):
        factor = f"{each.int8_us / each.float_us:.2f} times as long ({each.timing})"
        output.say(f"On {each.device} the int8 model is slower: it takes {factor}.", "yellow")
