"""The default generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from eagerflow._core.device import as_device
from eagerflow._ops.generator import (
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state",
]  # fmt: skip


@contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """Put the default generator back, after a block, in the state that it had before."""
    for each in devices or () if enabled else ():
        as_device(f"{device_type}:{each}" if isinstance(each, int) else each)
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
