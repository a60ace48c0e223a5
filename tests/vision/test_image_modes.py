"""Each of Pillow's modes, through the loader, the transforms and the writers."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

import eagerflow as ef
from eagerflow.utils.tensorboard import SummaryWriter
from eagerflow.vision import transforms as T
from eagerflow.vision.datasets import ImageFolder
from eagerflow.vision.datasets.folder import pil_loader
from eagerflow.vision.transforms import functional as F
from eagerflow.vision.utils import save_image
from tests.utils.test_tensorboard import logged
from tests.vision.test_vision_transforms import pixels

DOWN, ACROSS = np.indices((14, 18))
COLOURS = np.stack([40 + 11 * ACROSS, 220 - 13 * DOWN, 30 + 5 * (DOWN + ACROSS)], -1).astype(np.uint8)
ALPHA = (255 - 2 * DOWN).astype(np.uint8)
LEVELS = 900 + 2111 * ACROSS + 1777 * DOWN
BYTES = ["1", "L", "LA", "P", "P with transparency", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV"]
SIXTEEN, UNBOUNDED = ["I;16", "I;16B"], ["I", "F"]
BILINEAR, BICUBIC = T.InterpolationMode.BILINEAR, T.InterpolationMode.BICUBIC


def picture(mode):
    if mode in SIXTEEN + UNBOUNDED:
        kind = {"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}[mode]
        return Image.frombytes(mode, (18, 14), LEVELS.astype(kind).tobytes())
    image = Image.fromarray(COLOURS)
    image = (image.quantize() if mode[0] == "P" else image).convert(mode.split()[0])
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(ALPHA))
    elif " " in mode:
        image.info["transparency"] = bytes(range(255, 0, -1))
    return image


def seen(image):
    """What it looks like, as RGBA from 0 to 255."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return np.asarray(image.convert("RGBA")).astype(float)


def seeded(transform, image):
    ef.manual_seed(0)
    return transform(image)


def loaded(folder, name, image, **options):
    (folder / "class").mkdir()
    image.save(folder / "class" / name, **options)
    return np.asarray(ImageFolder(folder)[0][0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("1", "L", "LA", "P", "P with transparency", "RGB", "RGBA", "I;16")),
        *((mode, "a.tif") for mode in ("1", "PA", "CMYK", "I;16", "I;16B")),
        ("I", "a.pgm"),
    ],
)
def test_image_folder(tmp_path, mode, name):
    np.testing.assert_array_equal(loaded(tmp_path, name, picture(mode)), seen(picture(mode))[..., :3])


def test_a_16_bit_tiff_whose_zero_is_white(tmp_path):
    got = loaded(tmp_path, "a.tif", picture("I;16"), tiffinfo={262: 0})
    np.testing.assert_array_equal(got, 255 - seen(picture("I;16"))[..., :3])


def test_a_12_bit_tiff(tmp_path):
    tags = {256: 2, 257: 1, 258: 12, 262: 1, 273: 8, 279: 3}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    (tmp_path / "a.tif").write_bytes(b"II*\0\x0c\0\0\0\xff\xf8\0\0\x06\0" + entries + bytes(4))
    assert np.asarray(pil_loader(tmp_path / "a.tif"))[0, :, 0].tolist() == [255, 128]


@pytest.mark.parametrize("mode", UNBOUNDED)
def test_what_needs_a_white_refuses_a_mode_without_one(tmp_path, mode):
    with pytest.raises(ValueError, match=f"a.tif: .*mode {mode} .*white"):
        loaded(tmp_path, "a.tif", picture(mode))
    for transform in (T.Grayscale(3), F.invert, T.ColorJitter(0.5), T.ColorJitter(0, 0.5)):
        with pytest.raises(ValueError, match=f"mode {mode} .*white"):
            transform(picture(mode))
    for transform in (T.Grayscale(), T.RandomGrayscale(1), T.ColorJitter(0, 0, 0.5, 0.5)):
        assert transform(picture(mode)) == picture(mode)


EXACT = [
    T.Resize((6, 32), T.InterpolationMode.NEAREST_EXACT),
    T.CenterCrop((4, 21)),
    T.Pad((1, -2, 3, 4), fill=1),
    T.Pad(2, padding_mode="reflect"),
    T.RandomCrop(20, 1, pad_if_needed=True, fill=200),
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
    T.RandomRotation((90, 90), expand=True),
    T.RandomAffine(0, (0.3, 0.3), fill=7),
]


@pytest.mark.parametrize("mode", BYTES + SIXTEEN + UNBOUNDED)
def test_moving_pixels_keeps_their_values(mode):
    image = picture(mode)
    for transform in EXACT:
        moved = seeded(transform, image)
        assert (moved.mode, moved.getpalette()) == (image.mode, image.getpalette())
        assert moved.info.get("transparency") == image.info.get("transparency")
        assert ef.equal(F.pil_to_tensor(moved), seeded(transform, F.pil_to_tensor(image))), transform


BLENDING = [
    lambda how: T.Resize((21, 25), how),
    lambda how: T.RandomResizedCrop(9, interpolation=how),
    lambda how: T.Compose([T.RandomRotation(30, how), T.CenterCrop(6)]),
    lambda how: T.Compose([T.RandomAffine(30, scale=(1.2, 1.3), interpolation=how), T.CenterCrop(6)]),
]


