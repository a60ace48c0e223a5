"""Apple's GPUs, for which eagerflow has no backend."""

from eagerflow._absent import is_available, is_built

__all__ = ["is_available", "is_built"]
