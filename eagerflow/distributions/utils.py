"""Helpers for writing distributions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.tensor import Tensor

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]

_EULER = 0.5772156649015329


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


def _over_excess(numerator: Any, excess: Tensor, otherwise: float = math.inf) -> Tensor:
    """A moment that exists only where `excess` is positive. The others spoil no gradient."""
    return (numerator / excess.masked_fill(excess <= 0, 1)).masked_fill(excess <= 0, otherwise)


def _log_one_minus_exp(x: Tensor) -> Tensor:
    """`log(1 - exp(x))`, exact at both ends."""
    near = x > -math.log(2)
    return (-x.where(near, -1).expm1()).log().where(near, (-x.where(~near, -1).exp()).log1p())


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    """In float64, since the three terms nearly cancel where one argument is large."""
    x, y = a.double(), b.double()
    return (x.lgamma() + y.lgamma() - (x + y).lgamma()).to(ef.promote_types(a.dtype, b.dtype))


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements of square matrices on and below the diagonal `diag`, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"tril_matrix_to_vec: expected diag in [{-size}, {size - 1}], got {diag}")
    rows, columns = ef.tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def _triangle_side(count: int, diag: int) -> int:
    """The size of the square matrices that have `count` elements on and below the diagonal `diag`."""
    above = max(diag, 0)
    side = (math.isqrt(8 * (count + above * (above + 1)) + 1) - 1) // 2
    if side * (side + 1) // 2 != count + above * (above + 1) or side - diag <= above:
        raise ValueError(f"no square matrix has {count} elements on and below its diagonal {diag}")
    return side - diag


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros elsewhere."""
    size = _triangle_side(vec.shape[-1], diag)
    rows, columns = ef.tril_indices(size, size, diag, device=vec.device)
    matrix = vec.new_zeros(*vec.shape[:-1], size * size).index_copy(-1, rows * size + columns, vec)
    return matrix.unflatten(-1, (size, size))