@pytest.mark.parametrize("how", [BILINEAR, BICUBIC])
@pytest.mark.parametrize("mode", BYTES[1:-1] + SIXTEEN + UNBOUNDED)
def test_blending_pixels(mode, how):
    image = picture(mode)
    for make in BLENDING:
        got = seeded(make(how), image)
        assert got.mode == image.mode
        if mode[0] == "P":
            assert got == seeded(make(T.InterpolationMode.NEAREST), image)
        else:
            planes = [Image.fromarray(each.astype("f4")) for each in np.atleast_3d(image).transpose(2, 0, 1)]
            expected = np.stack([seeded(make(how), plane) for plane in planes], -1)
            assert np.abs(pixels(got) - (expected.clip(0, 255) if mode in BYTES else expected)).max() < 3


RECOLOURING = [
    T.RandomInvert(1),
    T.RandomGrayscale(1),
    T.ColorJitter(brightness=(1.5, 1.5)),
    T.ColorJitter(contrast=(0.4, 0.4)),
    T.ColorJitter(saturation=(0.3, 0.3)),
    T.ColorJitter(hue=(0.2, 0.2)),
]


@pytest.mark.parametrize("mode", BYTES + SIXTEEN)
def test_colours_change_as_in_rgb(mode):
    image = picture(mode)
    rgb = Image.fromarray(seen(image)[..., :3].astype(np.uint8))
    for transform in (*RECOLOURING, T.Grayscale(1), T.Grayscale(3)):
        got = transform(image)
        assert np.abs(seen(got) - seen(transform(rgb)))[..., :3].max() <= 4, transform
        if transform in RECOLOURING:
            np.testing.assert_array_equal(seen(got)[..., 3], seen(image)[..., 3])
            assert got.mode == mode or mode[0] in "1P"


@pytest.mark.parametrize("mode", SIXTEEN)
def test_16_bits_lose_no_level(mode):
    image = picture(mode)
    assert F.to_tensor(image)[0].tolist() == F.to_tensor(np.asarray(image))[0].tolist() == LEVELS.tolist()
    assert F.to_pil_image(F.to_tensor(image), mode) == image == F.invert(F.invert(image))
    levels = F.pil_to_tensor(image)
    assert levels.dtype is ef.uint16
    np.testing.assert_allclose(F.convert_image_dtype(levels)[0], LEVELS / 65535, rtol=1e-6)
    np.testing.assert_array_equal(F.convert_image_dtype(levels, ef.uint8)[0], LEVELS >> 8)
    np.testing.assert_array_equal(F.invert(levels)[0], F.invert(image))
    np.testing.assert_array_equal(F.adjust_brightness(levels, 2)[0], np.minimum(2 * LEVELS, 65535))
    np.testing.assert_array_equal(F.resize(levels, 9), F.resize(levels.int(), 9))
    np.testing.assert_array_equal(F.adjust_brightness(image, 2), np.minimum(2 * LEVELS, 65535))
    assert F.pad(image, 1, 40_000).getpixel((0, 0)) == 40_000


def test_bits_and_other_integers():
    bits = F.pil_to_tensor(picture("1"))
    assert bits.view(ef.uint8).max() == 1 and F.to_pil_image(bits) == picture("1")
    assert ef.equal(F.invert(bits), F.pil_to_tensor(F.invert(picture("1"))))
    np.testing.assert_array_equal(F.to_pil_image(LEVELS.astype(">i4")), LEVELS)
    with pytest.raises(ValueError, match="0 to 65535"):
        F.to_pil_image(ef.tensor([[-1000]], dtype=ef.int16))
    for dtype in (ef.int16, ef.int32, ef.int64):
        edge = ef.tensor([[[0, 0, 1, 1]]], dtype=dtype) * ef.iinfo(dtype).max
        assert (F.resize(edge, (1, 16), BICUBIC)[..., 8:] > 0).all()
        assert (F.adjust_brightness(edge, 2)[..., 2:] > 0).all()
    assert F.resize(ef.full((1, 2, 2), 2**24 + 1, dtype=ef.int32), 3).unique().tolist() == [2**24 + 1]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA", "I;16"])
def test_writers(tmp_path, mode):
    image = picture(mode)
    tensor = F.to_tensor(image)
    with SummaryWriter(tmp_path) as writer:
        if mode == "I;16":
            for write in (
                lambda: save_image(tensor.int(), tmp_path / "a.png"),
                lambda: writer.add_image("a", tensor.int()),
            ):
                with pytest.raises(ValueError, match="int32 from 900"):
                    write()
        save_image(tensor, tmp_path / "a.png")
        writer.add_image("tensor", tensor)
        writer.add_image("image", image)
        writer.add_images("batch", tensor[None])
    files = [io.BytesIO(value.image.encoded_image_string) for _, value in logged(tmp_path).values()]
    assert len(files) == 3
    for file in (tmp_path / "a.png", *files):
        with Image.open(file) as written:
            assert np.abs(seen(written) - seen(picture(mode))).max() <= 1
