"""PyTorch's second implementation of attention layers. There is one here, which satisfies either setting."""

__all__ = ["get_fastpath_enabled", "set_fastpath_enabled"]

_enabled = True


def get_fastpath_enabled() -> bool:
    """What `set_fastpath_enabled` was last given."""
    return _enabled


def set_fastpath_enabled(value: bool) -> None:
    """Allow or forbid a path that skips padded positions, which is never taken."""
    global _enabled
    _enabled = bool(value)
