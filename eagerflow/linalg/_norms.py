"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.values.dtype import HALVES, promote_types
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, require_floating, require_tensor, wrap_dims
from eagerflow._ops.linalg.factorize import svdvals
from eagerflow._ops.linalg.solve import check_matrices, inv_ex
from eagerflow._ops.pointwise.compare import select_where
from eagerflow._ops.reduce.folds import reduced_count, reduced_dims, reduced_shape


def _converted(name: str, input: Tensor, dtype: DType | None) -> Tensor:
    require_tensor(name, input)
    if not input.dtype.is_complex:
        require_floating(name, input.dtype)
    if dtype is not None and promote_types(input.dtype, dtype) is not dtype:
        raise RuntimeError(
            f"{name}: dtype must be at least as wide as the input's {input.dtype}, got {dtype}"
        )
    return input if dtype is None else input.to(dtype)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `ord`-norm over `dim`, by default of all elements."""
    x, dims = _converted("vector_norm", x, dtype), reduced_dims("vector_norm", x, dim)
    if isinstance(ord, str):
        raise TypeError(f"vector_norm: ord must be a number, got {ord!r}; see matrix_norm()")
    if (ord < 0 or ord == math.inf) and not reduced_count(x.shape, dims):
        raise RuntimeError(f"vector_norm: the norm of order {ord} of no elements is undefined")
    return x.norm(ord, dims, keepdim)


def matrix_norm(
    A: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """A norm of the matrices in two dimensions: "fro", "nuc", or plus or minus 1, 2 or infinity."""
    A = _converted("matrix_norm", A, dtype)
    if A.ndim < 2 or len(as_ints("matrix_norm", dim)) != 2:
        raise RuntimeError(f"matrix_norm: expected two dimensions of a matrix, got {dim} of {tuple(A.shape)}")
    # Rounding keeps the order of sums, but may tie them, which only a gradient would show.
    in_one_step = ord == "fro" or (ord in (1, -1, math.inf, -math.inf) and not is_differentiated(A))
    return (_norm_as_given if in_one_step and A.dtype in HALVES else _norm_rounded_once)(
        A, ord, wrap_dims("matrix_norm", dim, A.ndim), keepdim
    )


def _matrix_norm(A: Tensor, ord: Any, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    if ord == "fro":
        return vector_norm(A, 2, dims, keepdim)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(A.movedim(dims, (-2, -1)))
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = A.movedim(dims, (-2, -1)).abs().sum(-2 if abs(ord) == 1 else -1)
    else:
        raise RuntimeError(f"matrix_norm: ord must be 'fro', 'nuc', or ±1, ±2 or ±inf, got {ord!r}")
    if ord == "nuc" or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape(reduced_shape(A.shape, dims, True)) if keepdim else result


_norm_as_given, _norm_rounded_once = autocasting()(_matrix_norm), rounds_once(_matrix_norm)


def norm(
    input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`vector_norm` over one dimension, `matrix_norm` over two. By default the 2-norm of all elements."""
    require_tensor("norm", input)
    count = input.ndim if dim is None else len(as_ints("norm", dim))
    if count not in (1, 2) and not (ord is None and dim is None):
        raise RuntimeError(f"norm: expected one or two dimensions, got {count}; see vector_norm()")
    if ord is not None and (count == 2 or isinstance(ord, str)):
        return matrix_norm(input, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@autocasting(Cast.FLOAT32)
def cond(A: Tensor, p: Any = None) -> Tensor:
    """The norm of each matrix times that of its inverse, by default in the 2-norm."""
    check_matrices("cond", A)
    if not A.numel():
        return A.real.sum((-2, -1))
    if p in (None, 2, -2):
        values = svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(A)
    inverse = select_where(info[..., None, None] > 0, 0.0, inverse)
    return select_where(info > 0, math.inf, matrix_norm(A, p) * matrix_norm(inverse, p))
