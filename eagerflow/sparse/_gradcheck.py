"""Checking the gradients of functions of sparse tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow.sparse._entries import assembled, distinct, in_layout
from eagerflow.sparse._tensor import is_sparse, pattern_of, rule


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


@rule("on_entries")
def _on_entries(func: Callable[..., Any], inputs: Sequence[Any], masked: bool) -> tuple[Any, tuple[Any, ...]]:
    """A function and inputs that are dense, wherever there are gradients."""
    given, patterns = list(inputs), {}
    for at, each in enumerate(given):
        if is_sparse(each) and each.requires_grad:
            own, each = pattern_of(each), each.detach()
            if not masked:
                every = each.new_ones(each.shape).to_sparse(len(own.shape))
                each = in_layout(each.to_dense().sparse_mask(every), own.layout, own.block)
            patterns[at], entries = distinct(each)
            given[at] = entries.clone().requires_grad_()

    def on_entries(*values: Any) -> Any:
        arguments = (
            assembled(patterns[at], each) if at in patterns else each for at, each in enumerate(values)
        )
        results = _as_tuple(func(*arguments))
        return tuple(each.to_dense(masked_grad=masked) if is_sparse(each) else each for each in results)

    return on_entries, tuple(given)


def as_sparse_gradcheck(gradcheck: Callable[..., Any]) -> Callable[..., Any]:
    """`gradcheck` or `gradgradcheck`, for a function that takes or gives sparse tensors.

    With `masked=True` only the specified elements of an input are varied, and otherwise all.
    """

    def check(
        func: Callable[..., Any], inputs: Any, *arguments: Any, masked: bool = False, **keywords: Any
    ) -> Any:
        return gradcheck(*_on_entries(func, _as_tuple(inputs), masked), *arguments, **keywords)

    return check
