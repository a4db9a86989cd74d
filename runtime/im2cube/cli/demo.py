"""`im2cube demo`."""

import os
import shlex
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from typer import Exit

from im2cube.cli.flags import SharedFlags
from im2cube.cli.output import (
    CHECK_FAILED,
    HtmlOption,
    Output,
    check_files,
    plan_for,
    progress,
    show,
    tell,
    terminal_width,
)
from im2cube.errors import Error

if TYPE_CHECKING:
    from im2cube.session import Session

MODEL = "mobilenet-v2"
HUB_PATIENCE = 10  # seconds


def demo(*, html: HtmlOption = None, shared: SharedFlags, output: Output) -> None:
    """Classify a photo with MobileNetV2, then validate and time it.

    If the pretrained weights cannot be had, or with --untrained, it uses seeded ones.
    """
    from im2cube import zoo
    from im2cube.bench import bench
    from im2cube.cli.results import Results
    from im2cube.inputs import read_feeds
    from im2cube.report.html import write_page
    from im2cube.report.terminal import demo_screen
    from im2cube.validate import validate
    from im2cube.zoo.recipes import UNTRAINED_KEY

    check_files(html)
    device = "sim" if shared.device == "auto" else shared.device
    photo = zoo.sample_photo()
    with _open(replace(shared, device=device)) as session:
        untrained = UNTRAINED_KEY in session.model.metadata
        batch = next(read_feeds(session.model, [str(photo)]))
        plan = plan_for(session, batch.feeds)
        with progress("Running"):
            _, scores = next(batch.split(plan.run(batch.feeds)))
        results = Results(session, Output(json="-"), top=3, labels_file=None)  # prints nothing
        results.add(photo.name, scores, batch, saved=None)
        with progress("Validating", len(plan.steps)) as advance:
            checked = validate(session, batch.feeds, progress=advance)
        with progress("Timing"):
            timed = bench(session, batch.feeds, timeline=html is not None)
    name = f"{'untrained ' if untrained else ''}{MODEL}"
    if html:
        write_page(html, name, checked, timed, **shared.model_flags())
    parts = {"run": results.document(), "validate": checked.as_dict(), "bench": timed.as_dict()}
    output.write_json({"model": MODEL, "untrained": untrained, "device": device, **parts})
    top = parts["run"]["results"][0]["top"]
    classes = ", ".join(f"{each['label'] or each['index']} {each['score']:.1%}" for each in top)
    answer = None if untrained else f"{photo.name}: {classes}"
    show(output, demo_screen(name, answer, checked, timed, terminal_width()))
    _suggest(output, untrained, shared)
    if not checked.passed:
        raise Exit(CHECK_FAILED)


def _open(shared: SharedFlags) -> "Session":
    from im2cube.zoo.hub import download_weights
    from im2cube.zoo.recipes import read_recipe

    if shared.weights is not None:
        return shared.open(MODEL)
    why = ""
    if not shared.untrained:
        shared.options(MODEL)  # a wrong flag is refused before any download
        try:
            weights = download_weights(read_recipe(MODEL).hub, HUB_PATIENCE)
            SharedFlags(weights=weights).load(MODEL)
        except Error as error:
            why = f", as {error.args[0]}"
        else:
            return replace(shared, weights=weights).open(MODEL)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the weights are untrained")
        session = replace(shared, untrained=True).open(MODEL)
    tell(f"Using untrained weights, which name no class{why}.")
    return session


def _suggest(output: Output, untrained: bool, shared: SharedFlags) -> None:
    model = [MODEL, *["--untrained"] * untrained]
    model += ["--weights", os.fspath(shared.weights)] if shared.weights else []
    output.say("\nTo try next (in a clone, after `source .venv/bin/activate`):")
    for command, flags, purpose in (
        ("validate", "", "the error of every step"),
        ("bench", "--html report.html", "the time of every step, and why"),
        ("bench", "--device cpu", "measured, on this machine"),
    ):
        output.say(
            f"  im2cube {command} {shlex.join(model)} {flags:<{27 - len(command)}}# {purpose}"
        )
