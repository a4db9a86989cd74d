"""Photos, decoded and laid out as a model's input."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from im2cube.common.arrays import QUANTIZED_TYPES, Array, is_float
from im2cube.errors import InputError
from im2cube.inputs.depth import deep_pixels, turn_upright
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.reading import reading
from im2cube.inputs.shapes import DEFAULT_SIDE, channel_axis, image_axes
from im2cube.model import ValueInfo

LETTERBOX_GREY = 114  # what the YOLO family is trained with
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow makes grey of 8-bit colour
# Bytes may come from a stranger, and for some other formats Pillow starts a program.
FORMATS_IN_BYTES = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


def read_photo(photo: Path | bytes, info: ValueInfo, preprocessing: Preprocessing) -> Array:
    """A photo as a batch of one, in the input's layout and type.

    A uint8 input gets the plain pixels. An int8 one gets them less 128, as TFLite's models do.
    """
    axis = check_takes_photos(info := info.as_usual)
    images = _decode(photo, is_grey=info.shape[axis] == 1)
    height, width = (info.shape[side] for side in image_axes(axis))
    natural = images[0].size if preprocessing.crop is None else (DEFAULT_SIDE, DEFAULT_SIDE)
    size = (
        width if isinstance(width, int) else natural[0],
        height if isinstance(height, int) else natural[1],
    )
    resized = [_resize(image, size, preprocessing) for image in images]
    if images[0].mode == "F":
        planes = np.clip(resized * (1 if info.shape[axis] == 1 else 3 // len(resized)), 0, 255)
        planes = planes if is_float(info.dtype) else np.rint(planes)
    else:
        planes = np.atleast_3d(resized[0]).transpose(2, 0, 1)
    if info.dtype == np.int8:
        planes = planes.astype(np.int16) - 128
    elif info.dtype != np.uint8:
        planes = _normalise(planes, preprocessing)
    if preprocessing.bgr:
        planes = planes[::-1]
    tensor = np.ascontiguousarray(np.moveaxis(planes, 0, axis), info.dtype)
    return tensor[np.newaxis] if len(info.shape) == 4 else tensor


def check_takes_photos(info: ValueInfo) -> int:
    """Refuse an input that cannot take a photo. Returns its channel axis."""
    axis = channel_axis(info.as_usual)
    if axis is None or not (is_float(info.dtype) or info.dtype in QUANTIZED_TYPES):
        raise InputError(
            "a photo needs a float, uint8 or int8 input, NCHW or NHWC with 1 or 3 channels;"
            f" input {info.name!r} is {info.dtype} {info.shape}"
        )
    return axis


@contextmanager
def open_photo(photo: Path | bytes) -> Iterator[Image.Image]:
    """A photo of which only the header has been read. Its errors name it."""
    source = photo if isinstance(photo, Path) else io.BytesIO(photo)
    is_file = source is photo
    with reading(photo if isinstance(photo, Path) else "the bytes", "a photo"):
        try:
            with Image.open(source, formats=None if is_file else FORMATS_IN_BYTES) as image:
                yield image
        except UnidentifiedImageError:
            known = "no format that Pillow reads (save HEIC as JPEG first)"
            listed = f"none of the formats {', '.join(FORMATS_IN_BYTES)}"
            raise ValueError(f"it is damaged, or in {known if is_file else listed}") from None


def _decode(photo: Path | bytes, is_grey: bool) -> list[Image.Image]:
    """The photo as one image of 8 bits, or if it has more, as one of floats for each channel."""
    with open_photo(photo) as image:
        if (pixels := deep_pixels(image, lambda: open_photo(photo))) is None:
            flat = _flatten(turn_upright(image))
            return [flat.convert("L") if is_grey else flat]
    if is_grey and pixels.shape[2] == 3:
        pixels = pixels @ _LUMA
    return [Image.fromarray(plane) for plane in pixels.transpose(2, 0, 1)]


def _flatten(image: Image.Image) -> Image.Image:
    """The photo in 8-bit RGB, on white where it is transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _resize(image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing) -> Array:
    resampling = Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.letterbox:
        return np.asarray(_letterbox(image, size, resampling))
    box = None if preprocessing.crop is None else _centre(image.size, size, preprocessing.crop)
    return np.asarray(image.resize(size, resampling, box))


def _letterbox(
    image: Image.Image, size: tuple[int, int], resampling: Image.Resampling
) -> Image.Image:
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(round(side * scale), 1) for side in image.size)
    canvas = Image.new(image.mode, size, (LETTERBOX_GREY,) * len(image.getbands()))
    corner = (size[0] - width) // 2, (size[1] - height) // 2
    canvas.paste(image.resize((width, height), resampling), corner)
    return canvas


def _centre(
    photo: tuple[int, int], size: tuple[int, int], crop: float
) -> tuple[float, float, float, float]:
    """The part of the photo that a resize and a centre crop keep, rounded as torchvision does.

    Resampling only this part gives the same pixels, but for rounding, for less work.
    """
    scale = max(int(side / crop) / whole for side, whole in zip(size, photo, strict=True))
    spans = []
    for side, whole in zip(size, photo, strict=True):
        resized = int(whole * scale + 1e-6)
        start = round((resized - side) / 2)
        spans.append((start * whole / resized, (start + side) * whole / resized))
    (left, right), (top, bottom) = spans
    return left, top, right, bottom


def _normalise(planes: Array, preprocessing: Preprocessing) -> Array:
    scale, shift = preprocessing.scale_and_shift(len(planes))
    values = planes.astype(np.float32, order="C")
    values *= scale.reshape(-1, 1, 1)
    values += shift.reshape(-1, 1, 1)
    return values
