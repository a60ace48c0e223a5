"""Elementwise writes by a Python function. They are slow, and record nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.api import public
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor


def _mapped(name: str, function: Callable[..., Any], input: Tensor, *others: Tensor) -> Tensor:
    for each in (input, *others):
        require_tensor(name, each, "tensor")
        if each.requires_grad or not each.is_cpu:
            raise RuntimeError(f"{name}: expected CPU tensors that need no gradient; use detach().cpu()")
    columns = [each.expand_as(input).flatten().tolist() for each in (input, *others)]
    return input.copy_(input.new_tensor(list(map(function, *columns))).view_as(input))


@public(function=False, shortcuts=False)
def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by `callable(element)`."""
    return _mapped("apply_", callable, input)


@public(function=False, shortcuts=False)
def map_(input: Tensor, other: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """Replace each element by `callable` of it and of that of `other`, which broadcasts."""
    return _mapped("map_", callable, input, other)


@public(function=False, shortcuts=False)
def map2_(input: Tensor, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Tensor:
    """`map_` with two other tensors."""
    return _mapped("map2_", callable, input, x, y)
