"""The backend that the planners in this package register with."""

from eagerflow._backends.native import library
from eagerflow._core.dispatch.backends import Backend

native = Backend("native", rank=10, available=library.available)
