import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import putchunk

from im2cube import Error, zoo
from im2cube.inputs import Preprocessing
from im2cube.inputs.photos import read_photo
from tests.inputs.support import save_photo, signature, value

PLAIN = Preprocessing(mean=(0,), std=(1 / 255,), crop=None)
PIXELS = value([1, "H", "W", 3], "uint8")
RGB = np.random.default_rng(0).integers(0, 4, (6, 9, 3), np.uint8) * 85
GREY = np.repeat(RGB[..., :1], 3, axis=2)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("PHOTO.PNG", Image.fromarray(RGB), RGB),
        ("咖啡 é.png", Image.fromarray(RGB).convert("RGBA"), RGB),
        ("palette.gif", Image.fromarray(RGB).quantize(64), RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("photo.webp", Image.fromarray(RGB), RGB),
        ("grey.png", Image.fromarray(GREY[..., 0]), GREY),
        ("grey-alpha.png", Image.fromarray(GREY[..., 0]).convert("LA"), GREY),
        ("16-bit.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY),
        ("16-bit.tif", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY),
        ("clear.png", Image.new("RGBA", (9, 6), (9, 9, 9, 0)), np.full_like(RGB, 255)),
    ],
)
def test_every_kind_of_photo_gives_the_pixels_that_a_viewer_shows(tmp_path, name, image, expected):
    image.save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read_photo(tmp_path / name, PIXELS, PLAIN)[0], expected)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(read_photo(tmp_path / "phone.png", PIXELS, PLAIN)[0], RGB)


@pytest.mark.parametrize("name", ["phone.png", "phone.webp"])
def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path, name):
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif, lossless=True)
    np.testing.assert_array_equal(read_photo(tmp_path / name, PIXELS, PLAIN)[0], RGB)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_with_no_set_range_are_refused(tmp_path, dtype):
    Image.fromarray(GREY[..., 0].astype(dtype)).save(tmp_path / "a.tif")
    with pytest.raises(Error, match="no set range"):
        read_photo(tmp_path / "a.tif", PIXELS, PLAIN)


def test_the_crop_is_the_centre_of_the_resized_photo():
    with Image.open(zoo.sample_photo()) as photo:  # 600 × 400
        expected = photo.resize((384, 256), Image.Resampling.BICUBIC).crop((80, 16, 304, 240))
    preprocessing = Preprocessing(interpolation="bicubic")
    actual = read_photo(zoo.sample_photo(), value([1, 224, 224, 3], "uint8"), preprocessing)
    np.testing.assert_allclose(actual[0], expected, atol=1)


@pytest.mark.parametrize("size", [(1, 1), (3, 5000), (5000, 3), (225, 223)])
@pytest.mark.parametrize("crop", [0.875, 1.0, None])
def test_any_size_of_photo_fills_the_input(tmp_path, size, crop):
    photo = save_photo(tmp_path / "a.png", (7, 8, 9), size)
    pixels = read_photo(photo, value([1, 24, 32, 3], "uint8"), Preprocessing(crop=crop))
    np.testing.assert_array_equal(pixels, np.broadcast_to([7, 8, 9], (1, 24, 32, 3)))


@pytest.mark.parametrize(
    ("shape", "bgr", "expected"),
    [
        ([1, 3, 1, 1], False, [1.8, -0.8, -0.4]),
        ([1, 3, 1, 1], True, [-0.4, -0.8, 1.8]),
        ([3, 2, 2], False, np.repeat([1.8, -0.8, -0.4], 4)),
        ([1, 2, 2, 3], False, np.tile([1.8, -0.8, -0.4], 4)),
        ([1, 1, 2, 2], False, [(82 / 255 - 0.2) / (1 / 3)] * 4),
    ],
)
def test_layouts_and_normalisation(tmp_path, shape, bgr, expected):
    photo = save_photo(tmp_path / "a.png", (255, 0, 51))
    preprocessing = Preprocessing(mean=(0.1, 0.2, 0.3), std=(0.5, 0.25, 0.25), bgr=bgr)
    tensor = read_photo(photo, value(shape), preprocessing)
    assert tensor.dtype == np.float32
    np.testing.assert_allclose(tensor, np.reshape(expected, shape), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "no format"),
        (zoo.sample_photo().read_bytes()[:9000], "truncated"),
        (b"P5 100000 100000 255 ", "exceeds limit"),
    ],
    ids=["empty", "text", "cut", "huge"],
)
def test_a_broken_photo_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(Error, match=rf"a\.jpg.*{cause}"):
        read_photo(tmp_path / "a.jpg", PIXELS, PLAIN)


