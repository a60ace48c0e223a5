"""Functions that tracers and subclasses see as one call, as they see torchvision's compiled ops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from eagerflow._core.dispatch.api import exposed

_F = TypeVar("_F", bound=Callable[..., Any])


def one_call(function: _F) -> _F:
    return cast(_F, exposed(function, function.__module__, function.__name__, shortcuts=False))
