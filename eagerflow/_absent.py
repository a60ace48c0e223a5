"""What the module of an accelerator answers while it has no device."""

from __future__ import annotations

from typing import Any


def is_available() -> bool:
    """Whether there is a device of this kind: False."""
    return False


def is_built() -> bool:
    """Whether eagerflow has a backend for this kind of device: False."""
    return False


def device_count() -> int:
    """The number of devices of this kind: 0."""
    return 0


def manual_seed(seed: int) -> None:
    """Seed the devices' generators, of which there are none."""


def seed() -> None:
    """Seed the devices' generators at random, of which there are none."""


def empty_cache() -> None:
    """Give back the devices' cached memory, of which there is none."""


def synchronize(device: Any = None) -> None:
    """Wait for the devices' work, of which there is none."""
