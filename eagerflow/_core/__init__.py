"""Memory, tensors, the tape, op declarations and dispatch. Imports nothing else of the package."""

from eagerflow._core import loader as loader
