"""Half-precision distributions, which compute on a float32 twin and round each result once."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from eagerflow._core.dispatch.precision import tensors_among, uncast, widened
from eagerflow._core.dispatch.rounding import rounded
from eagerflow._core.homes import is_built_in
from eagerflow._core.mode import local
from eagerflow._core.values.dtype import HALVES, dtype
from eagerflow._core.values.spec import USED_HALVES, promoted_dtype
from eagerflow._core.values.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])


class Parametrized:
    """A distribution or a transform: its attributes are its parameters, and its parts."""

    _cache_size = 0
    _ef_sample_dtype: dtype | None = None  # of a twin: what the value that it is given was widened from
    # By attribute: a tensor that was rounded from float32, its version then, and what it was rounded from.
    _ef_unrounded: dict[str, tuple[Tensor, int, Tensor]] | None = None

    def _ef_rounded_attribute(self, name: str, exact: Tensor, target: dtype) -> Tensor:
        """`exact` in the target dtype. Twins get `exact` itself, while that is still the attribute `name`."""
        value: Tensor = rounded(exact, target)
        if value is not exact:
            self._ef_unrounded = {**(self._ef_unrounded or {}), name: (value, value._version, exact)}
        return value

    def _ef_exact(self, name: str) -> Any:
        """An attribute in at least float32."""
        value = getattr(self, name)
        tensor, version, exact = (self._ef_unrounded or {}).get(name, (None, 0, None))
        return (
            exact if tensor is not None and tensor is value and tensor._version == version else widened(value)
        )


def _collect(values: Iterable[Any], found: list[Tensor], nested: bool = False) -> bool:
    """Gather the tensors. False if there is a part for which no copy can stand in.

    A user's part may hold layers of its own, and a cache knows its tensors by identity.
    """
    for each in values:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, Parametrized):
            if nested and (each._cache_size or not is_built_in(type(each))):
                return False
            if not _collect(vars(each).values(), found, True):
                return False
        elif type(each) is list and not _collect(each, found, nested):
            return False
    return True


def _twin(value: Any, sample_dtype: dtype | None = None) -> Any:
    """A tensor, distribution or transform in at least float32."""
    if type(value) is list:
        return [_twin(each, sample_dtype) for each in value]
    if not isinstance(value, Parametrized):
        return widened(value)
    result = copy.copy(value)
    vars(result).update({name: _twin(value._ef_exact(name), sample_dtype) for name in vars(value)})
    result._ef_sample_dtype = sample_dtype
    return result


def on_twins(function: _F) -> _F:
    """`rounds_once` for a function of distributions and transforms, which autocast leaves unchanged."""

    @functools.wraps(function)
    def composition(*arguments: Any, **keywords: Any) -> Any:
        if not USED_HALVES and local.mode.autocast is None:
            return function(*arguments, **keywords)
        given = *arguments, *keywords.values()
        found: list[Tensor] = []
        if not _collect(given, found):
            return function(*arguments, **keywords)
        if not any(each.dtype in HALVES for each in found):
            return uncast(function, *arguments, **keywords)
        half = next((each.dtype for each in tensors_among(given) if each.dtype in HALVES), None)
        wide = {name: _twin(each, half) for name, each in keywords.items()}
        result = uncast(function, *_twin(list(arguments), half), **wide)
        return rounded(result, promoted_dtype(*(each._ef_memory.spec for each in found)))

    return cast(_F, composition)
