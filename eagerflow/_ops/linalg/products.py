"""Products beyond `matmul`, and functions of a matrix."""

from __future__ import annotations

import math
import operator
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.dispatch.writes import deliver
from eagerflow._core.mode import InPlace
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import refuse_float8, require_floating, require_tensor, wrap_dim, wrap_dims
from eagerflow._ops.linalg.einsum import contract, einsum
from eagerflow._ops.linalg.matmul import (
    _check_addend,
    _check_ranks,
    add_product,
    add_scaled_terms,
    check_factor_dtypes,
    dot,
    multiplies_narrow,
    outer,
    wide_product,
)
from eagerflow._ops.linalg.solve import check_matrices, identity_like, inv
from eagerflow._ops.pointwise.arithmetic import add_scaled
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.shape.blocks import block_size
from eagerflow._ops.shape.joins import cat
from eagerflow._ops.shape.pad import pad


@public(method=False, out=True)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The sum of products over two lists of dimensions, or the last `dims` of `a` and first of `b`."""
    require_tensor("tensordot", a, "a")
    require_tensor("tensordot", b, "b")
    if not isinstance(dims, (list, tuple)) and not (isinstance(dims, Tensor) and dims.numel() > 1):
        count = operator.index(dims)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: expected dims from 0 to {min(a.ndim, b.ndim)}, got {count}")
        dims = range(-count, 0), range(count)
    first, second = (wrap_dims("tensordot", each, of.ndim) for each, of in zip(dims, (a, b), strict=True))
    if len(first) != len(second):
        raise RuntimeError(f"tensordot: expected two lists of one length, got {first} and {second}")
    paired = dict(zip(second, first))
    terms = tuple(range(a.ndim)), tuple(paired.get(dim, a.ndim + dim) for dim in range(b.ndim))
    output = tuple(each for each in sum(terms, ()) if each not in first)
    sizes = (*a.shape, *b.shape)
    return (_as_dot if all(sizes[each] == 1 for each in output) else _as_matmul)(terms, output, a, b)


def _tensordot(terms: tuple[Ints, ...], output: Ints, a: Tensor, b: Tensor) -> Tensor:
    check_factor_dtypes("tensordot", a._ef_memory.spec, b._ef_memory.spec)
    return contract("tensordot", terms, output, (a, b))


_as_matmul, _as_dot = autocasting(Cast.LOWER)(_tensordot), autocasting()(_tensordot)


@public(out=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last dimension of each; with a 0-d operand, the plain product."""
    require_tensor("inner", input)
    require_tensor("inner", other, "other")
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            f"inner: the last sizes of {tuple(input.shape)} and {tuple(other.shape)} must match"
        )
    return tensordot(input, other, ([-1], [-1]))


def conjugated(input: Tensor) -> Tensor:
    return input.conj() if input.dtype.is_complex else input


def sum_of_products(first: Tensor, second: Tensor, dim: int) -> Tensor:
    """`(first * second).sum(dim)`. Between all pairs of two sets of vectors it is a matrix product."""
    if isinstance(second, Tensor) and first.shape != second.shape and first.dtype._inexact:
        shape = broadcast_shape("vecdot", first.shape, second.shape)
        if math.prod(shape) > 2 * block_size((first, second), 0):
            labels, dim = range(len(shape)), wrap_dim("vecdot", dim, len(shape))
            terms = [labels[len(shape) - each.ndim :] for each in (first, second)]
            return einsum(first, terms[0], second, terms[1], [each for each in labels if each != dim])
    return (first * second).sum(dim)


