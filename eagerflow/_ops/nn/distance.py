"""Distances and products between pairs of vectors."""

from __future__ import annotations

import math

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.spec import broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import refuse_float8, require_floating, require_tensor, signed
from eagerflow._ops.create.filled import triu_indices
from eagerflow._ops.linalg.matmul import linear
from eagerflow._ops.linalg.products import sum_of_products
from eagerflow._ops.nn.activation_composed import require_floats
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.statistics import shrunk_length
from eagerflow._ops.shape.blocks import in_blocks, over_pairs


def _direction(input: Tensor, dim: int, eps: float) -> Tensor:
    length, factor = shrunk_length(input, dim)
    eps *= factor
    fixed = length.detach()  # as in PyTorch, the floor changes the value and not the gradient
    return input.mul(factor).div(length + select_where(fixed < eps, eps - fixed, 0.0))


@public(method=False)
@rounds_once
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. Each length counts as at least `eps`."""
    require_tensor("cosine_similarity", x1, "x1")
    require_tensor("cosine_similarity", x2, "x2")
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must not be negative, got {eps}")
    dtype = x1.dtype if x1.dtype is x2.dtype else (x1.new_empty(0) + x2.new_empty(0)).dtype
    require_floating("cosine_similarity", dtype)
    shape = broadcast_shape("cosine_similarity", x1.shape, x2.shape)
    first, second = (_direction(_spanning(each.to(dtype), shape, dim), dim, eps) for each in (x1, x2))
    return sum_of_products(first, second, dim)


def _spanning(input: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    """Broadcast along `dim` alone, so that all pairs of two sets cost one length a vector."""
    sizes = [1] * (len(shape) - input.ndim) + list(input.shape)
    if -len(shape) <= dim < len(shape):
        sizes[dim] = shape[dim]
    return input if tuple(sizes) == input.shape else input.expand(sizes)


@public(method=False)
@rounds_once
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last dimension."""
    require_tensor("pairwise_distance", x1, "x1")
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
    pairs = triu_indices(len(input), len(input), 1, device=input.device)
    count = pairs.shape[1]
    return in_blocks(
        _pdist, (input, pairs), (p,), cuts=(None, 1), dim=0, temporary=count * input.shape[1], result=count
    )


def _pdist(input: Tensor, pairs: Tensor, p: float) -> Tensor:
    differences = input[pairs[0]] - input[pairs[1]]
    return differences.norm(p, 1) if differences.numel() else differences.sum(1)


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
