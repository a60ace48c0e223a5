"""Running products and extremes, differences and integrals along one dimension."""

from __future__ import annotations

import operator
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.rounding import rounded, rounds_once
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.dtype import finfo
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, require_tensor, signed, wrap_dim, wrap_dims
from eagerflow._ops.pointwise.special import as_floating
from eagerflow._ops.reduce.folds import _accumulated, _cumsum, can_divide_out
from eagerflow._ops.reduce.sort import Ranked, _one_dim, ranked
from eagerflow._ops.shape.joins import cat

_FEW = 8192  # elements, for which fewer ops matter more than fewer passes


def _pairs(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Each element that has a successor along `dim`, and that successor."""
    count = max(input.shape[dim] - 1, 0)
    return input.narrow(dim, 0, count), input.narrow(dim, input.shape[dim] - count, count)


def _ends(input: Tensor, dim: int) -> Tensor:
    return input[(slice(None),) * (dim % input.ndim) + (slice(None, None, input.shape[dim] - 1),)]


def _discounted_sums(terms: Tensor, factors: Tensor) -> Tensor:
    """`sums[i] = terms[i] + factors[i] * sums[i + 1]` along dimension 0, doubling the reach each step."""
    reach = 1
    while reach < len(terms):
        terms = cat([terms[:-reach] + factors * terms[reach:], terms[-reach:]])
        factors = factors[:-reach] * factors[reach:]
        reach *= 2
    return terms


@op(InPlace.NONE, Kind.OPAQUE, on_complex=OnComplex.HOLOMORPHIC, wide_gradients=True)
def _cumprod(input: Spec, dim: int) -> Spec:
    return input.like(dtype=_accumulated(input))


@_cumprod.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor, dim: int) -> Tensor:
    if input.numel() <= 1:
        return grad
    if can_divide_out(input, output):
        return _cumsum(grad * output, dim, True) / input
    grad, input, output = (each.transpose(0, dim) for each in (grad, input, output))
    before = cat([output.new_ones((1, *output.shape[1:])), output[:-1]])
    return (before * _discounted_sums(grad, input[1:])).transpose(0, dim)


@public(inplace=True, out=True)
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Integers and bool give int64."""
    dim = _one_dim("cumprod", input, dim)
    return _cumprod(input, dim) if dtype is None else _cumprod(input.to(dtype), dim).to(dtype)


@op(InPlace.NONE, Kind.OPAQUE, wide_gradients=True)
def _logcumsumexp(input: Spec, dim: int) -> Spec:
    require_floating("logcumsumexp", input.dtype)
    return input.like()


@_logcumsumexp.gradient("input")
def _(grad: Tensor, input: Tensor, output: Tensor, dim: int) -> Tensor:
    if input.numel() <= 1:
        return grad
    grad, input, output = (each.transpose(0, dim) for each in (grad, input, output))
    output = output.clamp(min=finfo(output.dtype).min)  # a leading -inf must not meet itself
    sums = _discounted_sums(grad, (output[:-1] - output[1:]).exp())
    return ((input - output).exp() * sums).transpose(0, dim)


@public(out=True)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow."""
    return _logcumsumexp(input, _one_dim("logcumsumexp", input, dim))


@op(InPlace.NONE, Kind.OPAQUE, outputs=("values", "indices"))
def _running_best(input: Spec, dim: int, largest: bool) -> tuple[Spec, Spec]:
    """The extreme so far, and where it is. NaN wins, and of equal elements the last."""
    return input.like(), input.like(dtype=dtypes.int64)


_running_best.gradients(
    input=lambda grad, indices, dim: grad.new_zeros(grad.shape).scatter_add_(dim, indices, grad)
)


@public(out=True)
def cummax(input: Tensor, dim: int) -> Ranked:
    """`(values, indices)` of the largest element so far along `dim`."""
    return ranked("cummax", _running_best(input, _one_dim("cummax", input, dim), True))


@public(out=True)
def cummin(input: Tensor, dim: int) -> Ranked:
    """`(values, indices)` of the smallest element so far along `dim`."""
    return ranked("cummin", _running_best(input, _one_dim("cummin", input, dim), False))


def _existing_dim(name: str, input: Tensor, dim: int) -> int:
    require_tensor(name, input)
    if not input.ndim:
        raise RuntimeError(f"{name}: expected a tensor with at least one dimension, got a 0-d tensor")
    return wrap_dim(name, dim, input.ndim)


@public(out=True)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The `n`-th differences of neighbours along `dim`."""
    dim = _existing_dim("diff", input, dim)
    if operator.index(n) < 0:
        raise RuntimeError(f"diff: n must not be negative, got {n}")
    if n == 0:
        return input.clone()
    if n == 1 and prepend is None and append is None and input.shape[dim]:
        return _difference(input, dim)
    return _differences([each for each in (prepend, input, append) if each is not None], n, dim)


def _difference(input: Tensor, dim: int) -> Tensor:
    left, right = _pairs(input, dim)
    return right != left if input.dtype is dtypes.bool_ else right - left


@rounds_once
def _differences(parts: list[Tensor], n: int, dim: int) -> Tensor:
    result = cat(parts, dim)
    for _ in range(min(n, result.shape[dim])):
        result = _difference(result, dim)
    return result


def _along(vector: Tensor, dim: int, ndim: int) -> Tensor:
    return vector.reshape(len(vector), *[1] * (ndim - 1 - dim))


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Any, dim: int) -> Tensor:
    """The area over each interval; `dim` counts from the end."""
    if x is not None and dx is not None:
        raise TypeError(f"{name}: pass x or dx, not both")
    if y.dtype is dtypes.bool_ or (x is not None and x.dtype is dtypes.bool_):
        raise RuntimeError(f"{name}: expected numbers, got a bool tensor")
    width = 1 if dx is None else dx
    if x is not None:
        if x.ndim == 1 and len(x) != y.shape[dim]:
            raise RuntimeError(f"{name}: expected one x for each of the {y.shape[dim]} points, got {len(x)}")
        x = _along(x, dim, 0) if x.ndim == 1 else x.reshape((1,) * (y.ndim - x.ndim) + tuple(x.shape))
        width = diff(signed(x), dim=dim)
    left, right = _pairs(signed(y), dim)
    return (left + right) * width / 2


