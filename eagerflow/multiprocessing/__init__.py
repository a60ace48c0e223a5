"""Python's `multiprocessing`, and `spawn`. A tensor that is sent to another process shares its memory."""

import multiprocessing as _standard
from multiprocessing import *

from eagerflow.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

__all__ = ["ProcessContext", "ProcessExitedException", "ProcessRaisedException", "spawn", "start_processes"]
__all__ += ["get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy"]
__all__ += _standard.__all__

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """What `set_sharing_strategy` was last given."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Only remembered: one kind of shared memory serves both, and the limit on descriptors is raised."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(
            f"set_sharing_strategy: expected 'file_descriptor' or 'file_system', got {new_strategy!r}"
        )
    _strategy = new_strategy
