"""The CUDA backend. It is imported when a CUDA device is first named, and imports CuPy later still."""

from eagerflow._backends.cuda import runtime as runtime
