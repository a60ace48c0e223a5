"""The wrapper that makes a composition round once, as a single op does."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from eagerflow._core.dispatch.precision import autocasting, converted, tensors_among, widened
from eagerflow._core.dispatch.registry import Cast
from eagerflow._core.dispatch.writes import deliver
from eagerflow._core.mode import local
from eagerflow._core.values.dtype import HALVES, dtype
from eagerflow._core.values.spec import USED_HALVES, promoted_dtype
from eagerflow._core.values.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])


def _holds_half(values: Iterable[Any]) -> bool:
    for each in values:
        if isinstance(each, Tensor):
            if each._ef_memory.spec.dtype in HALVES:
                return True
        elif isinstance(each, (list, tuple)) and _holds_half(each):
            return True
    return False


def rounded(result: Any, target: dtype) -> Any:
    """A result with each floating-point tensor in it rounded, if `target` is half precision."""
    if target not in HALVES:
        return result
    return converted(result, lambda each: each.to(target) if each.dtype.is_floating_point else each)


@overload
def rounds_once(function: _F, *, autocast: Cast | None = None, one_dtype: bool = False) -> _F: ...
@overload
def rounds_once(*, autocast: Cast | None = None, one_dtype: bool = False) -> Callable[[_F], _F]: ...
def rounds_once(function: Any = None, *, autocast: Cast | None = None, one_dtype: bool = False) -> Any:
    """Make a composition one op: to autocast, as `autocasting` does, and to half precision.

    The function never sees a half tensor. It gets float32 copies, and its results are rounded to the dtype
    that its arguments promote to; so are its gradients. It must write no argument but `out`, and the
    wrapper holds its arguments, so it reuses none. With `one_dtype`, mixed dtypes are left for it to refuse.
    """
    if function is None:
        return functools.partial(rounds_once, autocast=autocast, one_dtype=one_dtype)
    name = function.__name__.lstrip("_")
    parameters = inspect.signature(function).parameters.values()
    if any(
        each.name == "inplace" or (each.name == "out" and each.kind != each.KEYWORD_ONLY)
        for each in parameters
    ):
        raise TypeError(f"rounds_once: {name} would write into a copy; wrap only the part that computes")

    def in_float32(*arguments: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None)
        specs = [each._ef_memory.spec for each in tensors_among((*arguments, *keywords.values()))]
        floating = {each.dtype for each in specs if each.dtype.is_floating_point}
        if floating.isdisjoint(HALVES) or (one_dtype and len(floating) > 1):
            result = function(*arguments, **keywords)
        else:
            wide, wide_keywords = converted((arguments, keywords), widened)
            result = rounded(function(*wide, **wide_keywords), promoted_dtype(*specs))
        return result if out is None else deliver(name, out, result, arguments)

    general = autocasting(autocast)(in_float32)

    @functools.wraps(function)
    def composition(*arguments: Any, **keywords: Any) -> Any:
        if local.mode.autocast or (USED_HALVES and _holds_half((*arguments, *keywords.values()))):
            return general(*arguments, **keywords)
        return function(*arguments, **keywords)

    return composition
