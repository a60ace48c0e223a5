"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd import Function, no_grad
from eagerflow.nn.modules.batchnorm import _BatchNorm
from eagerflow.nn.modules.module import Module

if TYPE_CHECKING:
    from eagerflow.distributed._group import Group


class _SumOverRanks(Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, group: Group) -> Tensor:
        ctx.group, total = group, value.clone()
        ef.distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


class SyncBatchNorm(_BatchNorm):
    """Batch norm whose training statistics are those of all the ranks' batches, which may differ in size.

    In evaluation, and without a process group, it is an ordinary batch norm.
    """

    __module__ = "eagerflow.nn"
    _ef_input_dims = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Group = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        group, distributed = self.process_group, ef.distributed
        if not (self.training and distributed.is_initialized() and distributed.get_world_size(group) > 1):
            return super().forward(input)
        self._check_input_dim(input)
        if input.shape[1] != self.num_features:
            raise ValueError(
                f"SyncBatchNorm: expected {self.num_features} channels, got {tuple(input.shape)}"
            )
        dims, per_channel = (0, *range(2, input.ndim)), (-1, *[1] * (input.ndim - 2))
        values = input.to(ef.promote_types(input.dtype, ef.float32))
        own_count = values.new_full((1,), input.numel() // self.num_features, dtype=ef.float64)
        sums = (values.mean(dims) if input.numel() else values.sum(dims)).double() * own_count
        totals = _SumOverRanks.apply(ef.cat([sums, own_count]), group)
        if (count := totals[-1].item()) < 2:
            raise ValueError(
                f"SyncBatchNorm: expected more than 1 value per channel when training, got {count:g}"
            )
        mean = (totals[:-1] / count).to(values.dtype)
        centred = values - mean.view(per_channel)
        moments = ef.stack([centred.sum(dims).double(), centred.norm(2, dims).double().square()])
        rest, squares = _SumOverRanks.apply(moments, group) / count  # `rest` is what rounding the mean left
        variance = (squares - rest.square()).clamp(min=0)
        scale = (variance + self.eps).rsqrt() * (1 if self.weight is None else self.weight)
        output = (centred - rest.to(mean.dtype).view(per_channel)) * scale.to(mean.dtype).view(per_channel)
        if self.bias is not None:
            output = output + self.bias.view(per_channel)
        if self.track_running_stats:
            self._ef_track(mean + rest, variance * (count / (count - 1)))
        return output.to(input.dtype)

    def _ef_track(self, mean: Tensor, variance: Tensor) -> None:
        with no_grad():
            self.num_batches_tracked.add_(1)
            momentum = 1 / self.num_batches_tracked.item() if self.momentum is None else self.momentum
            for running, batch in ((self.running_mean, mean), (self.running_var, variance)):
                running.lerp_(batch, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Group = None) -> Module:
        """`module` with each batch norm replaced by one of these, on the same parameters and buffers."""
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(module.num_features, *settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
            return converted
        for name, child in list(module._modules.items()):
            if child is not None:
                module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module
