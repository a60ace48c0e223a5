"""Checking the gradients of functions of sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow.sparse._entries import assembled, distinct, in_layout
from eagerflow.sparse._tensor import is_sparse, pattern_of


def as_sparse_gradcheck(gradcheck: Callable[..., Any]) -> Callable[..., Any]:
    """`gradcheck` or `gradgradcheck`, for a function that takes or gives sparse tensors.

    With `masked=True` only the specified elements of an input are varied, and otherwise all.
    """

    def check(func: Callable[..., Any], inputs: Any, *arguments: Any, masked: bool = False, **keywords: Any) -> Any:
        given = list(inputs) if isinstance(inputs, (tuple, list)) else [inputs]
        patterns = {}
        for at, each in enumerate(given):
            if is_sparse(each) and each.requires_grad:
                own, each = pattern_of(each), each.detach()
                if not masked:
                    every = each.new_ones(each.shape).to_sparse(len(own.shape))
                    each = in_layout(each.to_dense().sparse_mask(every), own.layout, own.block)
                patterns[at], entries = distinct(each)
                given[at] = entries.clone().requires_grad_()

        def on_entries(*values: Any) -> Any:
            result = func(*(assembled(patterns[at], each) if at in patterns else each for at, each in enumerate(values)))
            results = result if isinstance(result, (tuple, list)) else [result]
            return tuple(each.to_dense(masked_grad=masked) if is_sparse(each) else each for each in results)

        return gradcheck(on_entries, tuple(given), *arguments, **keywords)

    return check
