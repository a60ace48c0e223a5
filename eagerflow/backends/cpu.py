"""The processor, as the native kernels see it."""

from eagerflow._backends.native import library

__all__ = ["get_cpu_capability"]


def get_cpu_capability() -> str:
    """The instruction set for which the kernels in use were built: "AVX512", "AVX2" or "DEFAULT"."""
    return (library.isa() or "baseline").replace("baseline", "default").upper()
