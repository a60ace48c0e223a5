"""Wrappers that share a model's work out."""

import importlib as _importlib
import typing as _typing

from eagerflow.nn.parallel.data_parallel import DataParallel
from eagerflow.nn.parallel.parallel_apply import parallel_apply
from eagerflow.nn.parallel.scatter_gather import gather, scatter

if _typing.TYPE_CHECKING:
    from eagerflow.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "gather", "parallel_apply", "scatter"]


def __getattr__(name: str) -> object:
    """Loaded on first use, to keep `import eagerflow.nn` quick."""
    if name not in ("distributed", "DistributedDataParallel"):
        raise AttributeError(f"{__name__} lacks {name!r}")
    module = _importlib.import_module(f"{__name__}.distributed")
    return module if name == "distributed" else module.DistributedDataParallel


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
