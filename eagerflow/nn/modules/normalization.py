"""Normalisation layers that keep no running statistics."""

from collections.abc import Sequence
from typing import Any

from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules._function import FunctionLayer
from eagerflow.nn.modules.module import Module

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Normalization(Module):
    """A layer with an optional scale and shift."""

    weight: Any
    bias: Any

    def _ef_create_affine(
        self, shape: Sequence[int], affine: bool, bias: bool, device: Any, dtype: Any
    ) -> None:
        self._ef_create("weight", shape if affine else None, device=device, dtype=dtype)
        self._ef_create("bias", shape if affine and bias else None, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        """Scale by 1 and shift by 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _ef_describe(self, sizes: str, *names: str) -> str:
        return f"{sizes}, {self._ef_settings(*names)}, bias={self.bias is not None}"


class LayerNorm(_Normalization):
    """Normalises over the last dimensions, which have `normalized_shape`.

    Each sample gets its own mean and variance, in training and in evaluation alike. The output has the
    input's shape.

    Args:
        normalized_shape: The last size, or a tuple of the last few.
        eps: Added to the variance, before its root is taken.
        elementwise_affine, bias: Whether it learns a scale of that shape, and with that a shift.

    >>> nn.LayerNorm(2)(torch.tensor([[10.0, 30.0]])).detach().round()
    tensor([[-1.,  1.]])
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_ints("LayerNorm", normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._ef_create_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        return F.layer_norm(move(input, input := GONE), shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return self._ef_describe(str(self.normalized_shape), "eps", "elementwise_affine")


class GroupNorm(_Normalization):
    """Normalises each sample of (N, C, ...) over `num_groups` equal groups of channels.

    The output has the input's shape, and depends neither on the rest of the batch nor on the mode.

    Args:
        num_groups, num_channels: How many groups, and C, which must be a multiple of that.
        eps: Added to the variance, before its root is taken.
        affine, bias: Whether it learns a scale for each channel, and with that a shift.

    >>> nn.GroupNorm(4, 32)(torch.randn(2, 32, 8, 8)).shape
    torch.Size([2, 32, 8, 8])
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_channels ({num_channels}) must be divisible by num_groups ({num_groups})"
            )
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine
        self._ef_create_affine((num_channels,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(move(input, input := GONE), self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return self._ef_describe(f"{self.num_groups}, {self.num_channels}", "eps", "affine")


class RMSNorm(Module):
    """Divides by the root mean square over the last dimensions, which have `normalized_shape`."""

    weight: Any

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_ints("RMSNorm", normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._ef_create(
            "weight", self.normalized_shape if elementwise_affine else None, device=device, dtype=dtype
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Scale by 1."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._ef_settings('eps', 'elementwise_affine')}"


class LocalResponseNorm(FunctionLayer):
    """Divides by a power of the mean square of the `size` channels around each element."""

    _ef_function = F.local_response_norm
    _ef_arguments = ("size", "alpha", "beta", "k")

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def extra_repr(self) -> str:
        return f"{self.size}, {self._ef_settings('alpha', 'beta', 'k')}"
