"""torchvision's transforms, ops and models. Beside PyTorch's CPU build it has no codecs or compiled ops."""

import numpy as np

from tests.libraries.sweep import case, noise, on_pytorch, same_weights

CANVAS = (30, 44)
CORNERS = [[3, 4, 20, 17], [10, 12, 43, 29], [0, 0, 5, 6], [21, 3, 28, 10]]


def pixels(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape, dtype)


def described(value):
    """A transform's result, with its class and what that carries."""
    import torch
    from PIL import Image

    if isinstance(value, (tuple, list)):
        return [described(each) for each in value]
    if isinstance(value, dict):
        return {key: described(each) for key, each in value.items()}
    if isinstance(value, Image.Image):
        return [value.mode, np.asarray(value)]
    if not isinstance(value, torch.Tensor):
        return value
    metadata = [str(getattr(value, "format", "")), list(getattr(value, "canvas_size", ()))]
    return [type(value).__name__, *metadata, value.as_subclass(torch.Tensor)]


def sample(kind):
    import torch
    from PIL import Image
    from torchvision import tv_tensors

    batch = torch.from_numpy(pixels(2, 3, *CANVAS))
    return {
        "bytes": lambda: batch,
        "floats": lambda: batch / 255,
        "picture": lambda: Image.fromarray(pixels(*CANVAS, 3)),
        "image": lambda: tv_tensors.Image(batch[0, :1] / 255),
        "video": lambda: tv_tensors.Video(batch / 255),
        "mask": lambda: tv_tensors.Mask(batch[0, 0].long() // 50),
        "boxes": lambda: tv_tensors.BoundingBoxes(
            CORNERS, format="XYXY", canvas_size=CANVAS, dtype=torch.float32
        ),
        "whole boxes": lambda: tv_tensors.BoundingBoxes([[9, 8, 16, 19]], format="XYXY", canvas_size=CANVAS),
        "points": lambda: tv_tensors.KeyPoints(
            [[[3.0, 4], [20, 17]], [[43, 29], [0, 0]]], canvas_size=CANVAS
        ),
    }[kind]()


IMAGES = ("bytes", "floats", "picture", "image", "video")
ALL = (*IMAGES, "mask", "boxes", "whole boxes", "points")
QUAD = [[0, 0], [43, 0], [43, 29], [0, 29]], [[3.1, 2.2], [40.3, 5.1], [38.2, 27.3], [1.4, 25.2]]
# The kinds of input, and the calls.
FUNCTIONALS = {
    "resize": (
        ALL,
        [(17,), ((45, 50),), ((11, 60), 3), (20, 2, 25), (None, 2, 33), ((13, 13), "nearest-exact")],
    ),
    "resize without antialias": (IMAGES, [((13, 19), mode, None, False) for mode in (0, 2, 3)]),
    "resize by lanczos": (IMAGES, [((13, 19), 1), ((50, 50), 1)]),
    "crop": (ALL, [(2, 3, 10, 12), (-3, 20, 40, 40)]),
    "center_crop": (ALL, [(11,), ((35, 21),)]),
    "resized_crop": (ALL, [(2, 3, 20, 22, (9, 31))]),
    "pad": (ALL, [(2,), ([1, 2, 3, 4], 1), ([-1, 2],)]),
    "pad by mode": (IMAGES, [([3, 2], None, mode) for mode in ("edge", "reflect", "symmetric")]),
    "horizontal_flip": (ALL, [()]),
    "vertical_flip": (ALL, [()]),
    "affine": (ALL, [(21, [2, -3], 1.2, [5, 8]), (-70, [0, 0], 0.7, [0, 0], 2, None, [5, 9])]),
    "rotate": (ALL, [(33,), (-50, 0, False, [7, 4])]),
    "rotate and expand": (IMAGES, [(33, 2, True)]),
    "perspective": (ALL, [QUAD, (*QUAD, 0)]),
    "five_crop": (IMAGES, [(9,)]),
    "ten_crop": (IMAGES, [((9, 12), True)]),
    "adjust_brightness": (IMAGES, [(0.6,), (1.7,)]),
    "adjust_contrast": (IMAGES, [(0.6,), (1.7,)]),
    "adjust_saturation": (IMAGES, [(0.6,), (1.7,)]),
    "adjust_sharpness": (IMAGES, [(0.3,), (2.2,)]),
    "adjust_hue": (IMAGES, [(0.2,), (-0.4,)]),
    "adjust_gamma": (IMAGES, [(0.5,), (2.0, 0.8)]),
    "autocontrast": (IMAGES, [()]),
    "equalize": (IMAGES, [()]),
    "invert": (IMAGES, [()]),
    "posterize": (IMAGES, [(3,), (8,)]),
    "solarize": (IMAGES, [(0.5,)]),
    "gaussian_blur": (IMAGES, [([3, 5],), ([7, 7], [0.8, 2.0])]),
    "rgb_to_grayscale": (IMAGES[:4], [(), (3,)]),
    "grayscale_to_rgb": (IMAGES[:4], [()]),
    "permute_channels": (("bytes", "picture", "video"), [([2, 0, 1],)]),
    "normalize": (("floats", "video"), [([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])]),
    "jpeg": (("picture",), [(40,)]),
    "uniform_temporal_subsample": (("video",), [(5,)]),
    "get_size": (ALL, [()]),
    "get_dimensions": (IMAGES, [()]),
    "to_image": (IMAGES, [()]),
    "clamp_keypoints": (("points",), [()]),
    "sanitize_keypoints": (("points",), [()]),
    "clamp_bounding_boxes": (("boxes", "whole boxes"), [()]),
    "sanitize_bounding_boxes": (("boxes", "whole boxes"), [(None, None, 6)]),
    "convert_bounding_box_format": (("boxes", "whole boxes"), [(None, "XYWH"), (None, "CXCYWH")]),
}


def called(name, kinds):
    from torchvision.transforms.v2 import functional

    function, (taken, calls) = getattr(functional, name.split()[0]), FUNCTIONALS[name]
    return {
        kind: [described(function(sample(kind), *each)) for each in calls] for kind in taken if kind in kinds
    }


@case(over=FUNCTIONALS)
def functional(name):
    return called(name, set(ALL) - {"bytes"})


@case(over=[name for name, (kinds, _) in FUNCTIONALS.items() if "bytes" in kinds], tolerance=0.0045)
def functional_of_bytes(name):
    """Resizing is exact. Elsewhere a tie may round to the next level."""
    from torchvision.transforms.v2 import functional

    results = [getattr(functional, name.split()[0])(sample("bytes"), *each) for each in FUNCTIONALS[name][1]]
    return [each.float() if "resize" not in name and hasattr(each, "float") else each for each in results]


@case(
    over=[
        "RandomResizedCrop", "RandomRotation", "RandomAffine", "RandomErasing", "ColorJitter", "GaussianBlur",
        "RandomZoomOut", "ScaleJitter", "RandomPhotometricDistort", "RandomChannelPermutation",
        "RandomResize", "RandomShortestSize",
    ]
)  # fmt: skip
def with_pytorchs_draws(name):
    import json
    from pathlib import Path

    import torch
    from torchvision.transforms import v2

    arguments = {
        "RandomResizedCrop": [20], "RandomRotation": [40], "RandomAffine": [30, (0.2, 0.1), (0.8, 1.3), 9],
        "ColorJitter": [0.5, 0.5, 0.5, 0.1], "GaussianBlur": [5], "ScaleJitter": [(40, 30)],
        "RandomResize": [20, 40], "RandomShortestSize": [[20, 35], 45],
    }  # fmt: skip
    transform, inputs = (
        getattr(v2, name)(*arguments.get(name, [])),
        [sample(kind) for kind in ("video", "mask", "boxes")],
    )
    if on_pytorch():
        drawn = [transform.make_params(inputs[:1]) for _ in range(4)]
        Path("draws").write_text(json.dumps(drawn, default=lambda each: {"tensor": each.tolist()}))
    drawn = json.loads(
        Path("draws").read_text(), object_hook=lambda x: torch.tensor(x["tensor"]) if "tensor" in x else x
    )
    return [[described(transform.transform(each, params)) for each in inputs] for params in drawn]


@case
def elastic():
    from torchvision.transforms.v2 import functional

    return [
        described(functional.elastic(sample(kind), noise(1, *CANVAS, 2) / 20)) for kind in ("floats", "mask")
    ]


@case
def to_dtype():
    import torch
    from torchvision.transforms.v2 import functional

    pairs = [
        ("bytes", torch.float32),
        ("bytes", torch.int16),
        ("video", torch.uint8),
        ("mask", torch.float32),
    ]
    return [
        described(functional.to_dtype(sample(kind), dtype, scale))
        for kind, dtype in pairs
        for scale in (False, True)
    ]


@case
def kinds_of_results():
    import copy
    import pickle

    import torch
    from torchvision import tv_tensors

    def results(x):
        moved = [x + 1, x.clone(), x.to(torch.float64), x.half(), x.detach(), x[0], x.sum()]
        return described(
            [*moved, copy.deepcopy(x), pickle.loads(pickle.dumps(x)), torch.stack([x, x]), x.split(1)]
        )

    with tv_tensors.set_return_type("TVTensor"):
        kept = [type(each).__name__ for each in (sample("boxes") + 1, *sample("boxes").split(2))]
    return [results(sample(kind)) for kind in ("image", "mask", "boxes", "points")], kept


def boxes(count, seed):
    import torch

    start = noise(count, 2, seed=seed) * 8 + 20
    return torch.cat([start, start + noise(count, 2, seed=seed + 1).abs() * 15 + 1], 1)


@case
def box_ops():
    import torch
    from torchvision import ops

    a, b = boxes(200, 0), boxes(7, 2)
    masks = torch.cat([noise(4, 9, 11) > 1.8, torch.zeros(1, 9, 11, dtype=torch.bool)])
    overlaps = ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou
    upright = ("xyxy", "xywh", "cxcywh")
    return {
        "overlaps": [
            overlap(x, y) for overlap in overlaps for x, y in [(a, b), (a.long(), b.long()), (a[:0], b)]
        ],
        "formats": [
            ops.box_convert(x, old, new) for old in upright for new in upright for x in (a, a.long())
        ],
        "by format": [[ops.box_area(a, each), ops.box_iou(a, b, each)] for each in upright],
        "others": [
            ops.clip_boxes_to_image(a, (25, 30)),
            ops.remove_small_boxes(a, 6),
            ops.masks_to_boxes(masks),
        ],
    }


@case
def rotated_boxes():
    import torch
    from torchvision import ops

    a, b = (
        torch.cat([ops.box_convert(boxes(9, i), "xyxy", "xywh"), noise(9, 1, seed=i) * 50], 1) for i in (0, 5)
    )
    formats = ("xywhr", "cxcywhr", "xyxyxyxy")
    pairs = {each: (ops.box_convert(a, "xywhr", each), ops.box_convert(b, "xywhr", each)) for each in formats}
    return {
        old: [ops.box_convert(x, old, new) for new in formats for x in pair] for old, pair in pairs.items()
    }


@case(
    over=["generalized_box_iou_loss", "distance_box_iou_loss", "complete_box_iou_loss", "sigmoid_focal_loss"]
)
def loss(name):
    from torchvision import ops

    a, b = (noise(20, 4), noise(20, 4, seed=1).sigmoid()) if "focal" in name else (boxes(20, 0), boxes(20, 2))
    result = getattr(ops, name)(a.requires_grad_(), b)
    result.sum().backward()
    return result, a.grad, getattr(ops, name)(a, b, reduction="mean")


MOVES = {
    "horizontal_flip": {}, "vertical_flip": {}, "resize": {"size": [17, 50]},
    "center_crop": {"output_size": 11},
    "pad": {"padding": [1, 2, 3, 4], "fill": 2}, "crop": {"top": 2, "left": 3, "height": 10, "width": 12},
    "resized_crop": {"top": 2, "left": 3, "height": 20, "width": 22, "size": (9, 31)},
    "affine": {"angle": 21, "translate": [2, -3], "scale": 1.2, "shear": [5, 8], "fill": 2, "center": [5, 9]},
    "rotate": {"angle": 33, "fill": 2}, "perspective": {"startpoints": QUAD[0], "endpoints": QUAD[1]},
}  # fmt: skip


@case(over=MOVES)
def kernels_by_position(name):
    import inspect

    import torch
    from torchvision.transforms.v2 import functional
    from torchvision.tv_tensors import BoundingBoxFormat

    given, results = MOVES[name] | {"format": BoundingBoxFormat.XYXY, "canvas_size": CANVAS}, {}
    for suffix, kind in {
        "video": "video",
        "mask": "mask",
        "bounding_boxes": "boxes",
        "keypoints": "points",
    }.items():
        kernel = getattr(functional, f"{name}_{suffix}")
        _, *rest = inspect.signature(kernel).parameters.values()
        result = kernel(
            sample(kind).as_subclass(torch.Tensor), *(given.get(each.name, each.default) for each in rest)
        )
        results[suffix] = [each.name for each in rest], result
    return results


@case(over=[name for name in MOVES if name != "affine"], tolerance=1e-3)
def moves_of_rotated_boxes(name):
    """Unclamped. Under a shear, torchvision's box may not hold the sheared one."""
    import torch
    from torchvision import ops, tv_tensors
    from torchvision.transforms.v2 import functional

    framed = torch.cat(
        [noise(40, 2) * 7 + 17, noise(40, 2, seed=1).abs() * 8 + 2, noise(40, 1, seed=2) * 60], 1
    )
    corners = ops.box_convert(framed, "cxcywhr", "xyxyxyxy")
    given = tv_tensors.BoundingBoxes(corners, format="XYXYXYXY", canvas_size=CANVAS, clamping_mode=None)
    return described(getattr(functional, name)(given, **MOVES[name]))


def with_python_roi_align():
    """torchvision has the formula in Python too, for where its compiled ops are not deterministic."""
    import contextlib
    import sys
    from unittest import mock

    from torchvision import ops

    if not on_pytorch():
        return contextlib.nullcontext()
    module, pair = sys.modules[ops.roi_align.__module__], lambda size: np.broadcast_to(size, 2).tolist()

    def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
        return module._roi_align.__wrapped__(
            input, boxes, spatial_scale, *pair(output_size), sampling_ratio, aligned
        )

    patches = contextlib.ExitStack()
    for owner in (ops, ops.poolers):
        patches.enter_context(mock.patch.object(owner, "roi_align", roi_align))
    return patches


@case
def aligned_regions():
    import torch
    from torchvision import ops

    x, results = noise(2, 20, 22, 25).requires_grad_(), []
    rows = torch.cat([(noise(30, 1) > 0).float(), boxes(30, 3).clamp(1, 41)], 1)
    with with_python_roi_align():
        for settings in [(7, 0.5), ((3, 5), 0.5, 2), (4, 0.25, 3, True), (2, 0.5, -1, True)]:
            result = ops.roi_align(x, rows, *settings)
            results += [result, torch.autograd.grad(result.square().sum(), x)]
    return results


@case
def feature_pyramid():
    from torch import nn
    from torchvision import ops
    from torchvision.ops.feature_pyramid_network import LastLevelMaxPool, LastLevelP6P7

    maps, results = {name: noise(2, 3 + at, 33 >> at, 40 >> at) for at, name in enumerate("abc")}, []
    for settings in [(LastLevelMaxPool(),), (LastLevelP6P7(6, 6), nn.BatchNorm2d), (LastLevelP6P7(5, 6),)]:
        network = same_weights(ops.FeaturePyramidNetwork([3, 4, 5], 6, *settings))
        results += [list(network.state_dict()), list(pyramid := network(maps)), pyramid]
    pool = ops.MultiScaleRoIAlign(["a", "b", "c"], 3, 2, canonical_scale=30, canonical_level=3)
    with with_python_roi_align():
        return results, pool(pyramid, [boxes(9, 0) * 2, boxes(5, 2) * 2], [(130, 150), (120, 160)])


@case(over=["bytes", "floats"], tolerance=1e-6)
def drawings(kind):
    import torch
    from torchvision import ops, utils

    image, corners, names = sample(kind)[0], torch.tensor(CORNERS), ["cat", "dög", "", "x"]
    turned = ops.box_convert(torch.tensor([[8.0, 15, 25, 9, 20]]), "xywhr", "xyxyxyxy")
    masks, points = noise(3, *CANVAS) > 0.8, noise(2, 4, 2) * 6 + 15
    return [
        utils.draw_bounding_boxes(image, corners),
        utils.draw_bounding_boxes(image[:1], corners, names, "red", fill=True, width=2),
        utils.draw_bounding_boxes(
            image, corners, names, fill_labels=True, label_background_colors=(9, 99, 9)
        ),
        utils.draw_bounding_boxes(image, turned, ["a"], ["#10ff80"], fill=True, label_colors="blue"),
        utils.draw_segmentation_masks(image, masks, 0.5),
        utils.draw_segmentation_masks(image, masks[0], 0.75, "orange"),
        utils.draw_keypoints(image, points, [(0, 1), (2, 3)], "blue", visibility=noise(2, 4) > -0.5),
        utils.draw_keypoints(image, points, radius=3),
    ]


@case(tolerance=0.0045)
def flow():
    from torchvision import utils

    return [utils.flow_to_image(each).float() for each in (noise(2, 2, 20, 30), noise(2, 3, 4) * 0)]


@case
def every_classifier():
    """Its keys and shapes, and what its weights say of themselves."""
    import torch
    from torchvision import models

    results = {}
    for name in models.list_models(module=models):
        with torch.device("cpu" if name.startswith("regnet") and on_pytorch() else "meta"):
            state = models.get_model(name).state_dict()
        weights = {each.name: each for each in models.get_model_weights(name)}
        results[name] = (
            [f"{key} {list(value.shape)}" for key, value in state.items()],
            {
                "default": models.get_model_weights(name).DEFAULT.name,
                **{
                    label: [each.url, each.transforms().crop_size, each.transforms().resize_size]
                    for label, each in weights.items()
                },
            },
        )
    return results


CLASSIFIERS = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3
maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5
squeezenet1_1 swin_t swin_v2_t vgg11_bn vit_b_32""".split()  # noqa: SIM905


@case(over=CLASSIFIERS, tolerance=1e-3)
def classifier(name):
    import torch
    from torchvision import models
    from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

    model, side = same_weights(models.get_model(name)).eval(), 224 if "vit" in name else 96
    x, layers = noise(2, 3, side, side).requires_grad_(), dict(model.named_modules())
    scores = model(x)
    # MaxVit's swaps of axes are no modules here.
    names = [each for each in get_graph_node_names(model)[1] if each in layers and not each.endswith("_swap")]
    with torch.no_grad():
        features = create_feature_extractor(model, names[3::11])(x)
    return scores, torch.autograd.grad(scores.square().sum(), x)[0].norm(), names, features


@case
def variants_of_classifiers():
    from torchvision.models import vgg
    from torchvision.models import vision_transformer as vit

    stem = [vit.ConvStemConfig(4, 3, 2), vit.ConvStemConfig(6, 3, 2)]
    model = same_weights(vit.VisionTransformer(16, 4, 1, 2, 8, 8, num_classes=3, conv_stem_configs=stem))
    larger = vit.interpolate_embeddings(24, 4, model.state_dict(), reset_heads=True)
    return model(noise(2, 3, 16, 16)), larger, vgg.cfgs, str(vgg.make_layers([4, "M", 5], True))


@case(tolerance=0.01)  # one level, where a tie rounds the other way
def image_processors():
    """Each of transformers' that works on torchvision with its default settings."""
    import importlib
    import re
    from pathlib import Path

    import torch
    import transformers
    from PIL import Image
    from torch.utils._pytree import tree_leaves
    from transformers.image_processing_backends import TorchvisionBackend

    pictures, results = [Image.fromarray(each) for each in pixels(2, 90, 130, 3)], {}
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/image_processing_*.py")):
        source = path.read_text()
        if "(TorchvisionBackend)" not in source or re.search("tesseract|hf_hub_download|hf_api", source):
            continue
        module = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
        for cls in (getattr(module, name) for name in module.__all__):
            if isinstance(cls, type) and issubclass(cls, TorchvisionBackend):
                try:
                    made = tree_leaves(dict(cls()(pictures)))
                except (TypeError, ValueError) as error:  # it needs other settings, or other pictures
                    made = [str(error)[:20]]
                results[cls.__name__] = [
                    [list(each.shape), each.flatten()[::101]] if isinstance(each, torch.Tensor) else each
                    for each in made
                ]
    return results
