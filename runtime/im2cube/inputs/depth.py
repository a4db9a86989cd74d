"""Photos of more than 8 bits a sample, read in full.

Pillow holds 16-bit grey, but of 16-bit colour it keeps only each sample's high byte. Such a photo
is decoded twice, and told the second time that its bytes are in the other order.
"""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from im2cube.common.arrays import Array

_DEEP_COLOUR = re.compile(r"(\w+);16([BLN])")  # Pillow's name for how a file stores its samples
_BITS_PER_SAMPLE = 258  # TIFF's tag


def turn_upright(photo: Image.Image) -> Image.Image:
    # Drop the EXIF block once it is read: Pillow fails to rewrite odd tags.
    photo.getexif()
    photo.info.pop("exif", None)
    ImageOps.exif_transpose(photo, in_place=True)
    return photo


def deep_pixels(
    photo: Any, reopen: Callable[[], AbstractContextManager[Image.Image]]
) -> Array | None:
    """The photo as [height, width, 1 or 3] floats in 0–255, or None if it has just 8 bits.

    It is upright, and on white where it is transparent. `photo` must not have been decoded yet.
    """
    if photo.mode == "F" or (photo.mode, photo.format) == ("I", "TIFF"):
        raise ValueError("its pixels are signed or 32-bit, and have no set range; save it as .npy")
    if photo.mode.startswith("I"):
        bands, largest = "L", 2 ** getattr(photo, "tag_v2", {}).get(_BITS_PER_SAMPLE, [16])[0] - 1
        samples = np.atleast_3d(np.asarray(turn_upright(photo)))
    elif not (tiles := _tiles(photo)) or not (deep := _DEEP_COLOUR.fullmatch(tiles[0][3][0])):
        return None
    elif deep[1] == "LA":  # it has no other order, but its four bytes pass for 8-bit RGBA
        bands, largest = "LA", 65535
        samples = np.ascontiguousarray(_decoded(photo, lambda _: "RGBA")).view(">u2")
    else:
        bands = "RGBa" if deep[1] == "RGBa" else photo.mode
        decoder, *_, arguments = photo.tile[0]
        largest = arguments[-1] if decoder == "ppm" else 65535
        with reopen() as again:
            low = _decoded(again, _swapped)
        samples = _decoded(photo, lambda mode: mode.replace("a", "A")).astype(np.uint16) << 8 | low
    values = samples.astype(np.float32) / largest
    if bands == "CMYK":
        values = (1 - values[..., :3]) * (1 - values[..., 3:])
    elif bands[-1] in "Aa":  # with "a", the colours have been multiplied by it already
        alpha = values[..., -1:]
        values = values[..., :-1] * (alpha if bands[-1] == "A" else 1) + (1 - alpha)
    elif (clear := photo.info.get("transparency")) is not None:
        values[(samples == clear).all(-1)] = 1
    return np.asarray(255 * values[..., :3].clip(0, 1))


def _tiles(photo: Any) -> list[tuple[Any, Any, Any, tuple[Any, ...]]]:
    """The parts of a PNG, a TIFF or a PPM: each one's decoder, box, offset and arguments."""
    if photo.format not in ("PNG", "TIFF", "PPM"):
        return []
    return [
        ("raw", box, offset, ("RGB;16B",))  # Pillow's decoder for these rounds to 8 bits
        if decoder == "ppm" and given[-1] > 255
        else (decoder, box, offset, given if isinstance(given, tuple) else (given,))
        for decoder, box, offset, given in photo.tile
    ]


def _swapped(mode: str) -> str:
    is_little = mode[-1] == "L" or (mode[-1] == "N" and sys.byteorder == "little")
    return mode[:-1].replace("a", "A") + ("B" if is_little else "L")


def _decoded(photo: Any, change: Callable[[str], str]) -> Array:
    """The photo's bytes, decoded as if its samples were stored in another way."""
    make = getattr(photo.tile[0], "_make", tuple)  # newer releases of Pillow name the fields
    photo.tile = [make((*head, (change(given[0]), *given[1:]))) for *head, given in _tiles(photo)]
    return np.asarray(turn_upright(photo))
