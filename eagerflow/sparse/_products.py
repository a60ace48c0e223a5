"""Matrix products. A batch of sparse matrices is one matrix with them along its diagonal."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.rounding import rounds_once
from eagerflow._core.values.spec import broadcast_shape
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.linalg.sparse import extreme_terms, sampled_product, sparse_product
from eagerflow._ops.shape.joins import cat, stack
from eagerflow.sparse._create import ranges
from eagerflow.sparse._entries import (
    Term,
    arranged,
    assembled,
    deepened,
    distinct,
    entries_of,
    is_tracked,
    merged,
    recorded,
)
from eagerflow.sparse._pattern import COO, Pattern, ordered, unravelled
from eagerflow.sparse._shape import broadcast_to
from eagerflow.sparse._tensor import RULES, is_sparse, parts_of, pattern_of, refuse, rule

_NO_TRANSPOSE = None, None, None
_one_op = rounds_once(autocast=Cast.LOWER, one_dtype=True)


def _groups(pattern: Pattern, *factors: Tensor) -> tuple[Any, ...]:
    return *pattern.groups(), *(pattern.groups(True) if is_tracked(*factors) else _NO_TRANSPOSE)


def _flat(matrices: Tensor) -> Tensor:
    return matrices if matrices.ndim == 2 else matrices.flatten(0, -2)


def _without_dense_dims(matrix: Tensor) -> Tensor:
    if not matrix.dense_dim():
        return matrix
    return assembled(*deepened(pattern_of(matrix), entries_of(matrix), matrix.ndim))


def _times_dense(matrix: Tensor, dense: Tensor) -> Tensor:
    """For factors with one batch shape. The matrix's gradient is masked."""
    pattern, entries = pattern_of(matrix), entries_of(matrix)
    product = sparse_product(entries, _flat(dense), *_groups(pattern, entries, dense))
    return product if dense.ndim == 2 else product.view(*matrix.shape[:-1], dense.shape[-1])


