"""Matrix products and the linear layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex, unchanged
from eagerflow._core.dispatch.precision import autocasting, widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import InPlace, local
from eagerflow._core.tape import Unsummed
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Operand, Spec, broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import factors_first, require_tensor
from eagerflow._ops.linalg import long_sums
from eagerflow._ops.pointwise.compare import select_where

_LEAST_NARROW_WORK = 1 << 20  # multiply-adds


def check_factor_dtypes(name: str, first: Spec, *others: Spec | None) -> None:
    """Products do not promote: their operands have one numeric dtype."""
    for each in others:
        if each is not None and each.dtype is not first.dtype:
            raise RuntimeError(
                f"{name}: expected operands of the same dtype, got {first.dtype} and {each.dtype}; "
                "convert one with .to(dtype)"
            )
    if first.dtype is dtypes.bool_:
        raise NotImplementedError(f"{name}: expected numbers, got bool; convert with .float() or .long()")


def product_work(output: Spec, input: Spec, *rest: Any) -> int:
    return output.numel * input.shape[-1]


@public(operator="matmul")
@op(
    InPlace.NONE,
    Kind.LINEAR,
    on_complex=OnComplex.HOLOMORPHIC,
    autocast=Cast.LOWER,
    long_sum=long_sums.MATMUL,
    multiply_adds=product_work,
)
def matmul(input: Spec, other: Spec) -> Spec:
    """The matrix product over the last two dimensions; those before them broadcast.

    A 1-d `input` counts as a row and a 1-d `other` as a column, and the result lacks that dimension.

    So (..., n, k) and (..., k, m) give (..., n, m). It is the operator `@`.

    >>> (torch.ones(8, 2, 3) @ torch.ones(3, 5)).shape
    torch.Size([8, 2, 5])
    """
    if not input.ndim or not other.ndim:
        raise RuntimeError(
            f"matmul: both arguments need to be at least 1-d, got {input.ndim}-d and {other.ndim}-d; "
            "use * to scale"
        )
    check_factor_dtypes("matmul", input, other)
    inner = other.shape[-2 if other.ndim > 1 else -1]
    if input.shape[-1] != inner:
        raise RuntimeError(
            f"matmul: shapes {input.shape} and {other.shape} cannot be multiplied: "
            f"the inner sizes {input.shape[-1]} and {inner} must match"
        )
    batch = input.shape[:-2]
    if other.ndim > 2 and other.shape[:-2] != batch:
        batch = broadcast_shape("matmul", batch, other.shape[:-2])
    columns = other.shape[-1:] if other.ndim > 1 else ()
    return input.like(batch + input.shape[-2:-1] + columns)


@matmul.gradient("input")
def _(grad: Tensor, other: Tensor, input_spec: Spec) -> Any:
    if other.ndim == 1:
        return grad.unsqueeze(-1) * other
    if other.ndim == 2:
        return linear(grad, other, None)
    return _gradient_product(
        grad.unsqueeze(-2) if input_spec.ndim == 1 else grad, other.transpose(-1, -2), input_spec
    )


@matmul.gradient("other")
def _(grad: Tensor, input: Tensor, other_spec: Spec) -> Any:
    if other_spec.ndim == 1:
        if input.ndim == 1:
            return grad * input
        return linear_backward_weight(grad.unsqueeze(-1), input).view(other_spec.shape)
    if other_spec.ndim == 2:
        return _summed_outer(input, grad, other_spec)
    if input.ndim == 1:
        return input.unsqueeze(-1) * grad.unsqueeze(-2)
    return _gradient_product(input.transpose(-1, -2), grad, other_spec)


def _gradient_product(left: Tensor, right: Tensor, factor: Spec, alpha: float = 1.0) -> Any:
    """`left @ right` as the gradient of a factor, which may be broadcast or expanded."""
    if factor.overlapping and factor.expanded_dims and not factor.dtype.is_complex:
        return Unsummed(partial(_product_summed_over, left, right, factor, alpha))
    return summed_product(left, right, factor.shape, alpha)


def _product_summed_over(
    left: Tensor, right: Tensor, factor: Spec, alpha: float, dims: Sequence[int]
) -> Tensor:
    shape = [1 if dim in dims else size for dim, size in enumerate(factor.shape)]
    return summed_product(left, right, tuple(shape), alpha).sum_to_size(shape).to(factor.dtype)


def summed_product(left: Tensor, right: Tensor, shape: Ints, alpha: float = 1.0) -> Tensor:
    """`left @ right`, for a caller that sums it down to `shape` and rounds it. `alpha` scales half precision.

    Where the products would be larger than their factors, the batch's sum is made part of each product's.
    """
    if left._ef_memory.spec.shape[:-2] == right._ef_memory.spec.shape[:-2] == shape[:-2] and alpha == 1:
        return matmul(left, right)
    batch = broadcast_shape("matmul", left.shape[:-2], right.shape[:-2])
    wanted = (1,) * (len(batch) - len(shape[:-2])) + shape[:-2]
    summed = [dim for dim, size in enumerate(batch) if size != wanted[dim]]
    if summed and math.prod(batch) * left.shape[-2] * right.shape[-1] > left.numel() + right.numel():
        left, right = _joined_columns(left, batch, summed), _joined_columns(right.mT, batch, summed).mT
    return scaled_matmul(left, right, alpha) if left.dtype in dtypes.HALVES else matmul(left, right)


def _joined_columns(matrices: Tensor, batch: Ints, dims: Sequence[int]) -> Tensor:
    """The matrices along some dimensions of a batch, side by side."""
    *own, rows, columns = (1,) * (len(batch) + 2 - matrices.ndim) + matrices.shape
    spread = matrices.expand(*(batch[dim] if dim in dims else size for dim, size in enumerate(own)), -1, -1)
    kept = [1 if dim in dims else size for dim, size in enumerate(own)]
    length = columns * math.prod(batch[dim] for dim in dims)
    return spread.movedim(list(dims), list(range(-len(dims) - 1, -1))).reshape(*kept, rows, length)


@op(
    InPlace.NONE,
    Kind.OPAQUE,
    on_complex=OnComplex.HOLOMORPHIC,
    autocast=Cast.LOWER,
    long_sum=long_sums.LINEAR,
    multiply_adds=product_work,
)
def linear(input: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
    """`input @ weight.T + bias`, for an input with any number of leading dimensions."""
    if not input.ndim or weight.ndim not in (1, 2):
        raise RuntimeError(
            "linear: expected an input of at least one dimension and a weight of shape "
            f"(out_features, in_features), got {input.shape} and {weight.shape}"
        )
    check_factor_dtypes("linear", input, weight, bias)
    if input.shape[-1] != weight.shape[-1]:
        raise RuntimeError(
            f"linear: shapes cannot be multiplied: weight {weight.shape} expects {weight.shape[-1]} input "
            f"features, got {input.shape[-1]} (input shape {input.shape}); set in_features={input.shape[-1]}"
        )
    shape = input.shape[:-1] + weight.shape[:-1]
    if bias is not None:
        _check_addend("linear", "bias", bias.shape, shape)
    return input.like(shape)


linear.gradients(bias=unchanged)


@linear.gradient("input")
def _(grad: Tensor, weight: Tensor) -> Tensor:
    return matmul(grad, weight) if weight.ndim == 2 else grad.unsqueeze(-1) * weight


@linear.gradient("weight")
def _(grad: Tensor, input: Tensor, weight_spec: Spec) -> Tensor:
    if weight_spec.ndim == 1:
        return linear_backward_weight(grad.unsqueeze(-1), input).view(weight_spec.shape)
    return _summed_outer(grad, input, weight_spec)


@op(
    InPlace.NONE,
    Kind.LINEAR,
    on_complex=OnComplex.HOLOMORPHIC,
    long_sum=long_sums.SUMMED_OUTER,
    multiply_adds=lambda output, left, right: left.numel * right.shape[-1],
)
def linear_backward_weight(left: Spec, right: Spec) -> Spec:
    """The outer product of two tensors' last dimensions, summed over all the others."""
    return left.like((left.shape[-1], right.shape[-1]))


