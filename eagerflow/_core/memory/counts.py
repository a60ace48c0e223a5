"""What Python's frames do to reference counts. This module must not be compiled."""

from __future__ import annotations

import sys
from sys import getrefcount
from typing import Any, TypeVar

_T = TypeVar("_T")
GONE: Any = None


def move(value: _T, _emptied: Any) -> _T:
    """`f(move(x, x := GONE))` hands the caller's reference to `f`, which may then reuse the tensor."""
    return value


def named(value: object, option: object = None) -> int:
    return getrefcount(value)


def _starred(*values: object, **options: object) -> int:
    return getrefcount(values[0])


def _counts_can_be_trusted() -> bool:
    variable = object()
    temporaries = named(object()), _starred(object()), _starred(object(), option=None)
    held = [(object(),), {"option": None}]
    live = named(variable), _starred(variable), _starred(*held[0]), _starred(*held[0], **held[1])  # type: ignore[arg-type]
    return temporaries == (2, 2, 2) and min(live) >= 3 and getattr(sys, "_is_gil_enabled", lambda: True)()


CAN_REUSE = _counts_can_be_trusted()
