"""The largest and smallest elements, and where they are. NaN is both; of equal elements the first wins."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.dispatch.declaration import op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.mode import InPlace
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import Ints, Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.pointwise.arithmetic import maximum, minimum
from eagerflow._ops.reduce.folds import _amax, _amin, reduced_shape
from eagerflow._ops.reduce.sort import _searched_dims, ranked


def _position(input: Spec, dims: Ints, keepdim: bool) -> Spec:
    """`dims` is one dimension, or all of them for a position in the flattened input."""
    return input.like(reduced_shape(input.shape, dims, keepdim), dtypes.int64)


_argmax, _argmin = (op(InPlace.NONE, Kind.REDUCTION, name=name)(_position) for name in ("argmax", "argmin"))


@public(out=True)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first largest element is along `dim`, by default in the flattened input.

    The result is int64. It lacks that dimension or, with `keepdim`, has it with size 1.

    >>> scores = torch.tensor([[0.1, 0.9], [0.8, 0.2]])
    >>> scores.argmax(dim=1)
    tensor([1, 0])
    """
    return _argmax(input, _searched_dims("argmax", input, dim), bool(keepdim))


@public(out=True)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first smallest element is along `dim`, by default in the flattened input."""
    return _argmin(input, _searched_dims("argmin", input, dim), bool(keepdim))


@op(InPlace.NONE, Kind.REDUCTION, outputs=("values", "indices"))
def _extreme(input: Spec, dims: Ints, keepdim: bool, largest: bool) -> tuple[Spec, Spec]:
    """Along one dimension, or none of a 0-d tensor."""
    return input.like(reduced_shape(input.shape, dims, keepdim)), _position(input, dims, keepdim)


@_extreme.gradient("input")
def _(grad: Tensor, indices: Tensor, input_spec: Spec, dims: Ints, keepdim: bool) -> Tensor:
    if not dims:
        return grad
    if not keepdim:
        grad, indices = grad.unsqueeze(dims[0]), indices.unsqueeze(dims[0])
    return grad.new_zeros(input_spec.shape).scatter_(dims[0], indices, grad)


def _max_or_min(name: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    of_all, of_pairs = (_amax, maximum) if name == "max" else (_amin, minimum)
    if isinstance(dim, Tensor) and other is None:
        dim, other = None, dim
    if other is not None:
        if dim is not None or keepdim:
            raise TypeError(f"{name}: pass another tensor, or dim and keepdim, not both")
        return of_pairs(input, other)
    dims = _searched_dims(name, input, dim)
    if dim is None:
        return of_all(input, dims, bool(keepdim))
    return ranked(name, _extreme(input, dims, bool(keepdim), name == "max"))


@public(out=True, flag=InPlace.NONE)
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with `dim`, `(values, indices)` along it; with a second tensor, `maximum`.

    Args:
        dim: One dimension. For several, or for the values alone, use `amax`.
        keepdim: Whether it stays, with size 1.
        other: A tensor that broadcasts with the input, in place of `dim`.

    >>> values, indices = torch.tensor([[1, 9], [4, 2]]).max(dim=1)
    >>> values, indices
    (tensor([9, 4]), tensor([1, 0]))
    """
    return _max_or_min("max", input, dim, keepdim, other)


@public(out=True, flag=InPlace.NONE)
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with `dim`, `(values, indices)` along it; with a second tensor, `minimum`."""
    return _max_or_min("min", input, dim, keepdim, other)
