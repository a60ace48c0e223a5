"""Here so that scripts which can run as one process import. Process groups are not supported."""

from enum import Enum
from typing import Any, NoReturn

__all__ = [
    "ReduceOp", "all_gather", "all_reduce", "barrier", "broadcast", "destroy_process_group", "get_rank",
    "get_world_size", "init_process_group", "is_available", "is_initialized",
]  # fmt: skip

ReduceOp = Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX")  # scripts name these in default arguments


def is_available() -> bool:
    """False."""
    return False


is_initialized = is_available


def init_process_group(*arguments: Any, **keywords: Any) -> NoReturn:
    """Raise NotImplementedError."""
    raise NotImplementedError(
        "distributed: eagerflow lacks process groups; run the program as one process, and guard this call "
        "with distributed.is_available()"
    )


all_gather = all_reduce = barrier = broadcast = init_process_group
destroy_process_group = get_rank = get_world_size = init_process_group