@public(out=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with `input` conjugated."""
    require_tensor("vdot", input)
    return dot(conjugated(input), other)


@public(out=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of `other` for each element of `input`, scaled by it."""
    require_tensor("kron", input)
    require_tensor("kron", other, "other")
    ndim = max(input.ndim, other.ndim)
    blocks, within = ((1,) * (ndim - each.ndim) + each.shape for each in (input, other))
    left = input.reshape([each for size in blocks for each in (size, 1)])
    right = other.reshape([each for size in within for each in (1, size)])
    if ndim > 1 and within[-1] < 128 and min(math.prod(blocks[:-1]), math.prod(within[:-1])) >= 16:
        # Whole rows of the result at a time, since short runs are slow.
        left, right = (
            each.expand(*each.shape[:-2], blocks[-1], within[-1]).flatten(-2) for each in (left, right)
        )
    return (left * right).reshape(list(map(operator.mul, blocks, within)))


@op(InPlace.NONE, Kind.OPAQUE, on_complex=OnComplex.HOLOMORPHIC)
def _cross(input: Spec, other: Spec, dim: int) -> Spec:
    return input.like(broadcast_shape("cross", input.shape, other.shape))


_cross.gradients(
    input=lambda grad, other, dim: _cross(other, grad, dim),
    other=lambda grad, input, dim: _cross(grad, input, dim),
)


@public(out=True)
@rounds_once(one_dtype=True)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of 3-vectors along `dim`, by default the first dimension of size 3."""
    require_tensor("cross", input)
    require_tensor("cross", other, "other")
    check_factor_dtypes("cross", input._ef_memory.spec, other._ef_memory.spec)
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else 0
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"cross: expected tensors of one rank with size 3 in dimension {dim}, "
            f"got shapes {tuple(input.shape)} and {tuple(other.shape)}"
        )
    return _cross(input, other, wrap_dim("cross", dim, input.ndim))


@public(inplace=True)
@rounds_once
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`. With `beta=0`, NaN in `input` is ignored."""
    require_tensor("addr", input)
    _check_ranks("addr", vec1, vec2, (1, 1))
    dtype = input.dtype
    if beta != 0 and dtype._inexact and vec1.dtype is vec2.dtype is dtype:
        _check_addend("addr", "input", input.shape, (len(vec1), len(vec2)))
        scaled = vec1 if alpha == 1 else vec1 * alpha
        return add_scaled(input if beta == 1 else input * beta, scaled.unsqueeze(1), vec2, out=out)
    product = outer(vec1, vec2)
    dtype = (input.new_empty(0) + product.new_empty(0)).dtype
    result = add_scaled_terms("addr", input.to(dtype), product.to(dtype), beta, alpha)
    return result if out is None else deliver("addr", out, result, (input, vec1, vec2))


@public(inplace=True, out=True)
@autocasting(Cast.LOWER)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for the sum of a batch of products."""
    _check_ranks("addbmm", batch1, batch2, (3, 3))
    return add_product("addbmm", input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta, alpha)


@public(inplace=True, out=True)
@rounds_once
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Each slice along `dim` scaled down to a p-norm of `maxnorm`, if it has a larger one."""
    require_tensor("renorm", input)
    require_floating("renorm", input.dtype)
    if input.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            "renorm: expected at least 2 dimensions, p > 0 and maxnorm >= 0, "
            f"got shape {tuple(input.shape)}, p={p} and maxnorm={maxnorm}"
        )
    dim = wrap_dim("renorm", dim, input.ndim)
    norms = input.norm(p, [each for each in range(input.ndim) if each != dim], True)
    return input * select_where(norms > maxnorm, maxnorm / (norms + 1e-7), 1.0)


@public(out=True)
@autocasting()
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times; for a negative `n`, its inverse."""
    require_tensor("matrix_power", input)
    refuse_float8("matrix_power", input)
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"matrix_power: expected square matrices, got shape {tuple(input.shape)}")
    n = operator.index(n)
    if n == 0:
        return select_where(input.new_ones(()).bool(), identity_like(input), input)
    result = base = widened(input) if n > 0 else inv(widened(input))
    if n > 1 and multiplies_narrow(input, input):
        result = input
    for bit in f"{abs(n):b}"[1:]:
        result = wide_product(result, result) @ base if bit == "1" else wide_product(result, result)
    return result.clone() if result is input else result.to(input.dtype)


@op(InPlace.NONE, Kind.OPAQUE, on_complex=OnComplex.HOLOMORPHIC)
def _matrix_exp(input: Spec, direction: Spec | None) -> Spec:
    """With a `direction`, the derivative in it."""
    return input.like()


@_matrix_exp.gradient("input", "direction")
def _(grad: Tensor, input: Tensor, direction: Tensor | None, wanted: Any) -> Any:
    first_order = _matrix_exp(input.mT, grad) if direction is None or wanted[1] else None
    if direction is None:
        return first_order, None
    # The derivative is the upper right block of the exponential of [[input, direction], [0, input]].
    size, zeros = input.shape[-1], input.new_zeros(input.shape)
    blocks = cat([cat([input, direction], -1), cat([zeros, input], -1)], -2)
    whole = _matrix_exp(blocks.mT, pad(grad, (size, 0, 0, size)))
    return whole[..., :size, :size] + whole[..., size:, size:], first_order


@public()
@rounds_once
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix, by Taylor's series with scaling and squaring."""
    check_matrices("matrix_exp", input, square=True)
    if input.shape[-1] < 2 or not input.numel():
        return input.exp()
    return _matrix_exp(input, None)
