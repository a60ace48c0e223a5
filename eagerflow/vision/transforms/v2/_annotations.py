"""Transforms of boxes and key points."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._pytree import tree_flatten, tree_unflatten
from eagerflow.vision.transforms._fixed import Params
from eagerflow.vision.transforms.v2 import functional as F
from eagerflow.vision.transforms.v2._transform import Transform
from eagerflow.vision.transforms.v2._utils import get_bounding_boxes, get_keypoints, labels_of
from eagerflow.vision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor, wrap
from eagerflow.vision.tv_tensors._kinds import as_clamping_mode, as_format


class ConvertBoundingBoxFormat(Transform):
    """Boxes in another `format`."""

    _transformed_types = (BoundingBoxes,)

    def __init__(self, format: Any) -> None:
        super().__init__()
        self.format = as_format(format)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.convert_bounding_box_format(inpt, new_format=self.format)


class ClampBoundingBoxes(Transform):
    """Cut boxes to their canvas, unless the `clamping_mode`, by default their own, is None."""

    _transformed_types = (BoundingBoxes,)

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        self.clamping_mode = clamping_mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.clamp_bounding_boxes(inpt, clamping_mode=self.clamping_mode)


class SetClampingMode(Transform):
    """Set whether later transforms cut boxes to their canvas."""

    _transformed_types = (BoundingBoxes,)

    def __init__(self, clamping_mode: str | None) -> None:
        super().__init__()
        self.clamping_mode = as_clamping_mode(clamping_mode)

    def transform(self, inpt: Any, params: Params) -> Any:
        return wrap(inpt.clone(), like=inpt, clamping_mode=self.clamping_mode)


class ClampKeyPoints(Transform):
    """Move key points to the nearest pixel of their canvas."""

    _transformed_types = (KeyPoints,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.clamp_keypoints(inpt)


class _Sanitize(Transform):
    def __init__(self, labels_getter: Any) -> None:
        super().__init__()
        self.labels_getter = labels_getter

    def _ef_valid(self, parts: list[Any]) -> Tensor:
        raise NotImplementedError

    def _ef_has_a_row_each(self, part: Any, count: int) -> bool:
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        parts, layout = tree_flatten(sample)
        valid, found = self._ef_valid(parts), labels_of(sample, self.labels_getter)
        labels = () if found is None else found if isinstance(found, (tuple, list)) else (found,)
        for each in labels:
            if not isinstance(each, Tensor) or each.shape[:1] != valid.shape:
                got = f"shape {tuple(each.shape)}" if isinstance(each, Tensor) else type(each).__name__
                raise ValueError(f"{type(self).__name__}: expected tensors of {len(valid)} labels, got {got}")

        def sifted(part: Any) -> Any:
            if not (any(part is each for each in labels) or self._ef_has_a_row_each(part, len(valid))):
                return part
            return wrap(part[valid], like=part) if isinstance(part, TVTensor) else part[valid]

        return tree_unflatten([sifted(part) for part in parts], layout)


class SanitizeBoundingBoxes(_Sanitize):
    """Drop boxes that are too small or off the canvas, with their labels and their masks.

    `labels_getter` finds the labels in the sample, as one tensor or several; by default its "labels".
    """

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: Any = "default") -> None:
        super().__init__(labels_getter)
        self.min_size, self.min_area = min_size, min_area

    def _ef_valid(self, parts: list[Any]) -> Tensor:
        return F.sanitize_bounding_boxes(get_bounding_boxes(parts), None, None, self.min_size, self.min_area)[
            1
        ]

    def _ef_has_a_row_each(self, part: Any, count: int) -> bool:
        return isinstance(part, BoundingBoxes) or (
            isinstance(part, Mask) and part.ndim > 2 and len(part) == count
        )


class SanitizeKeyPoints(_Sanitize):
    """Drop groups of key points that leave the canvas, with the labels that `labels_getter` finds."""

    def __init__(self, labels_getter: Any = None) -> None:
        super().__init__(labels_getter)

    def _ef_valid(self, parts: list[Any]) -> Tensor:
        return F.sanitize_keypoints(get_keypoints(parts))[1]

    def _ef_has_a_row_each(self, part: Any, count: int) -> bool:
        return isinstance(part, KeyPoints)
