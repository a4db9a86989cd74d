"""Photos as a model's input, for programs."""

import os
from pathlib import Path

from im2cube.common.arrays import Array
from im2cube.errors import InputError
from im2cube.inputs import Preprocessing
from im2cube.inputs.photos import read_photo
from im2cube.inputs.shapes import input_named, input_names
from im2cube.session import Session


def preprocess(
    session: Session,
    photo: str | os.PathLike[str] | bytes,
    preprocessing: Preprocessing | str | None = None,
    *,
    input_name: str | None = None,
) -> Array:
    """A photo as the session's model takes it: a batch of one, in the input's layout and type.

    photo: a file's path, or its content.
    preprocessing: where the model carries none or another: "imagenet", "tensorflow",
        "ultralytics", "raw" or a `Preprocessing`.
    input_name: which input the photo is for, if the model has several.
    """
    model = session.model
    if input_name is None and len(model.inputs) != 1:
        raise InputError(f"give input_name, since the model's inputs are {input_names(model)}")
    if not isinstance(photo, str | os.PathLike | bytes):
        raise InputError(f"a photo is a path or a file's bytes; got {type(photo).__name__}")
    if not isinstance(preprocessing, Preprocessing):
        own = Preprocessing.of(model)
        preprocessing = own if preprocessing is None else own.with_preset(preprocessing)
    info = model.inputs[0] if input_name is None else input_named(model, input_name)
    return read_photo(photo if isinstance(photo, bytes) else Path(photo), info, preprocessing)
