"""Cases for torchvision's ops and transforms, where it loads."""

import importlib
import sys
import types
from typing import Any

from cases.table import N, T, c, f, group, i, idiom, sized, usual


def _library() -> Any:
    if T.__name__ == "eagerflow":
        return importlib.import_module("eagerflow.vision")
    # PyPI's wheel fails in this module beside a CPU build of PyTorch, and then lacks only its compiled ops.
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("_meta_registrations")
    try:
        return importlib.import_module("torchvision")
    except ImportError:
        return None


def boxes(count: int, side: int) -> Any:
    corners = c(count, 2).float() * side
    return T.cat([corners, corners + c(count, 2).float() * side / 3], 1)


def regions(channels: int, *settings: Any) -> tuple[Any, ...]:
    side = sized(100, 10)
    return f(2, channels, side, side), [boxes(N // 4, side)] * 2, 7, *settings


def crops(version: str, image: Any) -> tuple[Any, ...]:
    transforms = importlib.import_module(f"{vision.__name__}.transforms{version}")
    return transforms.RandomResizedCrop(image.size(-1)), [image] * sized(200, 2)


if vision := _library():
    group("vision")
    if T.__name__ == "eagerflow" or vision.extension._has_ops():
        idiom("nms", vision.ops.nms, lambda: (boxes(5 * N, N), c(5 * N), 0.5))
        idiom("batched_nms", vision.ops.batched_nms, lambda: (boxes(5 * N, N), c(5 * N), i(80, 5 * N), 0.5))
        idiom("roi_align", vision.ops.roi_align, lambda: regions(256, 1.0, 2), usual(lambda: regions(1)))
        idiom("roi_pool", vision.ops.roi_pool, lambda: regions(256))
        idiom("ps_roi_align", vision.ops.ps_roi_align, lambda: regions(490))
        idiom("ps_roi_pool", vision.ops.ps_roi_pool, lambda: regions(490))
    group("chores")
    idiom(
        "RandomResizedCrop",
        lambda transform, images: [transform(each) for each in images],
        lambda: crops("", c(3, 32, 32)),
        usual(lambda: crops(".v2", c(3, 32, 32, dtype=T.uint8))),
        usual(lambda: crops(".v2", c(3, 96, 96))),
    )
