"""How a NumPy function becomes a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from eagerflow._backends.reference import blas
from eagerflow._core.dispatch.backends import Backend

_F = TypeVar("_F", bound=Callable[..., Any])

reference = Backend("reference", rank=100, room=blas.room)


def kernel(function: _F) -> _F:
    """Register `function(*arguments, *outputs)` for every signature of the op of its name."""
    reference.planner(function.__name__.strip("_"))(lambda *specs: function)
    return function
