"""torchvision's transforms and ops. Beside PyTorch's CPU build it has no codecs, `nms` or `roi_align`."""

import numpy as np

from tests.libraries.sweep import case, noise, on_pytorch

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
