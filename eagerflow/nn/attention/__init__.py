"""Choosing how `scaled_dot_product_attention` is computed."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from eagerflow._core.mode import Interpreter, switched

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """`MATH` is attention composed of other ops. All the others mean the one fused kernel."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Use the composition in this block, on this thread, if it is alone or (with `set_priority`) first."""
    allowed = list(backends) if isinstance(backends, (list, tuple)) else [backends]
    if not allowed or not all(isinstance(each, SDPBackend) for each in allowed):
        raise AssertionError(f"sdpa_kernel: expected an SDPBackend or a list of them, got {backends!r}")
    fused = any(each is not SDPBackend.MATH for each in (allowed[:1] if set_priority else allowed))
    with switched(composed_attention=None if fused else Interpreter()):  # which keeps shortcuts out
        yield
