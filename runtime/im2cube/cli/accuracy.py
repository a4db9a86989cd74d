"""What `im2cube eval` shows."""

from typing import Any

from im2cube.cli.output import Output
from im2cube.common.wording import printable
from im2cube.evaluate.evaluation import Evaluation
from im2cube.evaluate.scoring import Record
from im2cube.evaluate.tally import Tally

LISTED = 20  # files listed of each kind; JSON lists them all


def show_accuracy(evaluation: Evaluation, tally: Tally, output: Output) -> None:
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
        _list(output, [_difference(evaluation, record) for record in tally.differing])
    if tally.skipped:
        output.say(f"\nSkipped {len(tally.skipped)} of {tally.seen} files:")
        _list(output, [str(record.error) for record in tally.skipped])
    output.write_json(_document(evaluation, tally))


def _list(output: Output, lines: list[str]) -> None:
    for line in lines[:LISTED]:
        output.say(f"  {printable(line)}")
    if len(lines) > LISTED:
        output.say(f"  and {len(lines) - LISTED} more, which --json lists")


def _difference(evaluation: Evaluation, record: Record) -> str:
    answers = (
        f"{evaluation.classes.describe(top[0]) if top else 'NaN'} on {options.device}"
        for options, top in zip(evaluation.job.devices, record.top, strict=True)
    )
    return f"{evaluation.dataset.root / record.file}: {', '.join(answers)}"


def _document(evaluation: Evaluation, tally: Tally) -> dict[str, Any]:
    root = evaluation.dataset.root
    document, *others = [
        {"device": options.device, "top1": each.top1, "top5": each.top5}
        for options, each in zip(evaluation.job.devices, tally.accuracies, strict=True)
    ]
    document |= {"images": tally.images, "skipped": [str(root / r.file) for r in tally.skipped]}
    if others:
        differing = [str(root / record.file) for record in tally.differing]
        document |= {"against": others[0], "agreement": tally.agreement, "differing": differing}
    return document
