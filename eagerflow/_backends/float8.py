"""Casts to and from float8, as tables. They round and overflow as PyTorch's do.

A source of one or two bytes looks its bits up. A float32 looks up its upper half, with the lowest bit set if
any below it is: that keeps all that rounding to three bits depends on.
"""

from __future__ import annotations

import functools

import numpy as np

from eagerflow._core.memory.pool import Array
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import dtype


def _codes(values: Array, target: dtype) -> Array:
    """float32 values as the bytes of a float8 dtype."""
    bits = values.view(np.uint32)
    if target is dtypes.float8_e8m0fnu:  # an exponent alone: no sign and no zero, and ties go up
        size = bits & 0x7FFFFFFF
        return np.minimum((size + 0x400000 - (size < 0x800000)) >> 23, 255).astype(np.uint8)
    if target is dtypes.float8_e4m3fn:  # the one that saturates
        limits = dtypes.finfo(target)
        values = values.clip(limits.min, limits.max)
    codes = values.astype(target._numpy).view(np.uint8)
    if target in (dtypes.float8_e4m3fn, dtypes.float8_e5m2):  # whose NaN has a sign
        return np.where(np.isnan(values), bits >> 24 | 0x7F, codes).astype(np.uint8)
    return codes


@functools.cache
def cast_table(source: dtype, target: dtype) -> Array | None:
    """The results of a cast between float8 and another dtype, or None if it must go by way of float32."""
    if source is target or dtypes.FLOAT8.isdisjoint((source, target)):
        return None
    if source is dtypes.float32:
        return cast_table(dtypes.bfloat16, target)
    if source.itemsize > 2:
        return None
    with np.errstate(all="ignore"):
        values = np.arange(256**source.itemsize, dtype=f"u{source.itemsize}").view(source._numpy).astype("f4")
        if source in (dtypes.float8_e4m3fnuz, dtypes.float8_e5m2fnuz):
            values[0x80] = np.nan  # whose top bit is no sign
        if target in dtypes.FLOAT8:
            return _codes(values, target)
        wraps = target._category == dtypes.INTEGER and target.itemsize < 8
        return (values.astype(np.int64) if wraps else values).astype(target._numpy)
