"""Images, with torchvision's API and module paths. Each part loads on first use."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from eagerflow.vision import datasets, io, models, ops, transforms, tv_tensors, utils

__all__ = ["datasets", "io", "models", "ops", "transforms", "tv_tensors", "utils"]
__version__ = "0.28.0"  # of the torchvision that goes with the PyTorch followed


def __getattr__(name: str) -> object:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"eagerflow.vision lacks {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
