"""Limiting gradients before an optimizer step."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow.autograd import no_grad


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [grad for parameter in listed if (grad := parameter.grad) is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their norm, as one vector, is at most `max_norm`. Returns the norm before.

    `foreach` is a hint about speed, and there is one implementation.
    """
    grads, max_norm, norm_type = _gradients(parameters), float(max_norm), float(norm_type)
    if not grads:
        return tensor(0.0)
    with no_grad():
        dtype = functools.reduce(ef.promote_types, [grad.dtype for grad in grads])
        total: Tensor = ef.stack([widened(grad).norm(norm_type) for grad in grads]).norm(norm_type)
        if total.is_meta and not error_if_nonfinite:
            return total.to(dtype)
        value = total.item()
        if error_if_nonfinite and not math.isfinite(value):
            raise RuntimeError(
                f"clip_grad_norm_: the total norm of order {norm_type} is non-finite ({value}), so the "
                "gradients cannot be clipped; pass error_if_nonfinite=False to scale them anyway"
            )
        scale = max_norm / (value + 1e-6)
        if not scale >= 1:
            for grad in grads:
                grad.mul_(scale)
        return total.to(dtype)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limit each element of the gradients to `[-clip_value, clip_value]`.

    `foreach` is a hint about speed, and there is one implementation.
    """
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-float(clip_value), float(clip_value))
