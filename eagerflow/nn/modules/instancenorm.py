"""Instance normalisation layers."""

import warnings
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn import functional as F
from eagerflow.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input.unsqueeze(0) if input.ndim == self._ef_input_dims[0] else input
        if batch.shape[1] != self.num_features:
            problem = f"{self._get_name()}: built for {self.num_features} channels, got {batch.shape[1]}"
            if self.affine:
                raise ValueError(problem)
            warnings.warn(f"{problem}; without affine=True that number is not used", stacklevel=3)
        measure = self.training or not self.track_running_stats
        output = F.instance_norm(
            batch,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            measure,
            self.momentum or 0.0,
            self.eps,
        )
        return output if batch is input else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of ([N,] C, L)."""

    _ef_input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of ([N,] C, H, W)."""

    _ef_input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of ([N,] C, D, H, W)."""

    _ef_input_dims = (4, 5)
