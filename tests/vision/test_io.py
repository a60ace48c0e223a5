"""Image files: Pillow, and a PNG written by hand, are the oracles."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import eagerflow as ef
from eagerflow.vision import io as codecs

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 14, 4), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)


def as_tensor(data):
    return ef.frombuffer(bytearray(data), dtype=ef.uint8)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def planes(image):
    return np.atleast_3d(image).transpose(2, 0, 1).tolist()


@pytest.mark.parametrize(
    ("format", "stored"), [("PNG", "RGBA"), ("PNG", "P"), ("PNG", "L"), ("WEBP", "RGBA"), ("JPEG", "RGB")]
)
def test_each_mode_is_what_pillow_reads(format, stored):
    data = saved(PICTURE.convert("RGB" if stored == "P" else stored).convert(stored), format)
    expected = Image.open(io.BytesIO(data))
    assert codecs.decode_image(as_tensor(data)).tolist() == planes(expected)
    for mode, pillows in [("rgb", "RGB"), (codecs.ImageReadMode.RGB_ALPHA, "RGBA")]:
        assert codecs.decode_image(as_tensor(data), mode).tolist() == planes(expected.convert(pillows))
    grey = getattr(codecs, f"decode_{format.lower()}")(as_tensor(data), "GRAY")
    assert np.abs(grey.int().numpy() - planes(expected.convert("L"))).mean() < 1


@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_a_png_keeps_all_16_bits(channels, colour_type):
    levels = np.random.default_rng(0).integers(0, 65536, (3, 5, channels)).astype(">u2")
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 5, 3, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in levels)),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(each)}sI", len(each) - 4, each, zlib.crc32(each)) for each in chunks)
    data = as_tensor(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert codecs.decode_png(data).dtype is ef.uint16 and codecs.decode_png(data).tolist() == planes(levels)
    colours = levels[..., :3] if channels > 2 else levels[..., [0, 0, 0]]
    alpha = np.full((3, 5), 65535) if channels % 2 else levels[..., -1]
    assert codecs.decode_png(data, "RGBA").tolist() == planes(np.dstack([colours, alpha]))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_when_asked(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = saved(PICTURE, "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert codecs.decode_image(as_tensor(data), apply_exif_orientation=True).tolist() == planes(upright)
    assert codecs.decode_image(as_tensor(data)).tolist() == planes(PICTURE)


def test_a_gif_gives_its_frames():
    frames = [Image.new("RGB", (4, 2), colour) for colour in ("red", "blue")]
    data = saved(frames[0], "GIF", save_all=True, append_images=frames[1:])
    assert codecs.decode_gif(as_tensor(data)).tolist() == [planes(each) for each in frames]
    assert codecs.decode_gif(as_tensor(saved(frames[0], "GIF"))).shape == (3, 2, 4)


def test_written_files_are_read_back(tmp_path):
    image = ef.tensor(planes(PICTURE.convert("RGB")), dtype=ef.uint8)
    codecs.write_png(image, tmp_path / "a.png", 9)
    assert ef.equal(codecs.decode_image(str(tmp_path / "a.png")), image)
    codecs.write_jpeg(image, tmp_path / "a.jpg", 30)
    assert (tmp_path / "a.jpg").read_bytes() == saved(PICTURE.convert("RGB"), "JPEG", quality=30)
    (again,) = codecs.decode_jpeg(codecs.encode_jpeg([image], 30))
    assert ef.equal(again, codecs.read_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: codecs.decode_image(as_tensor(b"<html>")), RuntimeError, "<html>"),
        (lambda: codecs.decode_image(as_tensor(saved(PICTURE, "PNG")[:200])), RuntimeError, "whole"),
        (lambda: codecs.decode_jpeg(as_tensor(saved(PICTURE, "PNG"))), RuntimeError, "whole JPEG"),
        (lambda: codecs.decode_png(ef.ones(3)), RuntimeError, "uint8"),
        (lambda: codecs.decode_png(as_tensor(saved(PICTURE, "PNG")), "BGR"), ValueError, "RGB_ALPHA"),
        (lambda: codecs.encode_png(ef.ones(3, 2, 2)), RuntimeError, "to_dtype"),
        (lambda: codecs.encode_jpeg(ef.ones(3, 2, 2).byte(), 0), ValueError, "quality"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
