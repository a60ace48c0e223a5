"""Sums, norms and softmax."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.spec import Ints
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_floating, wrap_dim, wrap_dims
from eagerflow._ops.create.filled import arange
from eagerflow._ops.shape.joins import cat
from eagerflow.sparse._entries import (
    Term,
    assembled,
    distinct,
    entries_of,
    in_layout,
    joined,
    merged,
    recorded,
    sampled,
    summed_into,
)
from eagerflow.sparse._pattern import COO, ordered
from eagerflow.sparse._shape import unsqueeze
from eagerflow.sparse._tensor import RULES, is_sparse, parts_of, pattern_of, refuse, rule


def _dims(name: str, input: Tensor, dim: Any) -> Ints:
    dims = () if dim is None else wrap_dims(name, dim, input.ndim)
    return tuple(sorted(dims if dims and input.ndim else range(input.ndim)))


def _summed(input: Tensor, dims: Ints, dtype: DType | None) -> Tensor:
    """As coalesced COO, even with no sparse dimension left."""
    own = pattern_of(input)
    pattern, entries = (own, entries_of(input)) if input.dtype._inexact else distinct(input)
    dtype, depth = entries[:0].sum(dtype=dtype).dtype, len(pattern.shape)
    entries = widened(entries.to(dtype))
    if inner := [dim - depth + 1 for dim in dims if dim >= depth]:
        entries = entries.sum(inner, dtype=entries.dtype)
    outer = tuple(dim for dim in dims if dim < depth)
    if len(outer) == depth and pattern.count:
        first = ordered((), pattern.indices[0].new_zeros(0, 1).long())
        return assembled(first, entries.sum(0, True).to(dtype))
    pattern, entries = merged(pattern.without(outer), entries)
    return assembled(pattern, entries.to(dtype, copy=True))


def sum(input: Tensor, dim: Any = None, dtype: DType | None = None) -> Tensor:
    """The sum over some dimensions, or all. It is dense if no sparse dimension is left, and else COO.

    Its gradient is sparse, with the input's entries.
    """
    parts_of("sparse.sum", input)
    result = _summed(input, _dims("sparse.sum", input, dim), dtype)
    return result if result.sparse_dim() else result.to_dense()


@rule("sum")
def _(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    dims, own, shape = _dims("sum", input, dim), pattern_of(input), input.shape
    result = _summed(input.detach(), dims, dtype)
    ones = [1 if at in dims else size for at, size in enumerate(shape)]
    if not result.sparse_dim() and (own.layout is COO or not keepdim):
        result = result.to_dense().view(ones) if keepdim else result.to_dense()
    elif keepdim:
        pattern, entries = pattern_of(result), entries_of(result)
        for each in dims:
            entries = entries.unsqueeze(each - len(own.shape) + 1) if each >= len(own.shape) else entries
        result = assembled(pattern, entries)
        for each in dims:
            result = unsqueeze(result, each) if each < len(own.shape) else result
        if own.layout is not COO and not own.batch and not own.block:
            result = in_layout(result, own.layout)

    def backward(total: Any) -> list[list[Term]]:
        gradient = total if isinstance(total, Tensor) else total.whole()
        return [[Term.of(gradient.reshape(ones).expand(shape))]]

    return recorded("sum", result, [input], backward)


def _normalized(name: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    parts_of(f"sparse.{name}", input)
    dim, input = wrap_dim(f"sparse.{name}", dim, input.ndim), input.to(dtype)
    require_floating(f"sparse.{name}", input.dtype)
    pattern, entries = distinct(input)
    if dim >= len(pattern.shape):
        return assembled(pattern, getattr(entries, name)(dim - len(pattern.shape) + 1 if input.ndim else 0))
    merge, wide = pattern.without((dim,)).merge(), widened(entries)
    count = pattern.count if merge is None else merge.pattern.count
    lines = arange(count, device=input.device) if merge is None else merge.slots
    spread = lines.view(-1 if count else 0, *[1] * (wide.ndim - 1)).expand(wide.shape)
    largest = wide.new_full((count, *wide.shape[1:]), -math.inf).scatter_reduce_(
        0, spread, wide.detach(), "amax"
    )
    shifted = wide - largest.index_select(0, lines)
    powers = shifted.exp()
    totals = summed_into(powers, lines, count)
    result = (
        powers / totals.index_select(0, lines)
        if name == "softmax"
        else shifted - totals.log().index_select(0, lines)
    )
    return assembled(pattern, result.to(input.dtype))


def softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The softmax along `dim` of the specified elements. The others count as minus infinity."""
    return _normalized("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, at the specified elements."""
    return _normalized("log_softmax", input, dim, dtype)


def elements(input: Tensor) -> Tensor:
    """The specified elements, each once, and one zero for all the others, if there are any."""
    flat = distinct(input)[1].flatten()
    return flat if len(flat) == input.numel() else cat([flat, flat.new_zeros(1)])


@rule("norm native_norm")
def _norm(input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    p = 2 if p in ("fro", None) else p
    if isinstance(p, str) or len(_dims("norm", input, dim)) < input.ndim:
        refuse("norm", ", but for a vector norm of all the elements")
    result = elements(input).norm(p, dtype=dtype)
    return result.view([1] * input.ndim) if keepdim else result


RULES["linalg.vector_norm"] = lambda x, ord=2, dim=None, keepdim=False, *, dtype=None: _norm(
    x, ord, dim, keepdim, dtype
)


def _of_all(name: str) -> Any:
    def apply(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if arguments or keywords:
            refuse(name, " along a dimension")
        return getattr(elements(input), name)()

    return apply


def _of_one(name: str) -> Any:
    def apply(input: Tensor) -> Any:
        if input.numel() != 1:
            raise RuntimeError(
                f"{name.strip('_')}: expected a tensor of one element, got shape {tuple(input.shape)}"
            )
        return getattr(input.detach().to_dense(), name)()

    return apply


RULES.update({name: _of_all(name) for name in ("all", "any", "count_nonzero")})
RULES.update({name: _of_one(name) for name in ("__bool__", "__float__", "__int__", "is_nonzero", "item")})


@rule("aligned")
def aligned(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The elements of each, wherever either specifies one."""
    either = joined([first.detach(), second.detach()])
    pattern = merged(pattern_of(either), entries_of(either))[0]
    return sampled(first, pattern), sampled(second, pattern)


@rule("equal")
def _(input: Tensor, other: Tensor) -> bool:
    if not is_sparse(input) or not is_sparse(other):
        refuse("equal", " together with dense ones")
    return input.shape == other.shape and Tensor.equal(*aligned(input, other))
