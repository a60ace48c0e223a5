"""Reductions and normalisations over the elements at which a boolean `mask` is true.

The mask broadcasts to the input, and None means all. What it leaves out may be NaN, and gets no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor

__all__ = [
    "amax", "amin", "argmax", "argmin", "cumprod", "cumsum", "log_softmax", "logaddexp", "logsumexp", "mean",
    "median", "norm", "normalize", "prod", "softmax", "softmin", "std", "sum", "var",
]  # fmt: skip

_Mask = Tensor | None


def _kept(input: Tensor, mask: _Mask) -> Tensor:
    require_tensor("masked", input)
    if mask is None:
        return ef.ones((), dtype=ef.bool, device=input.device).expand_as(input)
    require_tensor("masked", mask, "mask")
    return mask.bool().expand_as(input)


def _filled(input: Tensor, mask: _Mask, neutral: float, dtype: Any = None) -> Tensor:
    """The input in `dtype`, with what is left out replaced by a value that changes nothing."""
    dropped, input = ~_kept(input, mask), input.to(dtype)
    if math.isinf(neutral) and input.dtype is ef.bool:
        neutral = neutral > 0
    elif math.isinf(neutral) and not input.dtype._inexact:
        neutral = ef.iinfo(input.dtype).max if neutral > 0 else ef.iinfo(input.dtype).min
    return input.masked_fill(dropped, neutral)


def _dims(input: Tensor, dim: Any) -> Any:
    return tuple(range(input.ndim)) if dim is None else dim


def _named(function: Any, name: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of the elements that `mask` keeps."
    return function


def _reduction(name: str, neutral: float) -> Callable[..., Tensor]:
    def reduce(
        input: Tensor, dim: Any = None, *, keepdim: bool = False, dtype: Any = None, mask: _Mask = None
    ) -> Tensor:
        dim = dim if name.startswith("arg") else _dims(input, dim)
        return getattr(ef, name)(_filled(input, mask, neutral), dim, keepdim).to(dtype)

    return _named(reduce, name)


def _along(name: str, neutral: float) -> Callable[..., Tensor]:
    def along(input: Tensor, dim: int, *, dtype: Any = None, mask: _Mask = None) -> Tensor:
        return getattr(ef, name)(_filled(input, mask, neutral), dim, dtype=dtype)

    return _named(along, name)


amax, argmax, logsumexp = (_reduction(name, -math.inf) for name in ("amax", "argmax", "logsumexp"))
amin, argmin = (_reduction(name, math.inf) for name in ("amin", "argmin"))
softmax, log_softmax = (_along(name, -math.inf) for name in ("softmax", "log_softmax"))
cumsum, cumprod = _along("cumsum", 0), _along("cumprod", 1)


def softmin(input: Tensor, dim: int, *, dtype: Any = None, mask: _Mask = None) -> Tensor:
    """`softmax` of the negated input."""
    return softmax(-input, dim, dtype=dtype, mask=mask)


def sum(
    input: Tensor, dim: Any = None, *, keepdim: bool = False, dtype: Any = None, mask: _Mask = None
) -> Tensor:
    """The sum of the elements that `mask` keeps."""
    return _filled(input, mask, 0).sum(dim, keepdim, dtype=dtype)


def prod(
    input: Tensor, dim: Any = None, *, keepdim: bool = False, dtype: Any = None, mask: _Mask = None
) -> Tensor:
    """The product of the elements that `mask` keeps."""
    result = _filled(input, mask, 1)
    dims = [dim] if isinstance(dim, int) else _dims(input, dim)
    for each in dims:
        result = result.prod(each, True, dtype=dtype)
    return result if keepdim else result.squeeze(tuple(dims))


def _working(name: str, input: Tensor, dtype: Any) -> tuple[Any, Any]:
    """The result's dtype, and one in which a sum of half-precision numbers does not overflow."""
    if not (dtype := dtype or input.dtype)._inexact:
        raise ValueError(f"masked.{name}: expected floating-point values, got {dtype}; give a dtype")
    return dtype, ef.promote_types(dtype, ef.float32)


def mean(
    input: Tensor, dim: Any = None, *, keepdim: bool = False, dtype: Any = None, mask: _Mask = None
) -> Tensor:
    """The mean of the elements that `mask` keeps, or NaN where there are none."""
    kept, (dtype, working) = _kept(input, mask), _working("mean", input, dtype)
    return (sum(input, dim, keepdim=keepdim, dtype=working, mask=kept) / kept.sum(dim, keepdim)).to(dtype)


def var(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: Any = None,
    mask: _Mask = None,
) -> Tensor:
    """The variance of the elements that `mask` keeps, over their count less `correction`, or 1."""
    if unbiased is not None and correction is not None:
        raise ValueError("masked.var: give unbiased or correction, but not both")
    kept, (dtype, working) = _kept(input, mask), _working("var", input, dtype)
    deviations = _filled(input - mean(input, dim, keepdim=True, dtype=working, mask=kept), kept, 0)
    count = kept.sum(dim, keepdim) - (int(unbiased in (None, True)) if correction is None else correction)
    return (deviations.abs().square().sum(dim, keepdim) / count.clamp_min(0)).to(dtype.to_real())


def std(
    input: Tensor, dim: Any = None, unbiased: bool | None = None, *, dtype: Any = None, **options: Any
) -> Tensor:
    """The square root of `var`, with its arguments."""
    dtype, working = _working("std", input, dtype)
    return var(input, dim, unbiased, dtype=working, **options).sqrt().to(dtype.to_real())


def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: Any = None, mask: _Mask = None
) -> Tensor:
    """The lower median of the elements that `mask` keeps, NaN aside."""
    dtype, _ = _working("median", input, dtype)
    return _filled(input, mask, math.nan, dtype).nanmedian(dim, keepdim).values


def norm(
    input: Tensor,
    ord: float = 2.0,
    dim: Any = None,
    *,
    keepdim: bool = False,
    dtype: Any = None,
    mask: _Mask = None,
) -> Tensor:
    """The vector norm of the elements that `mask` keeps."""
    return ef.linalg.vector_norm(_filled(input, mask, math.inf if ord < 0 else 0, dtype), ord, dim, keepdim)


def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: Any = None, mask: _Mask = None
) -> Tensor:
    """The elements that `mask` keeps over their `norm`, which is at least `eps`; the others are 0."""
    length = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return _filled(input, mask, 0, dtype) / length.clamp_min(eps)


def logaddexp(
    input: Tensor, other: Tensor, *, dtype: Any = None, input_mask: _Mask = None, other_mask: _Mask = None
) -> Tensor:
    """`log(exp(input) + exp(other))`, less the terms that their masks leave out."""
    return ef.logaddexp(_filled(input, input_mask, -math.inf), _filled(other, other_mask, -math.inf)).to(
        dtype
    )
