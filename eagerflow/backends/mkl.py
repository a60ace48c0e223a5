"""Intel's MKL, which eagerflow does not use."""

from eagerflow._absent import is_available

__all__ = ["is_available"]
