"""The wrapper that scripts put around a model in case there are several GPUs."""

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow.nn.modules.module import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Calls `module` on the whole batch, as PyTorch does where there is no GPU to split it over."""

    dim = 0  # PyTorch pickles none where there is no GPU

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        if ef.cuda.is_available() and (len(device_ids or ()) > 1 or output_device is not None):
            raise NotImplementedError("DataParallel: eagerflow cannot split a batch over GPUs; use one")
        self.module, self.dim = module, dim
        self.device_ids: list[Any] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
