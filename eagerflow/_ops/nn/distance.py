"""Distances and products between pairs of vectors."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.precision import autocasting, converted, widened
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import refuse_float8, require_floating, require_tensor, signed, wrap_dim
from eagerflow._ops.linalg.distances import distances
from eagerflow._ops.linalg.matmul import linear
from eagerflow._ops.linalg.products import sum_of_products
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.nn.fused import fused
from eagerflow._ops.nn.loss_formulas import floating_dtype
from eagerflow._ops.nn.normalization import statistics_dtype
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.statistics import norm, shrunk_length
from eagerflow._ops.shape.blocks import in_blocks, over_pairs


def are_alike(first: Tensor, *others: Tensor) -> bool:
    """Whether these are floating-point vectors of one shape and dtype, which the fused ops take."""
    same = all(each.shape == first.shape and each.dtype is first.dtype for each in others)
    return same and first.ndim > 0 and first.dtype.is_floating_point


@rounds_once
def _over_norm(input: Tensor, dim: Any, eps: float, p: float = 2.0, *, out: Tensor | None = None) -> Tensor:
    if p != 2 or input.dtype.is_complex:
        return input.div(norm(input, p, dim, True).clamp_min(eps), out=out)
    length, factor = shrunk_length(input, dim)
    return input.mul(factor).div(length.clamp_min(eps * factor), out=out)


_normalize = fused("normalize", lambda input, *_: input.compact(), _over_norm)


def normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """`input` over its p-norm along `dim`, or over `eps` where that is larger.

    With the default `p` and `dim`, each row of a matrix gets the length 1, so that products of rows are
    cosines. The result has the input's shape.

    >>> F.normalize(torch.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]])
    """
    require_tensor("normalize", input)
    if p != 2 or type(dim) is not int or out is not None or not are_alike(input):
        return _over_norm(input, dim, eps, p, out=out)
    return _normalize((wrap_dim("normalize", dim, input.ndim), float(eps)), input)


def _direction(input: Tensor, dim: int, floor: str, eps: float) -> Tensor:
    if floor == "padded":
        length, factor = shrunk_length(input, dim, eps * eps)
        return input.mul(factor).div(length)
    length, factor = shrunk_length(input, dim)
    eps *= factor
    fixed = length.detach()  # as in PyTorch, the floor changes the value and not the gradient
    return input.mul(factor).div(length + select_where(fixed < eps, eps - fixed, 0.0))


def _cosine_result(x1: Spec, x2: Spec, dim: int, dtype: DType, *_: Any) -> Spec:
    return x1.like(x1.shape[:dim] + x1.shape[dim + 1 :], dtype)


def _cosine_composed(x1: Tensor, x2: Tensor, dim: int, dtype: DType, floor: str, eps: float) -> Tensor:
    """A length is "lifted" to `eps`, or "padded" by one more element of that size."""
    first, second = (_direction(each, dim, floor, eps) for each in converted((x1, x2), widened))
    return sum_of_products(first, second, dim).to(dtype)


_cosine = fused("cosine", _cosine_result, _cosine_composed)


def padded_cosine(x1: Tensor, x2: Tensor, eps: float) -> Tensor:
    """Along the last dimension, in at least float32."""
    dtype = statistics_dtype(floating_dtype(x1, x2))
    if are_alike(x1, x2):
        return _cosine((x1.ndim - 1, dtype, "padded", eps), x1, x2)
    return _cosine_composed(x1.to(dtype), x2.to(dtype), -1, dtype, "padded", eps)


@public(method=False)
@autocasting()
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. Each length counts as at least `eps`."""
    require_tensor("cosine_similarity", x1, "x1")
    require_tensor("cosine_similarity", x2, "x2")
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must not be negative, got {eps}")
    if are_alike(x1, x2):
        return _cosine((wrap_dim("cosine_similarity", dim, x1.ndim), x1.dtype, "lifted", float(eps)), x1, x2)
    return _broadcast_cosine(x1, x2, dim, eps)


