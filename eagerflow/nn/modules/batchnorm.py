"""Batch normalisation layers."""

from typing import Any, ClassVar

from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.dtype import int64
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow.nn import functional as F
from eagerflow.nn import init
from eagerflow.nn.modules.normalization import _Normalization

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _NormBase(_Normalization):
    """What batch and instance normalisation share."""

    _version = 2
    _ef_input_dims: ClassVar[tuple[int, ...]]
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self._ef_create_affine((num_features,), affine, bias, device, dtype)
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), int64),
        ):
            self._ef_create(
                name, shape if track_running_stats else None, device=device, dtype=kind, buffer=True
            )
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Scale by 1, shift by 0, and forget the batches seen so far."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        require_tensor(self._get_name(), input)
        if input.ndim not in self._ef_input_dims:
            expected = " or ".join(f"{each}D" for each in self._ef_input_dims)
            raise ValueError(f"{self._get_name()}: expected {expected} input (got {input.ndim}D input)")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *rest: Any,
        **named: Any,
    ) -> None:
        # Checkpoints from before version 2 have no count.
        if (local_metadata.get("version") or 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)

    def extra_repr(self) -> str:
        text = self._ef_describe(str(self.num_features), "eps", "momentum", "affine")
        return f"{text}, {self._ef_settings('track_running_stats')}"


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        count = self.num_batches_tracked if self.training and self.track_running_stats else None
        if momentum is None:
            momentum = 0.0 if count is None or count.is_meta else 1 / (count.item() + 1)
        if self.training and not self.track_running_stats:
            mean = variance = None
        measure = self.training or (mean is None and variance is None)
        output = F.batch_norm(
            move(input, input := GONE), mean, variance, self.weight, self.bias, measure, momentum, self.eps
        )
        if count is not None:  # only now, so that a refused input changes nothing
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L), as `BatchNorm2d` does.

    `num_features` is C, and the other arguments are those of `BatchNorm2d`. In training, each channel needs
    more than one value, so a last batch of one sample may need `DataLoader`'s `drop_last`.

    >>> nn.BatchNorm1d(1, affine=False)(torch.tensor([[10.0], [30.0]])).round()
    tensor([[-1.],
            [ 1.]])
    """

    _ef_input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W): by the batch in training, by running statistics in evaluation.

    With `momentum=None` the running statistics are the plain average of all batches so far.

    Args:
        num_features: C. The output has the input's shape.
        eps: Added to the variance, before its root is taken.
        momentum: The share of each batch in `running_mean` and `running_var`.
        affine, bias: Whether it learns a scale for each channel, and with that a shift.
        track_running_stats: If false, it keeps none, and evaluation uses the batch's too.

    >>> norm = nn.BatchNorm2d(3, momentum=0.5)
    >>> _ = norm(torch.full((8, 3, 4, 4), 10.0))
    >>> norm.running_mean
    tensor([5., 5., 5.])
    """

    _ef_input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W), as `BatchNorm2d` does."""

    _ef_input_dims = (5,)
