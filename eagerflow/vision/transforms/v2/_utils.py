"""Questions about the parts of a sample."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.vision._images import is_pil
from eagerflow.vision.transforms.v2 import functional as F
from eagerflow.vision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, Video

PICTURES = (Image, Video, is_pil)


def check_type(obj: Any, types_or_checks: Sequence[Any]) -> bool:
    """Whether it is of one of these classes, or one of these functions says yes."""
    for each in types_or_checks:  # noqa: SIM110  # a generator would double the cost
        if isinstance(obj, each) if isinstance(each, type) else each(obj):
            return True
    return False


def has_any(flat_inputs: list[Any], *types_or_checks: Any) -> bool:
    """Whether some input passes `check_type`."""
    return any(check_type(each, types_or_checks) for each in flat_inputs)


def has_all(flat_inputs: list[Any], *types_or_checks: Any) -> bool:
    """Whether each class or function has an input that passes."""
    return all(has_any(flat_inputs, each) for each in types_or_checks)


def _common(what: str, values: set[tuple[int, ...]]) -> Any:
    if not values:
        raise TypeError(
            f"expected a sample with an image or something else that has a {what}, but found none"
        )
    if len(values) > 1:
        raise ValueError(f"expected one {what} for all parts of the sample, got {sorted(values)}")
    return values.pop()


def query_chw(flat_inputs: list[Any]) -> tuple[int, int, int]:
    """The (channels, height, width) of the sample's images and videos."""
    kinds = (*PICTURES, F.is_pure_tensor)
    return _common(
        "CxHxW size", {tuple(F.get_dimensions(each)) for each in flat_inputs if check_type(each, kinds)}
    )


def query_size(flat_inputs: list[Any]) -> tuple[int, int]:
    """The (height, width) of the sample's images, masks and canvases."""
    kinds = (*PICTURES, F.is_pure_tensor, Mask, BoundingBoxes, KeyPoints)
    return _common("HxW size", {tuple(F.get_size(each)) for each in flat_inputs if check_type(each, kinds)})


def _first(kind: type, flat_inputs: list[Any]) -> Any:
    for each in flat_inputs:
        if isinstance(each, kind):
            return each
    raise ValueError(f"expected a sample with {kind.__name__}, but found none")


def get_bounding_boxes(flat_inputs: list[Any]) -> BoundingBoxes:
    """The sample's boxes."""
    return _first(BoundingBoxes, flat_inputs)


def get_keypoints(flat_inputs: list[Any]) -> KeyPoints:
    """The sample's key points."""
    return _first(KeyPoints, flat_inputs)


def _default_labels(sample: Any) -> Tensor:
    target = sample[1] if isinstance(sample, (tuple, list)) else sample
    if F.is_pure_tensor(target):
        return target
    names = {str(key).lower(): key for key in target} if isinstance(target, Mapping) else {}
    name = "labels" if "labels" in names else next((each for each in names if "label" in each), None)
    if name is None:
        raise ValueError(
            "expected the labels as the second input, or under a key like 'labels' in a dict; "
            "pass a function as labels_getter, or None"
        )
    return target[names[name]]


def labels_of(sample: Any, labels_getter: Callable[[Any], Any] | str | None) -> Any:
    if labels_getter not in ("default", None) and not callable(labels_getter):
        raise ValueError(f"labels_getter should be 'default', a function or None, got {labels_getter!r}")
    if labels_getter is None:
        return None
    return labels_getter(sample) if callable(labels_getter) else _default_labels(sample)
