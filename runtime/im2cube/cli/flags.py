"""The arguments and flags that commands share."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from im2cube.common.options import CHOICES, Options
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.common.arrays import Shape
    from im2cube.extend import CustomOp
    from im2cube.inputs import Batch, Preprocessing
    from im2cube.model import Model
    from im2cube.opening import ModelSource
    from im2cube.session import Session

MAX_BATCHES = 32
MODEL_HELP = (
    "An ONNX file, a compiled folder, a name from `im2cube models`, or hf:OWNER/REPO/FILE.onnx."
)
ModelArgument = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
InputsArgument = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="Photos or .npy, .npz, .pb and .bin files; NAME=FILE feeds one of several inputs."
        " Without any, seeded random values are used.",
    ),
]
LabelsOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="Class names, one a line. Default: ImageNet's, if they fit."),
]
WeightsOption = Annotated[
    Path | None, Option(metavar="FILE", help="Local safetensors weights for a zoo model.")
]
UntrainedOption = Annotated[
    bool, Option("--untrained", help="Seeded random weights for a zoo model, with no download.")
]


def _choice(name: str, text: str) -> object:
    choices = "|".join(str(choice) for choice in CHOICES[name] if choice is not None)
    return Option(metavar=choices, help=text)


@dataclass(frozen=True)
class SharedFlags:
    """Which model to load, at which shapes, and the options of its session."""

    device: Annotated[str, _choice("device", "Where to run.")] = Options.device
    precision: Annotated[
        str | None, _choice("precision", "Default: fp16 on npu and sim, fp32 on cpu.")
    ] = Options.precision
    soc: Annotated[
        str, Option(metavar="CHIP", help="The chip to plan for: Ascend910B1, B2, B3 or B4.")
    ] = Options.soc
    threads: Annotated[
        int | None, Option(metavar="N", help="Threads on cpu. Default: one a core.")
    ] = Options.threads
    buffers: Annotated[int, _choice("buffers", "Single or double buffering.")] = Options.buffers
    depthwise: Annotated[str, _choice("depthwise", "The unit that runs depthwise convs.")] = (
        Options.depthwise
    )
    im2col: Annotated[str, _choice("im2col", "Form patches on chip, or in a launch before.")] = (
        Options.im2col
    )
    fuse: Annotated[bool, Option(help="Fuse activations and adds into convs.")] = Options.fuse
    keep_fp32: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="Run in fp32: a node, a glob or an operator type."),
    ] = None
    guard: Annotated[
        bool, Option(help="Watch for overflows, check against cpu, and widen steps to fp32.")
    ] = Options.guard
    strict: Annotated[
        bool, Option("--strict", help="Refuse operators that would run on the host.")
    ] = Options.strict
    device_id: Annotated[int, Option(metavar="N", help="The card to use.")] = Options.device_id
    launch_us: Annotated[float, Option(metavar="US", help="The modelled cost of a launch.")] = (
        Options.launch_us
    )
    barrier_us: Annotated[
        float, Option(metavar="US", help="The modelled cost of an all-core barrier.")
    ] = Options.barrier_us
    calibration: Annotated[
        Path | None,
        Option(metavar="FILE", help="A card's calibration profile for the cycle model."),
    ] = None
    batch: Annotated[int | None, Option(metavar="N", help="The batch size.")] = None
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME:1,3,224,224", help="An input's shape. `compile` takes several."),
    ] = None
    weights: WeightsOption = None
    untrained: UntrainedOption = False
    operators: Annotated[
        list[Path] | None,
        Option(metavar="FILE.py", help="Run this file, and use your own kernels in its OPERATORS."),
    ] = None
    # No flag, but those that the command line names: they win over a compiled folder's values.
    named: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.batch is not None and self.batch < 1:
            raise InputError(f"--batch must be at least 1; got {self.batch}")

    def options(
        self, model: ModelSource | None, without_card: str = "cpu", **changes: Any
    ) -> Options:
        """The options for a model, from the flags that were given and from `changes`."""
        from im2cube.opening import options_for

        values = {field.name: getattr(self, field.name) for field in fields(Options)}
        given = {
            name: value
            for name, value in values.items()
            if name in self.named or value != getattr(SharedFlags, name)
        }
        return options_for(model, given | changes, without_card)

    def model_flags(self) -> dict[str, object]:
        """The flags that shape the model, which a session's options do not hold."""
        return {"batch": self.batch, "shape": self.shape, "weights": self.weights}

    def shapes(self) -> dict[str, Shape]:
        for name, (first, *others) in self._shapes_by_input().items():
            if other := next((each for each in others if each != first), None):
                raise InputError(
                    f"--shape is given twice for input {name!r}, as {list(first)} and"
                    f" {list(other)}; give one shape for each input"
                )
        return self.shape_sets()[0]

    def shape_sets(self) -> list[dict[str, Shape]]:
        """Each input's first `--shape`, then each one's second, and so on. A lone one is in all."""
        given = self._shapes_by_input()
        if len(counts := {len(shapes) for shapes in given.values()} - {1}) > 1:
            listed = ", ".join(f"{len(shapes)} for {name!r}" for name, shapes in given.items())
            raise InputError(f"give each input one --shape, or as many as the others; got {listed}")
        return [
            {name: shapes[index % len(shapes)] for name, shapes in given.items()}
            for index in range(max(counts, default=1))
        ]

    def _shapes_by_input(self) -> dict[str, list[Shape]]:
        given: dict[str, list[Shape]] = {}
        for name, shape in map(_parse_shape, self.shape or ()):
            given.setdefault(name, []).append(shape)
        return given

    def user_operators(self) -> list[CustomOp]:
        from im2cube.extend import read_operators

        return [op for file in dict.fromkeys(self.operators or ()) for op in read_operators(file)]

    def load(self, model: str | bytes) -> Model:
        """The model, with `--batch` and `--shape` written into the shapes of its inputs."""
        from im2cube.inputs import with_shapes

        shapes = self.shapes()
        return with_shapes(self.read(model), shapes, self.batch)

    def read(self, model: str | bytes) -> Model:
        """The model, with the shapes that it declares."""
        from im2cube.opening import open_model
        from im2cube.zoo.recipes import UNTRAINED_KEY

        loaded = open_model(
            model, weights=self.weights, untrained=self.untrained, operators=self.user_operators()
        )
        if UNTRAINED_KEY in loaded.metadata:
            warnings.warn("the weights are untrained, so the classes mean nothing", stacklevel=1)
        return loaded

    def open(self, model: str | bytes, without_card: str = "cpu") -> Session:
        """A session. If the device is `auto` and there is no card, it runs on `without_card`."""
        from im2cube.session import Session

        options = self.options(model, without_card)
        return Session(self.load(model), **asdict(options))


