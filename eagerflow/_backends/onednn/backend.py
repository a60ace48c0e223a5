"""The backend that this package's planners register with."""

from eagerflow._core.dispatch import Backend
from eagerflow._core.dtype import float32
from eagerflow._core.spec import Spec

from .library import usable

onednn = Backend("onednn", rank=20)


def accepts(*specs: Spec | None) -> bool:
    """Whether these are float32 and there is a library. Ask last, since the first yes loads it."""
    return all(each is None or each.dtype is float32 for each in specs) and usable()