@rounds_once
def _total_area(y: Tensor, x: Tensor | None, dx: Any, dim: int) -> Tensor:
    return _trapezoids("trapezoid", y, x, dx, dim).sum(dim)


@public("trapz", method=False)
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, at points `x` or a distance `dx` apart."""
    dim = _existing_dim("trapezoid", y, dim) - y.ndim
    if x is not None or isinstance(dx, Tensor) or y.shape[dim] < 3 or y.numel() <= _FEW:
        return _total_area(y, x, dx, dim)
    ends = widened(_ends(y, dim))
    inner = y.narrow(dim, 1, y.shape[dim] - 2).sum(dim, dtype=None if ends.dtype is y.dtype else ends.dtype)
    return rounded(_total_area(ends, None, dx, dim) + inner * (1 if dx is None else dx), y.dtype)


@public(method=False)
@rounds_once
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    """The running `trapezoid`, one element shorter than `y`."""
    dim = _existing_dim("cumulative_trapezoid", y, dim) - y.ndim
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(dim)


def _even_derivative(values: Tensor, dim: int, step: Any) -> Tensor:
    """Of points that are `step` apart, with one-sided differences at the ends."""
    inner = values.shape[dim] - 2
    first, last = (_difference(values.narrow(dim, start, 2), dim) / step for start in (0, inner))
    return cat([first, (values.narrow(dim, 2, inner) - values.narrow(dim, 0, inner)) / (2 * step), last], dim)


def _derivative(values: Tensor, dim: int, spacing: Any, edge_order: int) -> Tensor:
    """That of the parabola through each point and its neighbours."""
    if values.shape[dim] <= edge_order:
        raise RuntimeError(f"gradient: expected at least {edge_order + 1} points, got {values.shape[dim]}")
    if edge_order == 1 and isinstance(spacing, (int, float)):
        return _even_derivative(values, dim, spacing)
    values = values.transpose(0, dim)
    if getattr(spacing, "ndim", 0):
        if spacing.shape != values.shape[:1]:
            raise RuntimeError(f"gradient: expected {len(values)} coordinates, got {tuple(spacing.shape)}")
        steps = _along(diff(signed(spacing)), 0, values.ndim)
    else:
        steps = values.new_ones((len(values) - 1, *[1] * (values.ndim - 1))) * spacing
    slopes = diff(values, dim=0) / steps
    bends = diff(slopes, dim=0) / (steps[:-1] + steps[1:])
    first, last = slopes[:1], slopes[-1:]
    if edge_order == 2:
        first, last = first - bends[:1] * steps[:1], last + bends[-1:] * steps[-1:]
    weight = steps[:-1] / (steps[:-1] + steps[1:])
    return cat([first, slopes[:-1] * (1 - weight) + slopes[1:] * weight, last]).transpose(0, dim)


@public(method=False)
@rounds_once
def gradient(input: Tensor, *, spacing: Any = 1, dim: Any = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Central differences along each of `dim`. `spacing` is a step, or a step or coordinates for each."""
    input = as_floating("gradient", input)
    dims = range(input.ndim) if dim is None else wrap_dims("gradient", dim, input.ndim)
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    if not isinstance(spacing, (list, tuple)):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(
            f"gradient: expected a spacing for each of {len(dims)} dimensions, got {len(spacing)}"
        )
    return tuple(_derivative(input, each, step, edge_order) for each, step in zip(dims, spacing))