linear_backward_weight.gradients(
    left=lambda grad, right: linear(right, grad, None), right=lambda grad, left: matmul(left, grad)
)


def _summed_outer(left: Tensor, right: Tensor, like: Spec) -> Tensor:
    """A matrix's gradient, laid out as that matrix is, so that accumulating it transposes nothing."""
    if like.contiguous or like.order == (0, 1):
        return linear_backward_weight(left, right)
    return linear_backward_weight(right, left).transpose(0, 1)


def _check_addend(name: str, parameter: str, given: tuple[int, ...], result: tuple[int, ...]) -> None:
    if len(given) > len(result) or any(a not in (1, b) for a, b in zip(given[::-1], result[::-1])):
        raise RuntimeError(
            f"{name}: {parameter} of shape {tuple(given)} does not broadcast to the result's {tuple(result)}"
        )


def _check_ranks(name: str, first: Tensor, second: Tensor, ranks: tuple[int, int]) -> None:
    require_tensor(name, first, "first factor")
    require_tensor(name, second, "second factor")
    if (first.ndim, second.ndim) != ranks or first.shape[:-2] != second.shape[:-2]:
        batches = " with one batch size" if ranks[0] == 3 else ""
        raise RuntimeError(
            f"{name}: expected a {ranks[0]}-d and a {ranks[1]}-d tensor{batches}, got shapes "
            f"{tuple(first.shape)} and {tuple(second.shape)}; matmul takes any ranks, and broadcasts"
        )


@public(out=True, flag=InPlace.NONE)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _check_ranks("mm", input, mat2, (2, 2))
    return matmul(input, mat2)


@public(out=True, flag=InPlace.NONE)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    _check_ranks("bmm", input, mat2, (3, 3))
    return matmul(input, mat2)


@public(out=True, flag=InPlace.NONE)
@autocasting()
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    _check_ranks("mv", input, vec, (2, 1))
    return matmul(input, vec)


