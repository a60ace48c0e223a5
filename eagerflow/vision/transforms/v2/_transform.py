"""One draw for a whole sample, and a change to each of its parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._pytree import tree_flatten, tree_unflatten
from eagerflow.vision._images import is_pil
from eagerflow.vision.transforms import _fixed
from eagerflow.vision.transforms._fixed import Params
from eagerflow.vision.transforms.v2 import functional as F
from eagerflow.vision.transforms.v2._utils import PICTURES, check_type, has_any, query_size
from eagerflow.vision.transforms.v2.functional._dispatch import KERNELS, keeping_kind, kernel_for
from eagerflow.vision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor


class Transform(_fixed.Transform):
    """The base of `v2` transforms. A subclass defines `transform`, and `make_params` if it draws anything.

    The inputs may be nested in lists, tuples and dicts. A plain tensor is left alone, as a label, unless it
    is the first and there is no other image.
    """

    _transformed_types: tuple[Any, ...] = (Tensor, is_pil)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """Raise if the sample does not suit this transform."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """What all parts of one sample share, such as an angle."""
        if len(flat_inputs) < 2:
            return self._ef_drawn(flat_inputs[0] if flat_inputs else None)
        if self._ef_sized:
            query_size(flat_inputs)
        pictures = (each for each in flat_inputs if check_type(each, (*PICTURES, F.is_pure_tensor)))
        return self._ef_drawn(next(pictures, flat_inputs[0]))

    def transform(self, inpt: Any, params: Params) -> Any:
        """One part of the sample, changed."""
        return self._ef_changed(inpt, params)

    def _call_kernel(self, function: Callable[..., Any], img: Any, *args: Any, **kwargs: Any) -> Any:
        """Call the `v2` form of a function. A kind of input that it does not know passes."""
        if (functional := getattr(F, function.__name__, None)) in KERNELS:
            kernel = kernel_for(functional, img)
        elif isinstance(img, TVTensor):
            kernel = keeping_kind(function) if check_type(img, PICTURES) else None
        else:
            kernel = function
        return img if kernel is None else kernel(img, *args, **kwargs)

    def _ef_fill_for(self, img: Any) -> Any:
        if not isinstance(self.fill, dict):
            return self.fill
        kinds = [kind for kind in self.fill if isinstance(kind, type) and isinstance(img, kind)]
        return self.fill[min(kinds, key=type(img).__mro__.index)] if kinds else self.fill.get("others")

    def _needs_transform_list(self, flat_inputs: list[Any]) -> list[bool]:
        if len(flat_inputs) == 1:
            return [check_type(flat_inputs[0], self._transformed_types)]
        needs, has_image = [], has_any(flat_inputs, *PICTURES)
        for each in flat_inputs:
            needs.append(check_type(each, self._transformed_types))
            if needs[-1] and F.is_pure_tensor(each):
                needs[-1], has_image = not has_image, True
        return needs

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        parts, layout = (
            ([sample], None) if isinstance(sample, Tensor) or is_pil(sample) else tree_flatten(sample)
        )
        self.check_inputs(parts)
        if not self._ef_happens():
            return sample
        needs = self._needs_transform_list(parts)
        params = self.make_params([part for part, need in zip(parts, needs) if need])
        changed = [self.transform(part, params) if need else part for part, need in zip(parts, needs)]
        return changed[0] if layout is None else tree_unflatten(changed, layout)


class OfPicturesAlone(Transform):
    """For changes that annotations cannot follow."""

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if has_any(flat_inputs, BoundingBoxes, KeyPoints, Mask):
            raise TypeError(f"{type(self).__name__}: does not support bounding boxes, key points or masks")
