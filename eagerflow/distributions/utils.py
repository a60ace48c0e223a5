"""Helpers for writing distributions."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the dtype of the first floating-point tensor."""
    for each in values:
        if not isinstance(each, (Tensor, numbers.Real)):
            raise ValueError(f"expected tensors or numbers as parameters, got {type(each).__name__}")
    floating = (each.dtype for each in values if isinstance(each, Tensor) and each.is_floating_point())
    dtype = next(floating, ef.get_default_dtype())
    device = next((each.device for each in values if isinstance(each, Tensor)), None)
    tensors = [
        each if isinstance(each, Tensor) else ef.tensor(each, dtype=dtype, device=device) for each in values
    ]
    if all(each.shape == tensors[0].shape for each in tensors):
        return tuple(tensors)
    return tuple(ef.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept just away from 0 and 1."""
    eps = ef.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log odds or, along the last dimension, from unnormalized log probabilities."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


@rounds_once
def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log odds, or finite log probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property:
    """A property that is computed once, and recorded for backward even if first read under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with ef.enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def _standard_normal(shape: Sequence[int], dtype: ef.dtype, device: Any) -> Tensor:
    return ef.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _widened(value: Tensor) -> Tensor:
    """In at least float32. Samples are computed so and rounded once, since half precision has no tails."""
    return value.to(ef.promote_types(_float_if_integer(value).dtype, ef.float32))


def _off_zero(value: Tensor, dtype: ef.dtype) -> Tensor:
    """A positive sample in this dtype. In float16 the subnormals, from 6e-5 down, are too likely to omit."""
    return value.clamp(min=2.0**-24 if dtype is ef.float16 else ef.finfo(dtype).tiny).to(dtype)


def _float_if_integer(value: Tensor) -> Tensor:
    return value if value.is_floating_point() else value.to(ef.get_default_dtype())
