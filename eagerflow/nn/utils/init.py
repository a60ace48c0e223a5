"""Building a module whose parameters the caller will fill."""

import inspect
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._ops.create.generator import forked

__all__ = ["skip_init"]


def skip_init(module_cls: type, *args: Any, **kwargs: Any) -> Any:
    """`module_cls(*args, **kwargs)` without `nn.init`'s work or random draws. Its weights are arbitrary."""
    from eagerflow.nn.modules.module import Module

    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise RuntimeError(f"skip_init: expected a subclass of Module, got {module_cls!r}")
    if "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: {module_cls.__name__} must take a 'device' argument")
    with forked(), switched(initialises=False):
        return module_cls(*args, **{"device": "cpu", **kwargs})
