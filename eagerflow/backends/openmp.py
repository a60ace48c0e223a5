"""OpenMP, on whose threads the native kernels run where it is installed."""

from eagerflow._backends.native import library

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether the native kernels are built and use OpenMP. Without it they start threads of their own."""
    return library.has_openmp()
