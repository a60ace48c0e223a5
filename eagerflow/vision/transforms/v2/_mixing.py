"""Mixing each sample of a batch with the one before it, labels included."""

from __future__ import annotations

import math
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.functional import one_hot
from eagerflow.utils._pytree import tree_flatten, tree_unflatten
from eagerflow.vision._images import is_pil
from eagerflow.vision.transforms._draws import up_to
from eagerflow.vision.transforms._fixed import Params
from eagerflow.vision.transforms.v2._transform import OfPicturesAlone
from eagerflow.vision.transforms.v2._utils import has_any, labels_of, query_size
from eagerflow.vision.tv_tensors import Video


def _blended(batch: Tensor, share: float) -> Tensor:
    return batch * share + batch.roll(1, 0) * (1 - share)


class _Mix(OfPicturesAlone):
    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, labels_getter: Any = "default"
    ) -> None:
        super().__init__()
        self.alpha, self.num_classes, self.labels_getter = float(alpha), num_classes, labels_getter

    def _ef_share(self) -> float:
        return float(ef.distributions.Beta(self.alpha, self.alpha).sample())

    def _ef_probabilities(self, labels: Any) -> Tensor:
        if isinstance(labels, Tensor) and labels.ndim == 1 and self.num_classes is not None:
            return one_hot(labels, self.num_classes)
        if isinstance(labels, Tensor) and labels.ndim == 2 and self.num_classes in (None, labels.size(1)):
            return labels
        got = f"shape {tuple(labels.shape)}" if isinstance(labels, Tensor) else type(labels).__name__
        raise ValueError(
            f"{type(self).__name__}: expected labels (batch, classes), or (batch,) with num_classes, got "
            f"{got} and num_classes={self.num_classes}"
        )

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        parts, layout = tree_flatten(sample)
        self.check_inputs(parts)
        labels = labels_of(sample, self.labels_getter)
        probabilities = self._ef_probabilities(labels)
        needs = self._needs_transform_list([None if part is labels else part for part in parts])
        batches = [part for part, need in zip(parts, needs) if need]
        if has_any(
            batches, is_pil, lambda x: x.shape[: -4 if isinstance(x, Video) else -3] != labels.shape[:1]
        ):
            raise ValueError(
                f"{type(self).__name__}: expected tensors with a batch of {len(labels)} images or videos"
            )
        params = self.make_params(batches)
        mixed = [self.transform(part, params) if need else part for part, need in zip(parts, needs)]
        mixed_labels = _blended(probabilities, params["lam"])
        return tree_unflatten([mixed_labels if part is labels else part for part in mixed], layout)


class MixUp(_Mix):
    """Blend by a share drawn from Beta(`alpha`, `alpha`). The labels become probabilities."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"lam": self._ef_share()}

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(_blended, inpt, params["lam"])


def _patched(batch: Tensor, left: int, top: int, right: int, bottom: int) -> Tensor:
    result = batch.clone()
    result[..., top:bottom, left:right] = batch[..., top:bottom, left:right].roll(1, 0)
    return result


class CutMix(_Mix):
    """Paste a window whose share of the area is drawn from Beta(`alpha`, `alpha`). Labels mix by area."""

    def make_params(self, flat_inputs: list[Any]) -> Params:
        (height, width), reach = query_size(flat_inputs), math.sqrt(1 - self._ef_share()) / 2
        (left, right), (top, bottom) = (
            (max(middle - int(reach * side), 0), min(middle + int(reach * side), side))
            for side, middle in ((width, up_to(width - 1)), (height, up_to(height - 1)))
        )
        return {
            "box": (left, top, right, bottom),
            "lam": 1 - (right - left) * (bottom - top) / (width * height),
        }

    def transform(self, inpt: Any, params: Params) -> Any:
        return self._call_kernel(_patched, inpt, *params["box"])
