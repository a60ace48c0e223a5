"""`resize_mask` and its like: a functional for a plain tensor, which is taken to be of one kind."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from eagerflow.vision.transforms.v2.functional import _motions
from eagerflow.vision.transforms.v2.functional._dispatch import KERNELS, Kernel, plain
from eagerflow.vision.transforms.v2.functional._meta import get_size
from eagerflow.vision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, Video

_KINDS = {
    "image": Image,
    "video": Video,
    "mask": Mask,
    "bounding_boxes": BoundingBoxes,
    "keypoints": KeyPoints,
}
_NEW_CANVAS = _motions.resize, _motions.rotate, _motions.pad, _motions.center_crop
_CROPS, _FLIPS = (_motions.crop, _motions.resized_crop), (_motions.horizontal_flip, _motions.vertical_flip)


def _parameters(functional: Kernel, kind: type) -> dict[str, Any]:
    """After the tensor, in torchvision's order, with their defaults."""
    required = inspect.Parameter.empty
    own = {name: each.default for name, each in list(inspect.signature(functional).parameters.items())[1:]}
    if kind in (Image, Video):
        return own
    own.pop("antialias", None)
    if kind is Mask and functional is _motions.resize:
        return own | {"interpolation": _motions.NEAREST}
    own.pop("interpolation", None)
    if kind is Mask:
        return own
    own.pop("fill", None)
    canvas = {} if functional in _CROPS else {"canvas_size": required}
    if kind is KeyPoints:
        return ({"size": required} if functional is _motions.resize else {}) | canvas | own
    clamping = {} if functional in _FLIPS else {"clamping_mode": "soft"}
    if functional is _motions.resize:
        return canvas | own | {"format": "XYXY"} | clamping
    return {"format": required} | canvas | own | clamping


def _for_one_kind(functional: Kernel, suffix: str, kind: Any) -> Kernel:
    described = {suffix: inspect.Parameter.empty} | (
        {} if functional is get_size else _parameters(functional, kind)
    )
    signature = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
            for name, default in described.items()
        ]
    )
    tells_canvas = functional in _NEW_CANVAS + _CROPS or (functional, kind) == (_motions.affine, KeyPoints)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given, tensor = bound.arguments, bound.arguments.pop(suffix)
        if functional is get_size:
            return get_size(tensor)
        if kind not in (BoundingBoxes, KeyPoints):
            result = functional(tensor.as_subclass(kind), **given)
            return tuple(map(plain, result)) if isinstance(result, tuple) else plain(result)
        metadata = {name: given.pop(name) for name in kind._ef_metadata if name in given}
        rows = kind(tensor.reshape(-1, tensor.size(-1)), **{"canvas_size": None} | metadata)
        moved = functional(rows, **given)
        result = plain(moved).reshape(tensor.shape)
        return (result, moved.canvas_size) if tells_canvas else result

    call.__name__ = call.__qualname__ = f"{functional.__name__}_{suffix}"
    call.__module__, call.__doc__ = __package__, functional.__doc__
    vars(call)["__signature__"] = signature
    return call


def for_each_kind() -> Iterator[Kernel]:
    for functional, kernels in KERNELS.items():
        yield from (_for_one_kind(functional, *each) for each in _KINDS.items() if each[1] in kernels)
