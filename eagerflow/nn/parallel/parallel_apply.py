"""Calling one module on each device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import eagerflow as ef

__all__ = ["parallel_apply"]


def parallel_apply(
    modules: Sequence[Any],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Sequence[Any] | None = None,
) -> list[Any]:
    """Each module's result for its own arguments, with its GPU as the current one. They start in turn."""
    results, count = [], len(modules)
    calls = zip(modules, inputs, kwargs_tup or [{}] * count, devices or [None] * count, strict=True)
    for module, arguments, keywords, place in calls:
        on_gpu = place is not None and ef.device(place).type == "cuda"
        with ef.cuda.device(place) if on_gpu else nullcontext():
            arguments = arguments if isinstance(arguments, (list, tuple)) else (arguments,)
            results.append(module(*arguments, **keywords))
    return results
