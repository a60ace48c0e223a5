"""The loops of sparse products, on the dense arrays that hold a sparse matrix.

Its entries come in **groups**, one for each row: those from `starts[row]` to `starts[row + 1]`. The k-th
lies in `columns[k]` and has the value `values[order[k]]`, or with no order `values[k]`. The three `back_`
arrays say the same of the transpose, and only gradients read them.
"""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.plan import OnComplex
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.dispatch.registry import Cast, Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values.dtype import int64
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange
from eagerflow._ops.reduce.binning import searchsorted


@op(InPlace.NONE, Kind.OPAQUE, outputs=("starts", "grouped", "order"), differentiable=False)
def group_entries(rows: Spec, columns: Spec, count: int) -> tuple[Spec, Spec, Spec]:
    """The groups of a matrix of `count` rows. Within one, entries keep their order."""
    return rows.like((count + 1,)), rows.like(), rows.like()


@group_entries.composition
def _(rows: Tensor, columns: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    ascending, order = rows.sort(stable=True)
    return searchsorted(ascending, arange(count + 1, device=rows.device)), columns[order], order


def _rows_of(starts: Tensor, columns: Tensor) -> Tensor:
    return searchsorted(starts, arange(len(columns), device=starts.device), right=True) - 1


def _terms(values: Tensor, dense: Tensor, columns: Tensor, order: Tensor | None) -> Tensor:
    return widened(dense)[columns] * widened(values if order is None else values[order]).unsqueeze(1)


def _check_alike(first: Spec, second: Spec) -> None:
    if first.dtype is not second.dtype:
        raise RuntimeError(
            f"sparse product: expected factors of one dtype, got {first.dtype} and {second.dtype}; "
            "convert one with .to()"
        )


_PRODUCT: dict[str, Any] = {"autocast": Cast.LOWER, "on_complex": OnComplex.HOLOMORPHIC}


@op(InPlace.NONE, Kind.LINEAR, multiply_adds=lambda out, values, *_: values.numel * out.shape[1], **_PRODUCT)
def sparse_product(
    values: Spec,
    dense: Spec,
    starts: Spec,
    columns: Spec,
    order: Spec | None,
    back_starts: Spec | None,
    back_columns: Spec | None,
    back_order: Spec | None,
) -> Spec:
    """The sparse matrix times a dense one."""
    _check_alike(values, dense)
    return dense.like((starts.numel - 1, dense.shape[1]))


@sparse_product.composition
def _(values: Tensor, dense: Tensor, starts: Tensor, columns: Tensor, order: Any, *back: Any) -> Tensor:
    terms = _terms(values, dense, columns, order)
    sums = terms.new_zeros(len(starts) - 1, dense.shape[1])
    return sums.index_add_(0, _rows_of(starts, columns), terms).to(dense.dtype)


@op(InPlace.NONE, Kind.LINEAR, multiply_adds=lambda out, left, *_: out.numel * left.shape[1], **_PRODUCT)
def sampled_product(
    left: Spec,
    right: Spec,
    starts: Spec,
    columns: Spec,
    order: Spec | None,
    back_starts: Spec | None,
    back_columns: Spec | None,
    back_order: Spec | None,
) -> Spec:
    """The elements of `left @ right.T` at the entries, as their values."""
    _check_alike(left, right)
    return left.like(columns.shape)


@sampled_product.composition
def _(left: Tensor, right: Tensor, starts: Tensor, columns: Tensor, order: Any, *back: Any) -> Tensor:
    dots = (widened(left)[_rows_of(starts, columns)] * widened(right)[columns]).sum(1).to(left.dtype)
    return dots if order is None else dots.new_zeros(len(dots)).index_copy_(0, order, dots)


def _transposed_product(values: Tensor, dense: Tensor, *groups: Any) -> Tensor:
    return sparse_product(values, dense, *groups[3:], *groups[:3])


_GROUPS = "starts", "columns", "order", "back_starts", "back_columns", "back_order"
sparse_product.gradients(
    values=(sampled_product, "dense", *_GROUPS),
    dense=(lambda grad, values, *groups: _transposed_product(values, grad, *groups), "values", *_GROUPS),
)
sampled_product.gradients(
    left=(sparse_product, "right", *_GROUPS), right=(_transposed_product, "left", *_GROUPS)
)


@op(InPlace.NONE, Kind.OPAQUE, differentiable=False)
def extreme_terms(
    values: Spec, dense: Spec, starts: Spec, columns: Spec, order: Spec | None, largest: bool
) -> Spec:
    """For each element of the product, the index into `values` of its extreme term; -1 in an empty row.

    Of equal terms the first wins, as the first NaN does.
    """
    _check_alike(values, dense)
    return dense.like((starts.numel - 1, dense.shape[1]), int64)


@extreme_terms.composition
def _(values: Tensor, dense: Tensor, starts: Tensor, columns: Tensor, order: Any, largest: bool) -> Tensor:
    terms, shape = _terms(values.detach(), dense.detach(), columns, order), (len(starts) - 1, dense.shape[1])
    rows, places = _rows_of(starts, columns), arange(len(columns), device=dense.device)
    spread, fold = rows.unsqueeze(1).expand(terms.shape), "amax" if largest else "amin"
    best = terms.new_zeros(shape).scatter_reduce_(0, spread, terms, fold, include_self=False)
    candidates = places.unsqueeze(1).where((terms == best[rows]) | terms.isnan(), len(places))
    firsts = places.new_full(shape, len(places)).scatter_reduce_(0, spread, candidates, "amin")
    entries = places.new_full((len(places) + 1,), -1)
    entries[:-1] = places if order is None else order
    return entries[firsts]
