"""`im2cube compile`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from im2cube.cli.flags import InputsArgument, ModelArgument, PhotoFlags, SharedFlags, batch_sizes
from im2cube.cli.output import Output, progress
from im2cube.common.options import Options
from im2cube.common.wording import abridge, format_bytes
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.deploy.compile import Compilation
    from im2cube.session import Session


def compile_model(
    model: ModelArgument,
    inputs: InputsArgument = None,
    *,
    folder: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="The folder to write.")
    ],
    batches: Annotated[
        str | None,
        Option(metavar="1,8,32", help="The batch sizes to plan for. Default: the model's, or 1."),
    ] = None,
    uint8: Annotated[
        bool, Option("--uint8", help="Take images as NHWC bytes, and normalise them on the device.")
    ] = False,
    photos: PhotoFlags,
    shared: SharedFlags,
    output: Output,
) -> None:
    """Plan a model once, into a folder to copy to servers. Inputs settle what needs fp32."""
    from im2cube import zoo
    from im2cube.deploy.compile import CompileSource, fill_folder, write_folder

    sizes = batch_sizes(batches, shared.batch)
    if output.json and folder.resolve() in Path(output.json).resolve().joinpath("_").parents:
        raise InputError(f"cannot write {output.json}: {folder} holds only the compiled model")
    options = _planning_options(shared, model)

    def settle(session: "Session") -> None:
        # The photo flags are in the model by now.
        for batch in PhotoFlags().feeds(session.model, inputs or ()):
            session.run(None, batch.feeds)

    with write_folder(folder) as partial, progress("Compiling"):
        resolved = zoo.resolve(model, weights=shared.weights, untrained=shared.untrained)
        source = CompileSource.read(resolved, shared.shape_sets(), sizes, shared.user_operators())
        preprocessing = None if photos == PhotoFlags() else photos.preprocessing(source.model)
        prepared = source.prepared(preprocessing, uint8)
        compiled = fill_folder(partial, prepared, options, settle if inputs else None)
    document = _document(folder, compiled)
    output.write_json(document)
    _show(document, compiled, output)


def _planning_options(shared: SharedFlags, model: str) -> Options:
    """The options to compile with. A card only names its chip, and `sim` plans for that."""
    from im2cube.npu.card import Card
    from im2cube.npu.pyacl import start_acl
    from im2cube.npu.socs import chip_of, nearest_soc

    if shared.device == "auto" and "soc" in shared.named:
        return shared.options(model, device="sim")
    options = shared.options(model, without_card="sim")
    if options.device != "npu":
        return options
    with closing(Card(start_acl(), options.device_id)) as card:
        chip = chip_of(card.acl)
    return replace(options, device="sim", soc=nearest_soc(chip.name))


def _document(folder: Path, compiled: "Compilation") -> dict[str, Any]:
    """What `--json` writes."""
    manifest = compiled.manifest
    return {
        "folder": str(folder),
        "device": manifest.device,
        "options": manifest.options,
        "batches": manifest.batches,
        "shapes": manifest.shapes,
        "any_batch": manifest.any_batch,
        "inputs": [
            {"name": each.name, "type": each.dtype.name, "shape": manifest.shapes[0][each.name]}
            for each in compiled.model.inputs
        ],
        "widened": manifest.widened,
        "library": compiled.library,
        "bytes": sum(path.stat().st_size for path in folder.iterdir()),
    }


def _show(document: dict[str, Any], compiled: "Compilation", output: Output) -> None:
    options, sizes = document["options"], ", ".join(map(str, document["batches"]))
    output.say(f"Wrote {document['folder']}, {format_bytes(document['bytes'])}.")
    for each in document["inputs"]:
        planned = (shapes[each["name"]] for shapes in document["shapes"])
        shown = (("batch", *shape[1:]) if document["any_batch"] else shape for shape in planned)
        listed = ", ".join(f"[{', '.join(map(str, shape))}]" for shape in dict.fromkeys(shown))
        output.say(f"Input:    {each['name']}, {each['type']} {listed}")
    if document["widened"]:
        output.say(f"In fp32:  {abridge(list(document['widened']))}")
    if document["device"] != "npu":
        output.say(f"Plans:    none, since {document['device']} plans on the machine that it runs")
        return
    output.say(f"Plans:    {options['soc']}, {options['precision']}, for batches of {sizes}")
    if compiled.why_not_any_batch:
        output.say(f"          Other batches are not padded or split: {compiled.why_not_any_batch}")
    if compiled.planned_late:
        output.say("          Steps after a shape that the data decide are planned as they run")
    output.say(f"Kernels:  {compiled.library or f'none: {compiled.why_no_library}'}")
