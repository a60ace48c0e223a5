"""The statistics of `torch.masked` that models use: over the elements at which a mask is true."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor


def _sum_and_count(input: Tensor, dim: Any, keepdim: bool, mask: Tensor) -> tuple[Tensor, Tensor]:
    mask = mask.bool().expand_as(input)
    return input.where(mask, 0).sum(dim, keepdim), mask.sum(dim, keepdim)


def mean(
    input: Tensor, dim: Any = None, *, keepdim: bool = False, dtype: Any = None, mask: Tensor | None = None
) -> Tensor:
    if mask is None:
        return input.mean(dim, keepdim, dtype=dtype)
    total, count = _sum_and_count(input.to(dtype).double(), dim, keepdim, mask)
    return (total / count).to(dtype or input.dtype)


def var(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Tensor | None = None,
) -> Tensor:
    if unbiased is not None and correction is not None:
        raise ValueError("masked.var: give unbiased or correction, but not both")
    lost = int(unbiased is not False) if correction is None else correction
    values, mask = input.to(dtype).double(), input.new_ones(()) if mask is None else mask
    deviations = (values - mean(values, dim, keepdim=True, mask=mask)).where(mask.bool(), 0)
    total, count = _sum_and_count(deviations.square(), dim, keepdim, mask)
    return (total / (count - lost).clamp(min=0)).to(dtype or input.dtype)
