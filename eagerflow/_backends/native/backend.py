"""The backends that the planners in this package register with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagerflow._backends.native import library
from eagerflow._core.dispatch.backends import Backend, Run, second_choice
from eagerflow._core.launch import launch

native = Backend("native", rank=10, available=library.available)
# Asked after oneDNN: for what that does as well or better, where it is absent or declines.
fallback = Backend("native", rank=30, available=library.available)


class Otherwise:
    """A kernel's `refuse` that leaves the call to the next backend, which is asked only then."""

    __slots__ = ("arguments", "name", "run")

    def __init__(self, name: str, arguments: Sequence[Any]) -> None:
        self.name, self.arguments = name, arguments
        self.run: Run | None = None

    def __call__(self, _: int, *values: Any) -> None:
        if self.run is None:
            self.run = second_choice(self.name, native, (), self.arguments)
        launch(self.run, list(values))
