"""One call on many tensors, such as all the gradients of a model, so that its overhead is paid once."""

from __future__ import annotations

import math
from collections.abc import Iterable

from eagerflow._core.dispatch.api import FUNCTIONS
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace, switched
from eagerflow._core.values.dtype import float32, float64
from eagerflow._core.values.spec import Operand, Spec
from eagerflow._core.values.tensor import Tensor


def by_device(tensors: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    groups: dict[object, list[Tensor]] = {}
    for each in tensors:
        groups.setdefault(each._ef_memory.spec.device, []).append(each)
    return groups.values()


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False, on_complex=OnComplex.AS_WRITTEN)
def norm_of_each(p: float, *tensors: Spec) -> Spec:
    """A vector of their p-norms, in float32 or float64."""
    wide = any(each.dtype.to_real() is float64 for each in tensors)
    return tensors[0].like((len(tensors),), float64 if wide else float32)


@norm_of_each.composition
def _(p: float, *tensors: Tensor) -> Tensor:
    with switched(grad_enabled=False):
        norms: Tensor = FUNCTIONS["stack"]([widened(each).norm(p) for each in tensors])
    return norms


@op(
    InPlace.NON_RESTRICTING,
    Kind.OPAQUE,
    writes=lambda arguments: range(3, len(arguments)),
    on_complex=OnComplex.AS_WRITTEN,
)
def confine_each(scale: Operand, low: Operand, high: Operand, *tensors: Spec) -> None:
    """Multiply each tensor by a number, or on a GPU a 0-d tensor, and clamp it between two, in place."""


@confine_each.composition
def _(scale: float | Tensor, low: float, high: float, *tensors: Tensor) -> None:
    with switched(grad_enabled=False):
        for each in tensors:
            if isinstance(scale, Tensor) or scale != 1:
                each.mul_(scale)
            if (low, high) != (-math.inf, math.inf):
                each.clamp_(low, high)