@dataclass(frozen=True)
class PhotoFlags:
    """How photos become tensors, where that differs from what the model carries."""

    preprocess: Annotated[
        str | None,
        Option(
            metavar="imagenet|tensorflow|ultralytics|raw",
            help="How pixels are scaled, for a float model that does not say.",
        ),
    ] = None
    mean: Annotated[
        str | None, Option(metavar="R,G,B", help="One or three values, of pixels in 0-1.")
    ] = None
    std: Annotated[
        str | None, Option(metavar="R,G,B", help="The standard deviation, given as --mean is.")
    ] = None
    crop: Annotated[
        float | None,
        Option(metavar="SHARE", help="The share of a photo's shorter side to keep, such as 0.875."),
    ] = None
    stretch: Annotated[
        bool, Option("--stretch", help="Stretch the whole photo to the input, with no crop.")
    ] = False
    letterbox: Annotated[
        bool, Option("--letterbox", help="Fit the whole photo between grey bars, for detectors.")
    ] = False
    bgr: Annotated[bool, Option("--bgr", help="Feed blue, green, red in that order.")] = False

    def feeds(self, model: Model, files: Sequence[str], assume: bool = False) -> Iterator[Batch]:
        """Each run's feeds. `assume` is for commands whose verdict holds for any scaling."""
        from im2cube.inputs import read_feeds
        from im2cube.inputs.tensors import READERS

        preprocessing = self.preprocessing(model)
        has_photos = any(Path(file).suffix.lower() not in READERS for file in files)
        if self != PhotoFlags() and not has_photos:
            warnings.warn("no input is a photo, so the photo flags have no effect", stacklevel=1)
        if assume and has_photos and not preprocessing.has_scaling:
            warnings.warn(
                "the model carries no preprocessing, so --preprocess imagenet is assumed",
                stacklevel=1,
            )
            preprocessing = replace(self, preprocess="imagenet").preprocessing(model)
        return read_feeds(model, files, preprocessing)

    def preprocessing(self, model: Model) -> Preprocessing:
        from im2cube.inputs import Preprocessing

        fits = (self.crop is not None) + self.stretch + self.letterbox
        if fits > 1:
            raise InputError("give only one of --crop, --stretch and --letterbox")
        scales = self.preprocess or self.mean or self.std
        if scales and all(i.dtype in ("uint8", "int8") for i in model.inputs):
            warnings.warn(
                "the scaling of --preprocess, --mean and --std has no effect on a uint8 input or an"
                " int8 one",
                stacklevel=1,
            )
        base = Preprocessing.of(model)
        if self.preprocess is not None:
            base = base.with_preset(self.preprocess)
        return replace(
            base,
            mean=base.mean if self.mean is None else _parse_numbers("--mean", self.mean),
            std=base.std if self.std is None else _parse_numbers("--std", self.std),
            crop=self.crop if fits else base.crop,
            letterbox=self.letterbox if fits else base.letterbox,
            bgr=self.bgr or base.bgr,
        )


def batch_sizes(batches: str | None, batch: int | None) -> list[int]:
    """The batch sizes that `--batches` or `--batch` gives, each once. Empty with neither."""
    if batches is None:
        return [] if batch is None else [batch]
    if batch is not None:
        raise InputError("give either --batch or --batches, not both")
    try:
        sizes = list(dict.fromkeys(map(int, batches.replace(",", " ").split())))
    except ValueError:
        sizes = []
    if not 0 < len(sizes) <= MAX_BATCHES or min(sizes) < 1:
        raise InputError(
            f"--batches must be like 1,8,32, with up to {MAX_BATCHES} sizes from 1; got {batches!r}"
        )
    return sizes


def _parse_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition(":")  # TensorFlow's names hold colons
    try:
        shape = tuple(int(size) for size in sizes.replace("x", ",").split(","))
    except ValueError:
        shape = ()
    if not name or not shape or min(shape) < 1:
        raise InputError(f"--shape must be like input:1,3,224,224, with sizes from 1; got {text!r}")
    return name, shape


def _parse_numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(float(number) for number in text.replace(",", " ").split())
    except ValueError:
        raise InputError(f"{flag} must be like 0.5 or 0.485,0.456,0.406; got {text!r}") from None