def _sampled(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT` at the entries."""
    return sampled_product(_flat(left), _flat(right), *_groups(pattern, left, right))


def _unmasked(matrix: Tensor, dense: Tensor) -> Tensor:
    """`_times_dense`, where the matrix gets the gradient that a dense one would."""
    if not is_tracked(matrix):
        return _times_dense(matrix, dense)

    def backward(gradient: Tensor, matrix: Tensor, dense: Tensor) -> list[Any]:
        right = dense.conj().to(gradient.dtype)
        term = Term(lambda pattern: _sampled(pattern, gradient, right), lambda: gradient @ right.mT)
        return [[term], _unmasked(matrix.mH.to(gradient.dtype), gradient) if dense.requires_grad else None]

    return recorded(
        "mm", _times_dense(matrix.detach(), dense.detach()), [matrix, dense], backward, matrix, dense
    )


def _times_sparse(left: Tensor, right: Tensor) -> Tensor:
    """Every pair of entries that meet is listed, and then they are added up."""
    own, theirs = pattern_of(left), pattern_of(right)
    if left.dtype is not right.dtype:
        raise RuntimeError(
            f"sparse product: expected factors of one dtype, got {left.dtype} and {right.dtype}"
        )
    (rows, inner), (starts, columns, order) = own.diagonal_coordinates(), theirs.groups()
    firsts = starts[inner]
    owners, places = ranges(firsts, starts[inner + 1] - firsts)
    shape = (*left.shape[:-1], right.shape[-1])
    left._ef_memory.spec.like(shape)  # refuses a size that would overflow
    coordinates = stack([*unravelled(rows[owners], shape[:-1]), columns[places] % max(shape[-1], 1)])
    terms = (
        widened(entries_of(left))[owners]
        * widened(entries_of(right))[places if order is None else order[places]]
    )
    pattern, entries = merged(Pattern(COO, shape, [coordinates]), terms)
    layout = COO if own.batch or own.block else own.layout
    return arranged(pattern, entries.to(left.dtype), layout)


def _check_factors(name: str, left: Any, right: Any, ndims: tuple[int, int] | None = None) -> None:
    require_tensor(name, left)
    require_tensor(name, right, "other")
    fits = left.ndim and right.ndim and left.shape[-1] == right.shape[-min(right.ndim, 2)]
    if (
        not fits
        or ndims not in (None, (left.ndim, right.ndim))
        or (name == "bmm" and len(left) != len(right))
    ):
        wanted = "" if ndims is None else " of {} and {} dimensions".format(*ndims)
        raise RuntimeError(
            f"{name}: shapes {tuple(left.shape)} and {tuple(right.shape)} cannot be multiplied; expected "
            f"factors{wanted} whose inner sizes agree"
        )


def _product(left: Tensor, right: Tensor, masked: bool) -> Tensor:
    if not is_sparse(left) and not is_sparse(right):
        return left @ right
    if right.ndim == 1:
        return _product(left, right.unsqueeze(1), masked).select(-1, 0)
    if left.ndim == 1:
        return _product(left.unsqueeze(0), right, masked).select(-2, 0)
    left, right = (_without_dense_dims(each) if is_sparse(each) else each for each in (left, right))
    if not is_sparse(left):
        return _product(right.mT, left.mT, masked).mT.contiguous()
    multiply = _times_dense if masked else _unmasked
    if left.ndim == 2 and not is_sparse(right):
        if right.ndim == 2:
            return multiply(left, right)
        wide = right.movedim(-2, 0)
        return multiply(left, wide.flatten(1)).view(len(left), *wide.shape[1:]).movedim(0, -2).contiguous()
    batch = broadcast_shape("matmul", left.shape[:-2], right.shape[:-2])
    left = broadcast_to(left, (*batch, *left.shape[-2:]))
    right = right.broadcast_to((*batch, *right.shape[-2:]))
    return _times_sparse(left, right) if is_sparse(right) else multiply(left, right)


def _multiplier(name: str, ndims: tuple[int, int] | None, parameter: str) -> Any:
    def multiply(input: Tensor, other: Any = None, **named: Tensor) -> Tensor:
        if named.keys() - {parameter}:
            raise TypeError(f"{name}() got unexpected arguments {sorted(named)}")
        other = named.get(parameter, other)
        _check_factors(name, input, other, ndims)
        return _product(input, other, False)

    return multiply


matmul = RULES["matmul"] = RULES["linalg.matmul"] = _multiplier("matmul", None, "other")
RULES["__rmatmul__"] = lambda input, other: matmul(other, input)
RULES["mm"] = RULES["spmm"] = RULES["dsmm"] = _multiplier("mm", (2, 2), "mat2")
RULES["bmm"], RULES["mv"] = _multiplier("bmm", (3, 3), "mat2"), _multiplier("mv", (2, 1), "vec")


def _plus(name: str, input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    require_tensor(name, input)
    if broadcast_shape(name, input.shape, product.shape) != product.shape:
        raise RuntimeError(
            f"{name}: input of shape {tuple(input.shape)} does not broadcast to {tuple(product.shape)}"
        )
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # which drops NaN too
        return product if is_sparse(input) or not is_sparse(product) else product.to_dense()
    return (input if beta == 1 else input * beta) + product


@rule("addmm")
@_one_op
def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus("addmm", input, RULES["mm"](mat1, mat2), beta, alpha)


@rule("addmv")
@_one_op
def _addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus("addmv", input, RULES["mv"](mat, vec), beta, alpha)


@rule("baddbmm")
@_one_op
def _baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus("baddbmm", input, RULES["bmm"](batch1, batch2), beta, alpha)


@rule("linear")
def _(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(input, weight.t())
    return product if bias is None else product + bias


def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """The product of two matrices, sparse if both are. A sparse factor's gradient is sparse too.

    With `reduce` "mean", "amax" or "amin", that takes the place of the sum over each row's entries.
    """
    _check_factors("sparse.mm", sparse, dense, (2, 2))
    if reduce == "sum":
        return _product(sparse, dense, True)
    if reduce not in ("mean", "amax", "amin", "max", "min"):
        raise RuntimeError(f"sparse.mm: reduce must be 'sum', 'mean', 'amax' or 'amin', got {reduce!r}")
    if not is_sparse(sparse) or is_sparse(dense) or not dense.dtype.is_floating_point:
        raise RuntimeError(f"sparse.mm: reduce={reduce!r} needs a sparse and a dense floating-point matrix")
    return _reduced(_without_dense_dims(sparse), dense, reduce)


@rounds_once(one_dtype=True)
def _reduced(sparse: Tensor, dense: Tensor, reduce: str) -> Tensor:
    pattern = pattern_of(sparse)
    if reduce == "mean":
        return _times_dense(sparse, dense) / pattern.groups().starts.diff().clamp_min(1).unsqueeze(1)
    entries = entries_of(sparse)
    winners = extreme_terms(entries, dense, *pattern.groups(), reduce.endswith("max"))
    if not pattern.count:
        return _times_dense(sparse, dense)
    # An empty row's -1 picks the zeros that are put last.
    factors = cat([entries, entries.new_zeros(1)])[winners]
    rows = cat([pattern.coordinates()[1], winners.new_zeros(1)])[winners]
    return factors * dense.gather(0, rows).where(winners >= 0, 0)


@_one_op
def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1.0, alpha: Any = 1.0) -> Tensor:
    """`beta * mat + alpha * mm(mat1, mat2)`. A sparse factor's gradient is sparse too."""
    _check_factors("sparse.addmm", mat1, mat2, (2, 2))
    return _plus("sparse.addmm", mat, _product(mat1, mat2, True), beta, alpha)


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1.0, alpha: Any = 1.0, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, computed only at the specified elements of `input`."""
    name = "sparse.sampled_addmm"
    parts_of(name, input)
    _check_factors(name, mat1, mat2)
    if is_sparse(mat1) or is_sparse(mat2) or input.dense_dim():
        refuse(name, " as factors, or with dense dimensions")
    shape = (*mat1.shape[:-1], mat2.shape[-1])
    if (
        min(mat1.ndim, mat2.ndim) < 2
        or mat1.shape[:-2] != mat2.shape[:-2]
        or input.shape not in (shape, shape[-2:])
    ):
        raise RuntimeError(
            f"{name}: expected matrices of one batch shape, whose product has the input's shape "
            f"{tuple(input.shape)}, got {tuple(mat1.shape)} and {tuple(mat2.shape)}"
        )
    if input.dtype is not mat1.dtype:
        raise RuntimeError(f"{name}: expected one dtype, got {input.dtype} and {mat1.dtype}")
    result = _sampled_addmm(broadcast_to(input, shape), mat1, mat2, beta, alpha)
    return result if out is None else RULES["out="](name, out, result)


@rounds_once(one_dtype=True)
def _sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: Any, alpha: Any) -> Tensor:
    pattern, entries = distinct(input) if input.is_sparse else (pattern_of(input), entries_of(input))
    products = _sampled(pattern, mat1, mat2.mT)
    return assembled(pattern, _plus("sparse.sampled_addmm", entries, products, beta, alpha))


@rule("hspmm hsmm")
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    _check_factors("hspmm", mat1, mat2, (2, 2))
    parts_of("hspmm", mat1, COO)
    if is_sparse(mat2):
        refuse("hspmm", " as its second factor")
    matrix = _without_dense_dims(mat1)
    rows, columns = pattern_of(matrix).coordinates()
    used, rows = rows.unique(return_inverse=True)
    packed = Pattern(COO, (len(used), len(mat2)), [stack([rows, columns])])
    product = _times_dense(assembled(packed, entries_of(matrix)), mat2)
    return assembled(ordered(mat1.shape[:1], used.unsqueeze(0)), product)


@rule("smm")
def smm(input: Tensor, mat: Tensor) -> Tensor:
    return _without_dense_dims(hspmm(input, mat))


@rule("sspaddmm")
@_one_op
def _sspaddmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    parts_of("sspaddmm", input, COO)
    return _plus("sspaddmm", input, smm(mat1, mat2), beta, alpha).coalesce()
