"""The default generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from eagerflow._core.values.device import as_device
from eagerflow._ops.create.generator import (
    default_generator,
    forked,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state",
    "thread_safe_generator",
]  # fmt: skip


@contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """In a block, this thread draws from and seeds a copy of the default generator, which is then dropped."""
    for each in devices or () if enabled else ():
        as_device(f"{device_type}:{each}" if isinstance(each, int) else each)
    with forked() if enabled else nullcontext():
        yield


def thread_safe_generator() -> None:
    """The generator for a transform to draw from: None, the default one, since no worker is a thread."""
