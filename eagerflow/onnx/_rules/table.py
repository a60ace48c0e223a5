"""The table of translations, by the names of ops.

A rule gets the graph and then the op's arguments, with a `Value` for each tensor. It gives a value for each
output (None for one that it lacks), or for each argument that the op writes. They are cast afterwards.
Sizes go into the graph as plain numbers: those that follow the inputs' sizes are found out later.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        RULES.update(dict.fromkeys(names or [function.__name__.lstrip("_")], function))
        return function

    return register
