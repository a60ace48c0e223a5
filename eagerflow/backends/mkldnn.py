"""`backends.onednn` under PyTorch's name for it. Setting `enabled` turns oneDNN off or on, on all threads."""

import sys
from types import ModuleType

from eagerflow._backends.onednn.backend import onednn as _backend
from eagerflow.backends.onednn import flags, is_available

__all__ = ["deterministic", "flags", "is_available"]

deterministic = False  # a request that always holds: for one thread count, every primitive used repeats


class _Switches(ModuleType):
    @property
    def enabled(self) -> bool:
        return _backend.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        _backend.set_enabled(bool(value))


sys.modules[__name__].__class__ = _Switches
