"""Matrix products on cuBLAS, which reads transposed, strided and broadcast operands where they lie."""

from __future__ import annotations

import ctypes
import enum
import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from eagerflow._backends.scaling import scaled
from eagerflow._core.dispatch.backends import Backend, Kernel, copy_kernel
from eagerflow._core.switches import switches
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import OutOfMemoryError
from eagerflow._core.values.spec import Ints, Spec, broadcast_shape, broadcast_strides

from . import vendor
from .runtime import pointer


class Constant(enum.IntEnum):
    """Under their names in cublas_api.h and library_types.h."""

    CUBLAS_STATUS_ALLOC_FAILED = 3
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_COMPUTE_32F = 68
    CUBLAS_COMPUTE_64F = 70
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77
    CUBLAS_GEMM_DEFAULT = -1
    CUBLAS_DEFAULT_MATH = 0
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    CUDA_R_32F = 0
    CUDA_R_64F = 1
    CUDA_R_16F = 2
    CUDA_R_16BF = 14


SIGNATURES = {
    "Create_v2": "p",
    "Destroy_v2": "p",
    "SetStream_v2": "pp",
    "SetMathMode": "pi",
    "GemmEx": "p ii iii p pii pii p pii ii",
    "GemmStridedBatchedEx": "p ii iii p piil piil p piil i ii",
}
_TYPES = {
    dtypes.float32: Constant.CUDA_R_32F,
    dtypes.float64: Constant.CUDA_R_64F,
    dtypes.float16: Constant.CUDA_R_16F,
    dtypes.bfloat16: Constant.CUDA_R_16BF,
}

cublas = Backend("cublas", rank=5, device_type="cuda")


class Cublas(vendor.Library):
    prefix, signatures, handle_suffix = "cublas", SIGNATURES, "_v2"

    def error(self, function: str, status: int) -> Exception:
        describe = self._shared.cublasGetStatusName
        describe.restype = ctypes.c_char_p
        kind = OutOfMemoryError if status == Constant.CUBLAS_STATUS_ALLOC_FAILED else RuntimeError
        return kind(f"cuBLAS failed in {function} with {describe(status).decode()}")


@functools.cache
def library() -> Cublas:
    major = vendor.cuda_major()
    return Cublas(vendor.open_library(f"libcublas.so.{major}", f"install the extra eagerflow[cuda{major}]"))


class Matrices(NamedTuple):
    """Matrices `step` elements apart, with `leading` between rows or, if `transposed`, between columns."""

    rows: int
    columns: int
    transposed: bool
    leading: int
    step: int = 0

    @property
    def T(self) -> Matrices:
        return Matrices(self.columns, self.rows, not self.transposed, self.leading, self.step)


def _one_stride(shape: Ints, strides: Ints) -> int | None:
    """The stride that walks these dimensions as one, if there is any."""
    steps = [(size, stride) for size, stride in zip(shape, strides) if size > 1] or [(1, 0)]
    even = all(outer == size * stride for (_, outer), (size, stride) in pairwise(steps))
    return steps[-1][1] if even else None


def _matrices(rows: int, columns: int, down: int | None, across: int, step: int | None) -> Matrices | None:
    if down is None or step is None:
        return None
    if (across == 1 or columns == 1) and (rows == 1 or columns <= down <= vendor.INT_MAX):
        return Matrices(rows, columns, False, down if rows > 1 else columns, step)
    if (down == 1 or rows == 1) and (columns == 1 or rows <= across <= vendor.INT_MAX):
        return Matrices(rows, columns, True, across if columns > 1 else rows, step)
    return None


class Operands:
    """Finds a layout for each operand, and notes those that must first be copied to have one."""

    def __init__(self) -> None:
        self.copies: dict[str, Spec] = {}

    def rows(self, name: str, spec: Spec) -> Matrices:
        """The tensor as one matrix, whose rows are its last dimension."""
        rows, columns = math.prod(spec.shape[:-1]), spec.shape[-1]
        if found := _matrices(rows, columns, _one_stride(spec.shape[:-1], spec.strides), spec.strides[-1], 0):
            return found
        self.copies[name] = spec.like()
        return Matrices(rows, columns, False, columns)

    def batch(self, name: str, spec: Spec, batch: Ints) -> Matrices:
        rows, columns = (1, *spec.shape)[-2:]
        strides = broadcast_strides(spec, (*batch, rows, columns))
        if found := _matrices(rows, columns, strides[-2], strides[-1], _one_stride(batch, strides)):
            return found
        self.copies[name] = spec.like((*batch, rows, columns))
        return Matrices(rows, columns, False, columns, rows * columns)


