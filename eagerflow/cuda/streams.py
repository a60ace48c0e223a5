"""PyTorch's second path to `cuda.Stream` and `cuda.Event`."""

from eagerflow.cuda._streams import Event, Stream

__all__ = ["Event", "Stream"]
