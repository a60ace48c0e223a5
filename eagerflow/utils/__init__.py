"""Tools around training."""

from eagerflow.utils import checkpoint

__all__ = ["checkpoint"]
