"""Tools around training. Each loads on first use."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from eagerflow.utils._swap import swap_tensors

if _TYPE_CHECKING:
    from eagerflow.utils import (
        checkpoint,
        data,
        dlpack,
        flop_counter,
        hooks,
        model_zoo,
        module_tracker,
        tensorboard,
    )

__all__ = [
    "checkpoint",
    "data",
    "dlpack",
    "flop_counter",
    "hooks",
    "model_zoo",
    "module_tracker",
    "swap_tensors",
    "tensorboard",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"eagerflow.utils lacks {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
