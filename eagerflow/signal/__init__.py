"""Signal processing."""

from eagerflow.signal import windows

__all__ = ["windows"]
