"""kornia's augmentations, filters and warps, against what they must equal."""

import kornia
import kornia.augmentation as K
import numpy as np
import torch
from scipy import ndimage

from tests.libraries.sweep import noise


def test_key_points_follow_an_augmented_image():
    torch.manual_seed(0)
    ys, xs = torch.meshgrid(torch.arange(48.0), torch.arange(48.0), indexing="ij")
    blob = (-((xs - 27) ** 2 + (ys - 20) ** 2) / 4).exp().expand(6, 3, 48, 48).clone().requires_grad_()
    augment = K.AugmentationSequential(
        K.ColorJiggle(0, 0.2, 0.2, 0.1),
        K.RandomGaussianBlur((3, 3), (0.5, 1.0)),
        K.RandomAffine(40, (0.1, 0.1), (0.9, 1.1), p=1),
        K.RandomPerspective(0.2),
        K.RandomHorizontalFlip(),
        data_keys=["input", "keypoints"],
    )
    moved, points = augment(blob, torch.tensor([27.0, 20]).expand(6, 1, 2))
    mass = moved[:, 0] / moved[:, 0].sum((1, 2), keepdim=True)
    centres = torch.stack([(mass * each).sum((1, 2)) for each in (xs, ys)], 1)
    assert (centres - points[:, 0]).abs().max() < 0.3 and points.std(0).min() > 1
    centres.sum().backward()
    assert blob.grad.isfinite().all() and blob.grad.any()


def test_filters_are_scipys():
    x = noise(1, 1, 20, 24)
    blurred = ndimage.gaussian_filter(x[0, 0].numpy(), 1.5, mode="mirror", radius=3)
    np.testing.assert_allclose(kornia.filters.gaussian_blur2d(x, 7, (1.5, 1.5))[0, 0], blurred, atol=1e-5)
    medians = ndimage.median_filter(x[0, 0].numpy(), 3)
    np.testing.assert_array_equal(kornia.filters.median_blur(x, 3)[0, 0, 1:-1, 1:-1], medians[1:-1, 1:-1])


def test_its_checks_of_values_stand_aside_under_vmap():
    x, gammas = noise(3, 1, 3, 4, 4).sigmoid(), torch.tensor([0.5, 1, 2])
    mapped = torch.vmap(kornia.enhance.adjust_gamma)(x, gammas)
    torch.testing.assert_close(mapped, x ** gammas.view(3, 1, 1, 1, 1))
