"""Process-wide switches that the user sets, and that a GPU's planners read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# A backend whose plans depend on the switches asks here to be told of changes.
on_change: list[Callable[[], None]] = []


class Switches:
    cudnn_enabled = True
    cudnn_benchmark = False
    cudnn_deterministic = False
    cudnn_tf32 = True
    matmul_precision = "highest"
    float16_reduction = True
    bfloat16_reduction = True
    deterministic = False
    warn_only = False

    def __setattr__(self, name: str, value: Any) -> None:
        if value != getattr(self, name):
            super().__setattr__(name, value)
            for notify in on_change:
                notify()


switches = Switches()


def switch(name: str) -> Any:
    """A property that reads and sets one of the boolean switches."""
    return property(lambda _: getattr(switches, name), lambda _, value: setattr(switches, name, bool(value)))
