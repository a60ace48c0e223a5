"""`functionalize`, and a look inside a transform's tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.functional import Functional
from eagerflow._interpreters.levels import held_by
from eagerflow.utils._pytree import tree_map, tree_map_only


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """`func`, with its writes turned into ops that make new tensors. Written inputs are updated at the end.

    With `remove="mutations_and_views"` ops read copies of views, and no result is a view.
    """
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(
            f"functionalize: remove must be 'mutations' or 'mutations_and_views', got {remove!r}"
        )

    @functools.wraps(func)
    def without_writes(*args: Any, **kwargs: Any) -> Any:
        level, lifted = Functional(remove == "mutations"), {}

        def own(input: Tensor) -> Tensor:
            if id(input) not in lifted:
                lifted[id(input)] = level.lifted(input)
            return lifted[id(input)]

        own_args, own_kwargs = tree_map_only(Tensor, own, (args, kwargs))
        with level.entered():
            result = func(*own_args, **own_kwargs)
        return tree_map(level.lower, result)

    return without_writes


def debug_unwrap(tensor: Tensor, *, recurse: bool = True) -> Tensor:
    """For looking at: what a transform's tensor stands for, such as the values of all samples."""
    while (held := held_by(tensor)) is not None:
        with held.level.beneath():
            tensor = held.level.lower(tensor)
        if not recurse:
            break
    return tensor
