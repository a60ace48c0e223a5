"""The package opt_einsum, which eagerflow does not use: `einsum` orders its own contractions."""

from eagerflow._absent import is_available

__all__ = ["is_available"]
