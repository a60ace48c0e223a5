"""Winograd's method for 3x3 convolutions: about twice as fast, and it rounds a little more."""

from collections.abc import Iterator
from contextlib import contextmanager

from eagerflow._backends.native.winograd import winograd as _backend

__all__ = ["flags", "is_enabled", "set_enabled"]


def is_enabled() -> bool:
    """Whether it may be chosen. `EAGERFLOW_WINOGRAD=0` starts a process with it off."""
    return _backend.enabled


def set_enabled(enabled: bool) -> None:
    """Turn it on or off, on all threads. When off, the direct method runs."""
    _backend.set_enabled(bool(enabled))


@contextmanager
def flags(enabled: bool = False) -> Iterator[None]:
    """`set_enabled` for a block."""
    before = is_enabled()
    set_enabled(enabled)
    try:
        yield
    finally:
        set_enabled(before)
