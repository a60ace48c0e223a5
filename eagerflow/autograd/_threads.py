"""The permission to run backward on other threads."""

from __future__ import annotations

import threading


class _Permission(threading.local):
    given = True


_permission = _Permission()


class set_multithreading_enabled:
    """Permit or forbid it, at once or for a block. Backward stays on the calling thread in either case."""

    def __init__(self, mode: bool) -> None:
        self.prev, self.mode, _permission.given = _permission.given, mode, bool(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _permission.given = self.prev


def is_multithreading_enabled() -> bool:
    """What this thread last gave `set_multithreading_enabled`."""
    return _permission.given
