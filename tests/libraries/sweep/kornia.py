"""kornia: augmentations, filters and geometry with their gradients, and the examples in its docstrings."""

import pkgutil
import re
from functools import partial
from unittest import mock

from tests.libraries.sweep import case, noise
from tests.libraries.sweep._examples import same_draws, shown_in

PACKAGES = ["augmentation", "color", "enhance", "filters", "geometry", "losses", "metrics"]
LEFT_OUT = re.compile(r"dissolving|plasma")  # one fetches a network; the other draws past `same_draws`
SIZE = (21, 26)
AUGMENTATIONS = {
    "CenterCrop": [(12, 15)], "ColorJiggle": [0.3, 0.3, 0.3, 0.1], "ColorJitter": [0.3, 0.3, 0.3, 0.1],
    "Denormalize": [0.4, 0.2], "LongestMaxSize": [17], "Normalize": [0.4, 0.2], "PadTo": [(30, 30)],
    "RandomAffine": [40, (0.1, 0.2), (0.8, 1.2), 10], "RandomAutoContrast": [], "RandomBoxBlur": [],
    "RandomBrightness": [(0.7, 1.3)], "RandomChannelDropout": [], "RandomChannelShuffle": [],
    "RandomClahe": [(40.0, 40.0), (2, 2)], "RandomContrast": [(0.7, 1.3)], "RandomCrop": [(12, 15), 2],
    "RandomElasticTransform": [(9, 9), (3.0, 3.0)], "RandomEqualize": [], "RandomErasing": [],
    "RandomGamma": [(0.5, 2.0)], "RandomGaussianBlur": [(5, 3), (0.5, 2.0)], "RandomGaussianIllumination": [],
    "RandomGaussianNoise": [], "RandomGrayscale": [], "RandomHorizontalFlip": [], "RandomHue": [(-0.3, 0.3)],
    "RandomInvert": [], "RandomJPEG": [], "RandomLinearCornerIllumination": [],
    "RandomLinearIllumination": [], "RandomMedianBlur": [], "RandomMotionBlur": [5, 35.0, 0.5],
    "RandomPerspective": [], "RandomPlanckianJitter": [], "RandomPlasmaBrightness": [],
    "RandomPlasmaContrast": [], "RandomPlasmaShadow": [], "RandomPosterize": [], "RandomRGBShift": [],
    "RandomRain": [(5, 9), (2, 6), (-3, 3)], "RandomResizedCrop": [(12, 15)], "RandomRotation": [50],
    "RandomRotation90": [(2, 2)], "RandomSaltAndPepperNoise": [], "RandomSaturation": [(0.5, 2.0)],
    "RandomSharpness": [], "RandomShear": [(-9, 9, -5, 5)], "RandomSnow": [], "RandomSolarize": [],
    "RandomThinPlateSpline": [], "RandomTranslate": [(-0.2, 0.2), (-0.1, 0.1)], "RandomVerticalFlip": [],
    "Resize": [(30, 11)], "SmallestMaxSize": [17], "RandomJigsaw": [(3, 2)], "RandomMixUpV2": [],
    "RandomCutMixV2": [], "RandomMosaic": [],
}  # fmt: skip
VOLUMES = {
    "CenterCrop3D": [4], "RandomAffine3D": [(15.0, 20.0, 20.0)], "RandomCrop3D": [(4, 5, 6)],
    "RandomDepthicalFlip3D": [], "RandomEqualize3D": [], "RandomMotionBlur3D": [3, 35.0, 0.5],
    "RandomPerspective3D": [], "RandomRotation3D": [(15.0, 20.0, 20.0)],
}  # fmt: skip


def images(*size):
    return noise(4, 3, *(size or SIZE)).sigmoid().requires_grad_()


def with_gradient(result, x):
    import torch

    results = list(result) if isinstance(result, (tuple, list)) else [result]
    if terms := [(each * noise(*each.shape, seed=1)).sum() for each in results if each.requires_grad]:
        results += torch.autograd.grad(sum(terms), x)
    return results


@case(over=PACKAGES, tolerance=1e-3)
def examples(name):
    import kornia
    import numpy as np
    import torch

    known = {"np": np, "torch": torch, "kornia": kornia}
    return shown_in(f"kornia.{name}", LEFT_OUT, pkgutil.walk_packages, **known)


def plasma_defaults():
    """One of them is `torch.rand`, as it was before `same_draws`."""
    import torch
    from kornia.contrib import diamond_square

    return tuple(torch.rand if callable(each) else each for each in diamond_square.__defaults__)


@case(over=AUGMENTATIONS | VOLUMES, tolerance=1e-3)
def augmentation(name):
    import kornia

    def run():
        x = images(6, 7, 8) if name in VOLUMES else images()
        made = getattr(kornia.augmentation, name)(*(AUGMENTATIONS | VOLUMES)[name])
        made.p = max(made.p, 0.8)
        return with_gradient(made(x), x)

    own = run()[0].shape  # with the library's own draws
    with same_draws(), mock.patch.object(kornia.contrib.diamond_square, "__defaults__", plasma_defaults()):
        return own, run()


