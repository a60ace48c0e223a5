"""Memory, tensors, the tape, op declarations and dispatch. Imports nothing else of the package."""
