"""Switches for cuDNN, on all threads. They concern CUDA devices alone.

`enabled` lets cuDNN be used at all. `benchmark` times the algorithms for each new convolution, in place of
trusting cuDNN's ranking. `deterministic` keeps to algorithms that repeat. `allow_tf32` lets float32
convolutions and recurrent layers multiply in TF32.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from eagerflow._core.switches import switch

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "flags", "is_available", "version"]

enabled: bool
benchmark: bool
deterministic: bool
allow_tf32: bool


class _Switches(ModuleType):
    enabled = switch("cudnn_enabled")
    benchmark = switch("cudnn_benchmark")
    deterministic = switch("cudnn_deterministic")
    allow_tf32 = switch("cudnn_tf32")


_module = sys.modules[__name__]
_module.__class__ = _Switches


def version() -> int | None:
    """cuDNN's version, such as 90100, or None without one that can be used."""
    from eagerflow._backends.cuda.cudnn.library import library

    try:
        return library().version
    except RuntimeError:
        return None


def is_available() -> bool:
    """Whether CuPy and cuDNN 9 can be loaded."""
    return version() is not None


@contextmanager
def flags(
    enabled: bool = False, benchmark: bool = False, deterministic: bool = False, allow_tf32: bool = True
) -> Iterator[None]:
    """Set the switches for a block."""

    def assign(*values: bool) -> None:
        for name, value in zip(names, values):
            setattr(_module, name, value)

    names = "enabled", "benchmark", "deterministic", "allow_tf32"
    before = [getattr(_module, name) for name in names]
    assign(enabled, benchmark, deterministic, allow_tf32)
    try:
        yield
    finally:
        assign(*before)