@case(over=["AutoAugment", "RandAugment", "TrivialAugment"], tolerance=1e-3)
def policy(name):
    from kornia.augmentation import auto

    build, x = partial(getattr(auto, name), *[2, 10] * (name == "RandAugment")), images().detach()
    own = build()(x).shape
    with same_draws():
        return own, [build()(x) for _ in range(6)]


@case(tolerance=1e-3)
def a_whole_sample_and_its_inverse():
    import kornia.augmentation as K

    x, points = images(), noise(4, 5, 2) * 3 + 10
    boxes = (noise(4, 2, 4) + noise(1).new_tensor([5, 5, 15, 15])).detach()
    with same_draws():
        pipeline = K.AugmentationSequential(
            K.ColorJiggle(0.2, 0.2, 0.2, 0.1),
            K.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), p=0.8),
            K.RandomPerspective(0.3),
            K.RandomHorizontalFlip(),
            K.RandomResizedCrop((16, 16), cropping_mode="resample"),
            data_keys=["input", "mask", "bbox_xyxy", "keypoints"],
        )
        moved = pipeline(x, (x[:, :1] > 0.5).float(), boxes, points)
    image, _, *annotations = pipeline.inverse(*moved)  # the mask has ties between nearest pixels
    return image, annotations, with_gradient(moved, x)


FILTERS = {
    "bilateral_blur": [(5, 5), 0.3, (1.5, 1.5)], "blur_pool2d": [3], "box_blur": [(3, 5)], "canny": [],
    "edge_aware_blur_pool2d": [3], "gaussian_blur2d": [(5, 7), (1.0, 2.0)], "laplacian": [5],
    "max_blur_pool2d": [3], "median_blur": [(3, 5)], "motion_blur": [5, 30.0, 0.4], "sobel": [],
    "spatial_gradient": ["sobel", 2], "unsharp_mask": [(5, 5), (1.5, 1.5)],
}  # fmt: skip


@case(over=FILTERS)
def filters(name):
    import kornia

    x = images()
    return with_gradient(getattr(kornia.filters, name)(x, *FILTERS[name]), x)


def geometry_calls():
    import torch
    from kornia import feature, filters, morphology
    from kornia import geometry as G

    corners = torch.tensor([[0.0, 0], [25, 0], [25, 20], [0, 20]]).expand(4, 4, 2)
    moved, angles, points = corners + noise(4, 4, 2) * 2, noise(4) * 40, noise(4, 12, 2)
    camera = torch.tensor([[30.0, 0, 13], [0, 30, 10], [0, 0, 1]]).expand(4, 3, 3)
    wide = points.double()  # for what is ill conditioned
    cross = torch.tensor([[0.0, 1, 0], [1, 1, 1], [0, 1, 0]])
    return {
        "warp": lambda x: G.warp_perspective(x, G.get_perspective_transform(corners, moved), SIZE),
        "rotate": lambda x: G.rotate(x, angles, mode="bicubic", padding_mode="reflection"),
        "rescale": lambda x: G.rescale(x, (0.6, 1.4), antialias=True),
        "crop": lambda x: G.crop_and_resize(x, moved, (8, 9)),
        "pyramid": lambda x: G.build_laplacian_pyramid(x, 3),
        "spline": lambda x: G.warp_image_tps(x, points, *G.get_tps_transform(points + 0.1, points)),
        "undistort": lambda x: G.undistort_image(x, camera, noise(4, 5) / 10),
        "normals": lambda x: G.depth_to_normals(x[:, :1] + 1, camera),
        "peaks": lambda x: [G.spatial_soft_argmax2d(x), G.nms2d(x, (3, 3)), G.conv_soft_argmax2d(x)],
        "homography": lambda x: G.find_homography_dlt(points, points + x[:, 0, :12, :2] / 5),
        "fundamental": lambda x: G.find_fundamental(wide, wide + x[:, 0, :12, :2], wide.new_ones(4, 12)),
        "rotations": lambda x: G.rotation_matrix_to_quaternion(
            G.axis_angle_to_rotation_matrix(x[:, :, 0, 0])
        ),
        "morphology": lambda x: [morphology.opening(x, cross), morphology.gradient(x, cross)],
        "corners": lambda x: [feature.harris_response(x), feature.gftt_response(x)],
        "sift": lambda x: feature.SIFTDescriptor(21)(x[:, :1, :, :21]),
        "guided": lambda x: filters.guided_blur(x, x.flip(0), 5, 0.1),
    }


@case(
    over="""warp rotate rescale crop pyramid spline undistort normals peaks homography fundamental rotations
    morphology corners sift guided""".split(),  # noqa: SIM905
    tolerance=1e-3,
)
def geometry(name):
    x = images()
    return with_gradient(geometry_calls()[name](x), x)