def product(
    left: Matrices,
    right: Matrices,
    dtype: dtypes.dtype,
    count: int = 1,
    add: bool = False,
    into: dtypes.dtype | None = None,
    step: int | None = None,
    factor: float = 1,
) -> Callable[[int, int, int], None]:
    """What writes, or adds, `factor * left @ right` to contiguous matrices of `dtype` or `into`, on pointers.

    cuBLAS is column-major, so it is asked for the transpose, `right.T @ left.T`.
    """
    sizes = right.columns, left.rows, left.columns
    if dtype not in _TYPES or not vendor.multiplies(dtype) or max(*sizes, count) > vendor.INT_MAX:
        raise vendor.Unsupported
    blas, kind, (zero, one) = library(), _TYPES[dtype], vendor.zero_and_one(dtype)
    compute, mode = Constant.CUBLAS_COMPUTE_32F, Constant.CUBLAS_DEFAULT_MATH
    if dtype is dtypes.float64:
        compute = Constant.CUBLAS_COMPUTE_64F
    elif dtype is dtypes.float32:
        if switches.matmul_precision != "highest":
            compute = Constant.CUBLAS_COMPUTE_32F_FAST_TF32
    elif not (switches.float16_reduction if dtype is dtypes.float16 else switches.bfloat16_reduction):
        mode = Constant.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    turns = [Constant.CUBLAS_OP_T if each.transposed else Constant.CUBLAS_OP_N for each in (right, left)]
    result = Matrices(left.rows, right.columns, False, right.columns, step or left.rows * right.columns)
    gemm, batched = (blas.GemmStridedBatchedEx, True) if count > 1 else (blas.GemmEx, False)
    operands = (kind, right), (kind, left), (_TYPES[into or dtype], result)
    a, b, c = ((own, each.leading, each.step)[: 2 + batched] for own, each in operands)
    last = (count, compute, Constant.CUBLAS_GEMM_DEFAULT)[not batched :]
    alpha, beta = ctypes.pointer(type(one.contents)(factor)), one if add else zero

    def multiply(left: int, right: int, output: int) -> None:
        handle = blas.handle()
        blas.SetMathMode(handle, mode)
        gemm(handle, *turns, *sizes, alpha, right, *a, left, *b, beta, output, *c, *last)

    return multiply


def _product(*arguments: Any, **keywords: Any) -> Callable[[Any, Any, Any], None]:
    """`product`, on arrays."""
    multiply = product(*arguments, **keywords)
    return lambda left, right, output: multiply(pointer(left), pointer(right), pointer(output))


@vendor.planner(cublas, "matmul")
def _matmul(input: Spec, other: Spec, output: Spec) -> Kernel:
    operands, batch = Operands(), broadcast_shape("matmul", input.shape[:-2], other.shape[:-2])
    if math.prod(other.shape[:-2]) == 1:  # one large product beats a batch of small ones
        left, right, batch = operands.rows("input", input), operands.rows("other", other), ()
        right = right.T if other.ndim == 1 else right
    else:
        left, right = operands.batch("input", input, batch), operands.batch("other", other, batch)
    return Kernel(_product(left, right, input.dtype, math.prod(batch), into=output.dtype), operands.copies)


@vendor.planner(cublas, "scaled_matmul")
def _scaled_matmul(input: Spec, other: Spec, alpha: Spec, output: Spec) -> Kernel | None:
    return scaled(_matmul(input, other, output))


@vendor.planner(cublas, "linear")
def _linear(input: Spec, weight: Spec, bias: Spec | None, output: Spec) -> Kernel:
    operands = Operands()
    left, right = operands.rows("input", input), operands.rows("weight", weight).T
    multiply = _product(left, right, output.dtype, add=bias is not None)
    spread = None if bias is None else copy_kernel(bias, output)[1]

    def run(input: Any, weight: Any, bias: Any, result: Any) -> None:
        if spread is not None:  # the product is added to it, so that half precision rounds once
            spread(bias, output, result)
        multiply(input, weight, result)

    return Kernel(run, operands.copies)


@vendor.planner(cublas, "linear_backward_weight")
def _linear_backward_weight(left: Spec, right: Spec, output: Spec) -> Kernel:
    operands = Operands()
    multiply = _product(operands.rows("left", left).T, operands.rows("right", right), output.dtype)
    return Kernel(multiply, operands.copies)
