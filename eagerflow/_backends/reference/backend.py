"""How a NumPy function becomes a kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from eagerflow._backends.reference import blas, float8
from eagerflow._core.dispatch.backends import Backend
from eagerflow._core.values.dtype import FLOAT8
from eagerflow._core.values.spec import Spec

_F = TypeVar("_F", bound=Callable[..., Any])


def _plan(name: str, planner: Callable[..., Any], *arguments: Any) -> Any:
    for each in arguments:
        if isinstance(each, Spec) and each.dtype in FLOAT8:
            return float8.plan(name, planner, arguments)
    return planner(*arguments)


class _Reference(Backend):
    """Its kernels take any dtype that NumPy computes in. NumPy would try float8 too, and round each step."""

    def planner(self, *op_names: str, empty: bool = True) -> Callable[[_F], _F]:
        def register(planner: _F) -> _F:
            for name in op_names:
                Backend.planner(self, name, empty=empty)(partial(_plan, name, planner))
            return planner

        return register


reference = _Reference("reference", rank=100, with_room=blas.with_room)


# Ops whose kernels call what only the host has. A device's tensors are copied there, with a warning.
ON_HOST: set[str] = set()


def kernel(function: _F) -> _F:
    """Register `function(*arguments, *outputs)` for every signature of the op of its name."""
    reference.planner(function.__name__.strip("_"))(lambda *specs: function)
    return function


def host_kernel(function: _F) -> _F:
    """A `kernel` that CuPy cannot follow."""
    ON_HOST.add(function.__name__.strip("_"))
    return kernel(function)
