"""Conversions that give the same on every processor."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._core.memory.pool import Array


def assign(out: Array, values: Any) -> None:
    """`out[...] = values`, where a negative float wraps into uint8. On aarch64 NumPy may make it zero."""
    if out.dtype == np.uint8 and hasattr(values, "dtype") and values.dtype.kind == "f":
        values = values.astype(np.int32)
    out[...] = values
