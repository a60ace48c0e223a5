"""How much the ranks say of their calls."""

from __future__ import annotations

import enum
import os
import sys


class DebugLevel(enum.Enum):
    """With `DETAIL`, a rank prints each collective call. That ranks agree is checked at every level."""

    OFF, INFO, DETAIL = range(3)


_level: DebugLevel | None = None


def get_debug_level() -> DebugLevel:
    """At first, that of $TORCH_DISTRIBUTED_DEBUG."""
    if _level is None:
        set_debug_level_from_env()
    return DebugLevel(_level)


def set_debug_level(level: DebugLevel, /) -> None:
    """Choose it for this process."""
    global _level
    if not isinstance(level, DebugLevel):
        raise TypeError(f"set_debug_level: expected a DebugLevel, got {level!r}")
    _level = level


def set_debug_level_from_env() -> None:
    """Take it from $TORCH_DISTRIBUTED_DEBUG."""
    name = os.environ.get("TORCH_DISTRIBUTED_DEBUG") or "OFF"
    if name.upper() not in DebugLevel.__members__:
        raise ValueError(f"TORCH_DISTRIBUTED_DEBUG must be OFF, INFO or DETAIL, got {name!r}")
    set_debug_level(DebugLevel[name.upper()])


def log_call(rank: int, description: str) -> None:
    if _level is not DebugLevel.OFF and get_debug_level() is DebugLevel.DETAIL:
        print(f"[rank {rank}] {description}", file=sys.stderr, flush=True)
