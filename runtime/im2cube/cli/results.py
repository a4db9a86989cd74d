"""What `im2cube run` shows and saves of each input's outputs."""

import warnings
import zipfile
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.cli.output import Output, describe
from im2cube.cli.paths import check_writable
from im2cube.common.arrays import Array, Values, has_nan
from im2cube.common.files import write_whole
from im2cube.common.wording import printable
from im2cube.errors import InputError
from im2cube.evaluate.ranking import best_classes, class_scores, probabilities
from im2cube.graph.ops.quantize import output_quantization
from im2cube.inputs import Batch
from im2cube.inputs.labels import labels_for
from im2cube.inputs.shapes import class_count, has_row_for_each_item
from im2cube.session import Session


class Results:
    """Prints each input's result as it comes, and keeps them all for `--json`."""

    def __init__(
        self, session: Session, output: Output, top: int, labels_file: Path | None
    ) -> None:
        self._session, self._output, self._top = session, output, top
        self._labels_file = labels_file
        self._quantization = output_quantization(session.model, session.model.outputs[0].name)
        self.unclassified = 0  # the inputs whose class scores held NaN
        self._entries: list[dict[str, Any]] = []
        self._labels_for = cache(partial(labels_for, file=labels_file))
        if classes := class_count(session.model):
            self._labels_for(classes)  # a wrong file is refused before anything runs

    def add(self, name: str, outputs: Values, batch: Batch, saved: Path | None) -> None:
        """Show one input's top classes if the model is a classifier, and otherwise a summary."""
        first = next(iter(outputs.values()))
        scores = class_scores(first, self._quantization)
        shapes = [value.shape for value in batch.feeds.values()]
        if scores is None or not has_row_for_each_item(self._session.model, len(scores), shapes):
            scores = None
        if scores is None and self._labels_file:
            raise InputError(f"--labels needs class scores; the output is {list(first.shape)}")
        summaries = [_summarise(key, values) for key, values in outputs.items()]
        tops = [[]] if scores is None else self._tops(scores)
        if not self._entries:
            self._output.say(f"Device: {describe(self._session)}")
        for row, top in enumerate(tops):
            title = f"{name}[{row}]" if len(tops) > 1 else name
            self._entries.append(
                {"input": title, "top": top, "outputs": summaries, "saved": saved and str(saved)}
            )
            self._output.say(f"\n{printable(title)}")
            if scores is not None and not top:
                self.unclassified += 1
                self._output.say("No class: the scores hold NaN")
            for each in top:
                line = f"{each['score']:7.1%}  {each['index']:>4}  {each['label'] or ''}"
                self._output.say(line.rstrip())
        if scores is None or len(outputs) > 1:
            self._show(summaries)
        if saved:
            self._output.say(f"Saved {saved}")

    def document(self) -> dict[str, Any]:
        session = self._session
        return {"device": session.device, "precision": session.precision, "results": self._entries}

    def _tops(self, scores: Array) -> list[list[dict[str, Any]]]:
        labels = self._labels_for(scores.shape[1])
        return [
            [
                {"index": i, "label": labels[i].name if labels else None, "score": float(shares[i])}
                for i in (() if has_nan(row) else best_classes(row, self._top))
            ]
            for row, shares in zip(scores, map(probabilities, scores), strict=True)
        ]

    def _show(self, summaries: list[dict[str, Any]]) -> None:
        figures = ("min", "mean", "max")
        rows = [
            [each["name"], each["type"], str(each["shape"])]
            + [f"{each[figure]:.4g}" if figure in each else "" for figure in figures]
            for each in summaries
        ]
        self._output.table(("output", "type", "shape", *figures), rows, right=figures)


def _summarise(name: str, values: Array) -> dict[str, Any]:
    summary = {"name": name, "type": values.dtype.name, "shape": list(values.shape)}
    if not values.size or not np.can_cast(values.dtype, np.float64):
        return summary
    if not np.isfinite(values).all():
        warnings.warn(f"output {name!r} holds NaN or infinite values", stacklevel=1)
    with np.errstate(invalid="ignore"):
        figures = {"min": values.min(), "mean": values.mean(dtype=np.float64), "max": values.max()}
    return summary | {key: float(figure) for key, figure in figures.items()}


class Saver:
    """Saves one input's outputs in a .npz or .npy file, or those of any number in a folder."""

    def __init__(self, target: Path, inputs: list[str]) -> None:
        self._target = target
        self._is_folder = target.suffix.lower() not in (".npz", ".npy")
        # Outputs replace neither an input nor each other, also where names ignore case.
        self._taken = {_identity(Path(name)) for x in inputs for name in (x, x.partition("=")[2])}
        if not self._is_folder:
            check_writable(target)
            return
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {target}: {error.strerror}") from error

    def save(self, name: str, outputs: Values) -> Path:
        path = self._path_for(name)
        self._taken.add(_identity(path))
        if path.suffix.lower() == ".npz":
            _write_npz(path, outputs)
        elif len(outputs) == 1:
            with write_whole(path) as file:
                np.save(file, _portable(*outputs.values()))
        else:
            raise InputError(f"{path} can hold one output, not {len(outputs)}; use a .npz file")
        return path

    def _path_for(self, name: str) -> Path:
        if self._is_folder:
            stem = Path(name).stem
            paths = (self._target / f"{stem}{f'-{n}' if n > 1 else ''}.npz" for n in count(1))
            return next(path for path in paths if _identity(path) not in self._taken)
        if _identity(self._target) in self._taken:
            raise InputError(
                f"{self._target} is an input, or holds the outputs of one already;"
                " give --output a folder"
            )
        return self._target


def _identity(path: Path) -> str:
    return str(path.resolve()).casefold()


def _write_npz(path: Path, outputs: Values) -> None:
    # np.savez takes names as keywords, so it cannot save an output called "file".
    with write_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _portable(values))


def _portable(values: Array) -> Array:
    """The values in a type for NumPy's format, which has no bfloat16 and would pickle strings."""
    if values.dtype == object:
        return values.astype(str)
    return values.astype(np.float32) if values.dtype.isbuiltin == 2 else values