def test_an_input_that_is_no_image_refuses_photos():
    with pytest.raises(Error, match=r"1 or 3 channels.*\[1, 8, 14, 14\]"):
        read_photo(zoo.sample_photo(), value([1, 8, 14, 14]), PLAIN)


def test_a_model_carries_its_preprocessing():
    own = Preprocessing((0.5,), (0.1, 0.2, 0.3), 0.95, "bicubic", bgr=True)
    assert Preprocessing.of(signature(metadata=own.as_metadata())) == own


def test_only_classifiers_are_cropped_by_default():
    assert Preprocessing.of(signature(output=[1, 1000, 1, 1])).crop == 0.875
    assert Preprocessing.of(signature(output=[1, 4420, 4])).crop is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 3}', "upgrade"), ("{", "Expecting"), ('{"std": [0]}', "above 0")],
)
def test_unusable_metadata_is_refused(text, cause):
    with pytest.raises(Error, match=cause):
        Preprocessing.of(signature(metadata={"im2cube.preprocessing": text}))


def save_deep(path, samples):
    """Writes 16-bit samples, which Pillow cannot do in colour."""
    (height, width, bands), data = samples.shape, samples.astype(">u2").tobytes()
    if path.suffix == ".ppm":
        return path.write_bytes(b"P%d %d %d 65535\n" % (5 + bands // 3, width, height) + data)
    if path.suffix == ".tif":
        is_packed = path.stem == "packed"
        data = zlib.compress(data) if is_packed else data
        tags = {256: width, 257: height, 258: 16, 259: 8 if is_packed else 1, 262: 1 + bands // 3}
        tags |= {273: 8, 277: bands, 279: len(data)} | ({338: 2} if bands == 4 else {})
        entries = b"".join(struct.pack(">HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
        head, count = struct.pack(">2sHI", b"MM", 42, 8 + len(data)), struct.pack(">H", len(tags))
        return path.write_bytes(head + data + count + entries + bytes(4))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        kind = (0, 4, 2, 6)[bands - 1]
        putchunk(file, b"IHDR", struct.pack(">II5B", width, height, 16, kind, 0, 0, 0))
        putchunk(file, b"IDAT", zlib.compress(rows))
        return putchunk(file, b"IEND")


@pytest.mark.parametrize(
    ("name", "bands"),
    [
        *(("a.png", bands) for bands in (1, 2, 3, 4)),
        *((name, bands) for name in ("a.tif", "packed.tif") for bands in (1, 3, 4)),
        *(("a.ppm", bands) for bands in (1, 3)),
    ],
)
def test_all_16_bits_reach_a_float_input(tmp_path, name, bands):
    samples = np.random.default_rng(0).integers(0, 65536, (6, 9, bands))
    save_deep(path := tmp_path / name, samples)
    shares = samples / 65535
    alpha = shares[..., -1:] if bands % 2 == 0 else 1
    colours = shares[..., : 1 if bands < 3 else 3] * alpha + 1 - alpha
    expected = np.broadcast_to(255 * colours, (1, 6, 9, 3))
    assert read_photo(path, value([1, 6, 9, 3]), PLAIN) == pytest.approx(expected, abs=1e-4)
    assert read_photo(path, value([1, 6, 9, 3], "uint8"), PLAIN) == pytest.approx(
        expected, abs=0.501
    )
    boxed = read_photo(path, value([1, 1, 12, 9]), replace(PLAIN, letterbox=True))[0, 0]
    assert boxed[3:9] == pytest.approx(expected[0] @ [0.299, 0.587, 0.114], abs=1e-3)
    assert (boxed[:3] == 114).all()