@rounds_once
def _broadcast_cosine(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    dtype = x1.dtype if x1.dtype is x2.dtype else (x1.new_empty(0) + x2.new_empty(0)).dtype
    require_floating("cosine_similarity", dtype)
    shape = broadcast_shape("cosine_similarity", x1.shape, x2.shape)
    first, second = (_spanning(each.to(dtype), shape, dim) for each in (x1, x2))
    return _cosine_composed(first, second, dim, dtype, "lifted", eps)


def _spanning(input: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    """Broadcast along `dim` alone, so that all pairs of two sets cost one length a vector."""
    sizes = [1] * (len(shape) - input.ndim) + list(input.shape)
    if -len(shape) <= dim < len(shape):
        sizes[dim] = shape[dim]
    return input if tuple(sizes) == input.shape else input.expand(sizes)


def _gap_result(anchor: Spec, near: Spec, far: Spec | None, dtype: DType, eps: float) -> Spec:
    return anchor.like(anchor.shape[:-1], dtype)


def _gap_composed(anchor: Tensor, near: Tensor, far: Tensor | None, dtype: DType, eps: float) -> Tensor:
    """The Euclidean distance to `near`, less that to `far` if it is given."""
    anchor = widened(anchor)
    gap = _pairwise_distance(anchor, widened(near), 2.0, eps, False)
    return (gap if far is None else gap - _pairwise_distance(anchor, widened(far), 2.0, eps, False)).to(dtype)


distance_gap = fused("distance", _gap_result, _gap_composed)


@public(method=False)
@autocasting()
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last dimension."""
    require_tensor("pairwise_distance", x1, "x1")
    if p != 2 or not isinstance(x2, Tensor) or not are_alike(x1, x2):
        return _any_distance(x1, x2, p, eps, keepdim)
    distances = distance_gap((x1.dtype, float(eps)), x1, x2, None)
    return distances.unsqueeze(-1) if keepdim else distances


@rounds_once
def _any_distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    if not isinstance(x2, Tensor):
        return _pairwise_distance(x1, x2, p, eps, keepdim)
    return over_pairs(x1, x2, _pairwise_distance, p, eps, keepdim)


def _pairwise_distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    return (signed(x1) - (signed(x2) if isinstance(x2, Tensor) else x2)).add(float(eps)).norm(p, -1, keepdim)


@public(method=False)
@rounds_once
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance of each row of a matrix to each later row."""
    require_floats("pdist", input)
    if input.ndim != 2 or not p >= 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, got shape {tuple(input.shape)} and p={p}")
    return distances(input, None, float(p))


@public(method=False)
@rounds_once(one_dtype=True)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each k, over the last dimensions."""
    for parameter, value in (("input1", input1), ("input2", input2), ("weight", weight)):
        require_tensor("bilinear", value, parameter)
    refuse_float8("bilinear", weight)
    batch = input1.shape[:-1]
    if (
        weight.ndim != 3
        or batch != input2.shape[:-1]
        or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]
    ):
        raise RuntimeError(
            "bilinear: expected shapes (..., a), (..., b) and a weight of (out, a, b), got "
            f"{tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(weight.shape)}"
        )
    count, (outputs, left, right) = math.prod(batch), weight.shape
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"bilinear: expected a bias of shape {(outputs,)}, got {tuple(bias.shape)}")
    operands = input1.reshape(count, left), input2.reshape(count, right), weight
    sizes = {"temporary": count * outputs * left, "result": count * outputs}
    result = in_blocks(_bilinear, operands, (), cuts=(0, 0, None), dim=0, **sizes).view(*batch, outputs)
    return result if bias is None else result + bias


def _bilinear(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    outputs, left, right = weight.shape
    halfway = linear(second, weight.reshape(outputs * left, right))
    return halfway.view(len(first), outputs, left) @ first.unsqueeze(2)
