"""OpenMP, on whose threads the native kernels run."""

from eagerflow._backends.native import library

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether the native kernels are built, and with OpenMP."""
    return library.has_openmp()
