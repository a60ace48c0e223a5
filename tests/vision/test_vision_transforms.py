"""Transforms: Pillow and NumPy are the oracles for tensors."""

import pickle

import numpy as np
import pytest
from PIL import Image

import eagerflow as ef
from eagerflow.vision import transforms as T
from eagerflow.vision.transforms import functional as F
from eagerflow.vision.utils import make_grid, save_image

PIXELS = np.random.default_rng(0).integers(0, 256, (13, 18, 3), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)


def pixels(image):
    return image.permute(1, 2, 0).numpy() if isinstance(image, ef.Tensor) else np.atleast_3d(image)


# Each with the mean difference in levels that Pillow's integer arithmetic explains.
TRANSFORMS = [
    (T.Resize(7), 0.5),
    (T.Resize((20, 9), T.InterpolationMode.BICUBIC), 1),
    (T.Resize(10, max_size=12), 0.5),
    (T.Resize((5, 31), T.InterpolationMode.NEAREST_EXACT), 0),
    (T.CenterCrop((4, 21)), 0),
    (T.Pad((1, -2, 3, 4), fill=(1, 2, 3)), 0),
    (T.Pad(2, padding_mode="reflect"), 0),
    (T.Grayscale(3), 1),
    (T.RandomCrop(20, 1, pad_if_needed=True), 0),
    (T.RandomResizedCrop(6), 0.5),
    (T.RandomHorizontalFlip(1), 0),
    (T.RandomVerticalFlip(1), 0),
    (T.RandomInvert(1), 0),
    (T.RandomGrayscale(1), 1),
    (T.ColorJitter(0.5, 0.5, 0.5), 2),
    (T.ColorJitter(hue=(0.2, 0.2)), 4),
    (T.RandomRotation(80, fill=9), 1),
    (T.RandomRotation(80, expand=True), 1),
    (T.RandomRotation((90, 90), expand=True), 0),
    (T.RandomAffine(40, (0.2, 0.2), (0.8, 1.2), (0, 9, 5, 20), center=(3, 4)), 1),
    (T.RandomApply([T.RandomChoice([T.Pad(1), T.Pad(2)]), T.RandomOrder([T.Pad(1), T.CenterCrop(5)])], 1), 0),
]


@pytest.mark.parametrize(
    ("transform", "tolerance"), TRANSFORMS, ids=[type(each).__name__ for each, _ in TRANSFORMS]
)
def test_pictures_tensors_and_batches_agree(transform, tolerance):
    def apply(image):
        ef.manual_seed(0)
        return pickle.loads(pickle.dumps(transform))(image)

    tensor = F.pil_to_tensor(PICTURE)
    expected, got = pixels(apply(PICTURE)), pixels(apply(tensor))
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert np.abs(got.astype(int) - expected).mean() <= tolerance
    assert np.abs(pixels(apply(ef.stack([tensor // 2, tensor]))[1]).astype(int) - got).max() <= 1
    np.testing.assert_array_equal(pixels(tensor), PIXELS)


def test_geometry_against_numpy():
    for mode in ("constant", "edge", "reflect", "symmetric"):
        np.testing.assert_array_equal(
            F.pad(PICTURE, (1, 2, 3, 4), 0, mode), np.pad(PIXELS, ((2, 4), (1, 3), (0, 0)), mode)
        )
    np.testing.assert_array_equal(F.center_crop(PICTURE, 4), PIXELS[4:8, 7:11])
    np.testing.assert_array_equal(
        F.affine(PICTURE.crop((0, 0, 5, 5)), 90, (0, 0), 1, 0), np.rot90(PIXELS[:5, :5], -1)
    )
    assert F.resize(PICTURE, 7).size == (9, 7)
    shifted = F.affine(
        ef.tensor([[[0.0, 2.0, 4.0]]]), 0, (0.5, 0), 1, 0, T.InterpolationMode.BILINEAR, fill=8
    )
    assert shifted.tolist() == [[[4, 1, 3]]]


def test_to_tensor_and_normalize():
    got = T.Compose([T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 0.5)])(PICTURE)
    assert (got.dtype, got.is_contiguous()) == (ef.float32, True)
    np.testing.assert_allclose(pixels(got), (PIXELS / 255 - (0.1, 0.2, 0.3)) / 0.5, atol=1e-6)
    image, mean = ef.ones(1, 2, 2, requires_grad=True), ef.zeros(1, requires_grad=True)
    (F.normalize(image, mean, [2]) + F.normalize(image, [0], [2])).sum().backward()
    assert (image.grad.sum().item(), mean.grad.item()) == (4, -2)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "I", "F"])
def test_round_trips(mode):
    picture = PICTURE.convert(mode)
    assert T.ToPILImage(mode)(T.ToTensor()(picture)) == picture
    assert T.ToPILImage(mode)(T.PILToTensor()(picture)) == picture


@pytest.mark.parametrize("dtype", [ef.float32, ef.float64, ef.int16, ef.int64])
def test_dtype_conversion_loses_no_level(dtype):
    levels = ef.arange(256).to(ef.uint8)
    assert ef.equal(F.convert_image_dtype(T.ConvertImageDtype(dtype)(levels), ef.uint8), levels)


def test_random_windows():
    ef.manual_seed(0)
    assert {T.RandomCrop.get_params(PICTURE, (12, 17))[:2] for _ in range(60)} == {
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
    }
    assert T.RandomResizedCrop.get_params(PICTURE, (9, 9), (1, 1)) == (0, 2, 13, 13)
    image = ef.ones(3, 10, 10)
    assert T.RandomErasing(1, (0.25, 0.25), (1, 1))(image).sum() == 225
    assert image.sum() == 300


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: F.to_tensor(ef.ones(2, 2)), TypeError),
        (lambda: F.hflip(PIXELS), TypeError),
        (lambda: F.normalize(PICTURE, 0, 1), TypeError),
        (lambda: F.normalize(ef.ones(1, 2, 2), 0, 0), ValueError),
        (lambda: F.normalize(ef.ones(1, 2, 2), (0, 0, 0), 1), RuntimeError),
        (lambda: F.resize(PICTURE, 0), ValueError),
        (lambda: T.RandomCrop(14)(PICTURE), ValueError),
        (lambda: T.ColorJitter(hue=0.6), ValueError),
        (lambda: T.RandomRotation(-1), ValueError),
        (lambda: F.to_pil_image(ef.ones(5, 2, 2)), ValueError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error):
        call()


def test_grids(tmp_path):
    images = ef.tensor([2.0, 3.0, 4.0]).view(3, 1, 1, 1).requires_grad_()
    grid = make_grid(images, 2, 1, pad_value=9)
    assert grid.shape == (3, 5, 5)
    assert grid[0, 1::2].tolist() == [[9, 2, 9, 3, 9], [9, 4, 9, 9, 9]]
    save_image(images, tmp_path / "grid.png", padding=0, normalize=True)
    with Image.open(tmp_path / "grid.png") as saved:
        assert np.asarray(saved)[0, :, 0].tolist() == [0, 128, 255]
