"""`im2cube models` and `im2cube export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from im2cube.cli.flags import UntrainedOption, WeightsOption
from im2cube.cli.output import Output, tell
from im2cube.cli.paths import check_writable
from im2cube.errors import InputError


def models(*, output: Output) -> None:
    """List the pretrained models that run by name."""
    from im2cube import zoo
    from im2cube.zoo.build import parameter_count
    from im2cube.zoo.recipes import read_recipe

    recipes = {name: read_recipe(name) for name in zoo.names()}
    listed = [(name, parameter_count(recipe), recipe.hub) for name, recipe in recipes.items()]
    columns = ("name", "parameters", "weights")
    rows = [(name, f"{count / 1e6:.1f} M", hub) for name, count, hub in listed]
    output.table(columns, rows, right=["parameters"])
    output.write_json({"models": [dict(zip(columns, row, strict=True)) for row in listed]})


def export(
    name: Annotated[str, Argument(metavar="NAME", help="A name from `im2cube models`.")],
    file: Annotated[Path, Argument(metavar="FILE", help="The ONNX file to write.")],
    weights: WeightsOption = None,
    untrained: UntrainedOption = False,
) -> None:
    """Write a pretrained model as an ONNX file."""
    from im2cube import zoo
    from im2cube.common.files import write_whole
    from im2cube.zoo.build import build_model

    if name not in zoo.names():
        raise InputError(f"the model must be one of {', '.join(zoo.names())}; got {name!r}")
    check_writable(file)
    model = build_model(name, weights, untrained)
    with write_whole(file) as stream:
        stream.write(model.SerializeToString())
    tell(f"Wrote {file}{', with untrained weights' if untrained else ''}.")