@public(out=True, flag=InPlace.NONE)
@autocasting()
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    _check_ranks("dot", input, tensor, (1, 1))
    return matmul(input, tensor)


@public("ger", out=True, flag=InPlace.NONE)
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of each element of `input` times each of `vec2`."""
    _check_ranks("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


@op(InPlace.NONE, Kind.LINEAR, long_sum=long_sums.MATMUL, multiply_adds=product_work)
def scaled_matmul(input: Spec, other: Spec, alpha: Operand) -> Spec:
    """`alpha * input @ other` for half-precision matrices, in float32: for a caller that rounds it later.

    That caller may only add to it, so that its gradient is still a half-precision value.
    """
    product: Spec = matmul.op.declaration(input, other)
    return product.like(dtype=dtypes.float32)


@scaled_matmul.gradient("input")
def _(grad: Tensor, other: Tensor, alpha: float, input_spec: Spec) -> Any:
    return _gradient_product(grad.to(other.dtype), other.mT, input_spec, alpha)


@scaled_matmul.gradient("other")
def _(grad: Tensor, input: Tensor, alpha: float, other_spec: Spec) -> Any:
    return _gradient_product(input.mT, grad.to(input.dtype), other_spec, alpha)


def multiplies_narrow(left: Tensor, right: Tensor, *others: Tensor | None) -> bool:
    """Whether `scaled_matmul` should stand for the product of float32 copies, in a call with `others`.

    It rounds its gradient, so none may be wanted; and it takes longer to start.
    """
    if left.dtype is not dtypes.bfloat16 or left.ndim < 2 or right.ndim < 2 or local.mode.autocast:
        return False
    return left.numel() * right.shape[-1] >= _LEAST_NARROW_WORK and all(
        each.dtype is dtypes.bfloat16 and not is_differentiated(each)
        for each in (left, right, *others)
        if each is not None
    )


def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, computed and left in float32 or wider."""
    if multiplies_narrow(left, right):
        return scaled_matmul(left, right, 1.0)
    return matmul(widened(left), widened(right))


def add_product(name: str, input: Tensor, first: Tensor, second: Tensor, beta: float, alpha: float) -> Tensor:
    """`beta * input + alpha * (first @ second)`."""
    require_tensor(name, input)
    dtype = first._ef_memory.spec.dtype
    check_factor_dtypes(name, input._ef_memory.spec, first._ef_memory.spec)
    if dtype in dtypes.FLOAT8 and second.dtype is dtype:
        return add_product(name, input.float(), first.float(), second.float(), beta, alpha).to(dtype)
    if dtype not in dtypes.HALVES:
        return add_scaled_terms(name, input, matmul(first, second), beta, alpha)
    if second.ndim == 2 and alpha == beta == 1:
        _check_addend(name, "input", input.shape, (*first.shape[:-1], second.shape[1]))
        return linear(first, second.T, input)
    if (
        second.ndim == 1
        and alpha == beta == 1
        and input.shape == first.shape[:1]
        and first.shape[1:] == second.shape
    ):
        check_factor_dtypes(name, first._ef_memory.spec, second._ef_memory.spec)
        return linear(second, first, input)
    if second.ndim == 1:
        product = scaled_matmul(first, second.unsqueeze(1), float(alpha)).squeeze(1)
    else:
        product = scaled_matmul(first, second, float(alpha))
    return add_scaled_terms(name, input.float(), product, beta, 1).to(dtype)


def add_scaled_terms(name: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    _check_addend(name, "input", input.shape, product.shape)
    if not input.dtype._inexact:
        beta, alpha = int(beta), int(alpha)
    if alpha != 1:
        product = product * alpha
    if beta == 0:  # unlike a product with zero, this drops NaN and infinity; the gradient is still zero
        return product + select_where(input.new_zeros(()).bool(), input, 0)
    return product + (input if beta == 1 else input * beta)


@public(inplace=True, out=True, flag=InPlace.NONE)
@autocasting(Cast.LOWER)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *older: Any, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`. With `beta=0`, NaN in `input` is ignored."""
    if older:
        beta, alpha, mat1, mat2 = factors_first("addmm", (mat1, mat2, *older), 2, beta, alpha)
    _check_ranks("addmm", mat1, mat2, (2, 2))
    return add_product("addmm", input, mat1, mat2, beta, alpha)


@public(inplace=True, out=True, flag=InPlace.NONE)
@autocasting()
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for a matrix and a vector."""
    if older:
        beta, alpha, mat, vec = factors_first("addmv", (mat, vec, *older), 2, beta, alpha)
    _check_ranks("addmv", mat, vec, (2, 1))
    return add_product("addmv", input, mat, vec, beta, alpha)


@public(inplace=True, out=True, flag=InPlace.NONE)
@autocasting(Cast.LOWER)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`addmm` for batches of matrices."""
    if older:
        beta, alpha, batch1, batch2 = factors_first("baddbmm", (batch1, batch2, *older), 2, beta, alpha)
    _check_ranks("baddbmm", batch1, batch2, (3, 3))
    return add_product("baddbmm", input, batch1, batch2, beta, alpha)
