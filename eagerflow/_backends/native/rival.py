"""Leaving a product or a convolution to oneDNN, where that is there and quicker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._backends.onednn.backend import accepts_product, onednn
from eagerflow._core.values.spec import Spec


def has_rival(output: Spec) -> bool:
    """Whether oneDNN is there to make this. Ask last, since that loads it."""
    return onednn.enabled and accepts_product(output)


def unless_outdone(plan: Callable[..., bytes], output: Spec, *arguments: Any) -> bytes:
    """A planner's answer. It first declines what oneDNN does faster, so that only then is that loaded."""
    if found := plan(True, output, *arguments):
        return found
    return found if has_rival(output) else plan(False, output, *arguments)
