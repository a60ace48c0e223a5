"""Walks over nested arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import eagerflow as ef


def rebuilt(value: Any, fn: Callable[[Any], Any], as_list: type, as_dict: type) -> Any:
    if isinstance(value, dict):
        return as_dict({key: rebuilt(item, fn, as_list, as_dict) for key, item in value.items()})
    if isinstance(value, slice):
        return slice(*rebuilt((value.start, value.stop, value.step), fn, as_list, as_dict))
    if not isinstance(value, (tuple, list)):
        return fn(value)
    items = [rebuilt(each, fn, as_list, as_dict) for each in value]
    if isinstance(value, list):
        return as_list(items)
    if isinstance(value, ef.Size) and all(type(item) is int for item in items):
        return ef.Size(items)
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def map_aggregate(a: Any, fn: Callable[[Any], Any]) -> Any:
    """A nest of tuples, lists, dicts and slices, with `fn` applied to all else in it."""
    return rebuilt(a, fn, list, dict)


def leaves_of(nest: Any, kind: type) -> list[Any]:
    """The instances of `kind` in a nest."""
    found: list[Any] = []
    map_aggregate(nest, lambda each: found.append(each) if isinstance(each, kind) else None)
    return found
