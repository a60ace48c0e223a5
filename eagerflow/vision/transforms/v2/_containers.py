"""Transforms made of other callables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow.vision import transforms as v1
from eagerflow.vision.transforms._fixed import Params, chained
from eagerflow.vision.transforms.v2._transform import Transform


class Compose(Transform):
    """Any callables, applied in order."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        super().__init__()
        if callable(transforms) and not hasattr(transforms, "__iter__"):
            raise TypeError(f"Compose: expected a sequence of callables, got {transforms}; put it in a list")
        self.transforms = transforms

    def forward(self, *inputs: Any) -> Any:
        return chained(self.transforms, inputs)

    def extra_repr(self) -> str:
        return "\n".join(map(str, self.transforms))


class RandomApply(v1.RandomApply, Transform):
    __doc__ = v1.RandomApply.__doc__


class RandomChoice(v1.RandomChoice, Transform):
    __doc__ = v1.RandomChoice.__doc__


class RandomOrder(v1.RandomOrder, Transform):
    __doc__ = v1.RandomOrder.__doc__


class Identity(Transform):
    """The sample as it is."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return inpt


class Lambda(Transform):
    """A function of each part of the sample, or of those of these `types`."""

    _transformed_types = (object,)

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd, self.types = lambd, types or (object,)

    def transform(self, inpt: Any, params: Params) -> Any:
        return self.lambd(inpt) if isinstance(inpt, self.types) else inpt
