"""Here so that scripts which can run as one process import."""

from typing import Any

from eagerflow.nn.modules.module import Module

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Raises NotImplementedError when built."""

    def __init__(self, module: Module, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError(
            "DistributedDataParallel: eagerflow lacks process groups; run the program as one process, "
            "with the model unwrapped"
        )
