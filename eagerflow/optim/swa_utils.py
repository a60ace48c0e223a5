"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from eagerflow._core.dtype import int64
from eagerflow._core.tensor import Tensor
from eagerflow._ops.creation import zeros
from eagerflow.autograd._modes import no_grad
from eagerflow.nn.modules.batchnorm import _BatchNorm
from eagerflow.nn.modules.module import Module
from eagerflow.optim.lr_scheduler._base import LRScheduler
from eagerflow.optim.lr_scheduler._cycles import CURVES, check_curve
from eagerflow.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAverage: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _equal(averaged: Tensor, current: Tensor, count: Any) -> Tensor:
    return averaged + (current - averaged) / (int(count) + 1)


def _exponential(decay: float, averaged: Tensor, current: Tensor, count: Any) -> Tensor:
    if averaged.is_floating_point():
        return averaged.lerp(current, 1 - decay)
    return averaged * decay + current * (1 - decay)


def _each(average: _Average, averaged: Sequence[Tensor], current: Sequence[Tensor], count: Any) -> None:
    with no_grad():
        for own, other in zip(averaged, current, strict=True):
            own.copy_(average(own, other, count))


def get_swa_avg_fn() -> _Average:
    """An `avg_fn` that gives every model the same weight."""
    return _equal


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` that keeps `decay` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"expected a decay in [0, 1], got {decay}")
    return functools.partial(_exponential, decay)


def get_swa_multi_avg_fn() -> _MultiAverage:
    """A `multi_avg_fn` that gives every model the same weight."""
    return functools.partial(_each, _equal)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """A `multi_avg_fn` that keeps `decay` of the average at each update."""
    return functools.partial(_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, in `.module`, whose weights average those given to `update_parameters`.

    `avg_fn(averaged, current, count)` returns a tensor's new average; `multi_avg_fn` updates lists in place.
    Buffers are averaged with `use_buffers`, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", zeros((), dtype=int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Add `model`'s present weights to the average."""
        own, other = (
            [tensor.detach() for tensor in (*each.parameters(), *each.buffers())]
            for each in (self.module, model)
        )
        averaged = len(own) if self.use_buffers else len(list(self.module.parameters()))
        if not self.n_averaged:
            averaged = 0
        if averaged:
            update = self.multi_avg_fn or functools.partial(_each, self.avg_fn or _equal)
            update(own[:averaged], other[:averaged], self.n_averaged)
        for target, source in zip(own[averaged:], other[averaged:], strict=True):
            target.copy_(source)
        self.n_averaged.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Recompute batch norm's statistics over `loader`, whose batches are inputs or start with one."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        with no_grad():
            for batch in loader:
                input = batch[0] if isinstance(batch, (list, tuple)) else batch
                model(input if device is None else input.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(training)


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` over `anneal_epochs`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: expected an integer anneal_epochs >= 0, got {anneal_epochs}")
        self._anneal_strategy, self.anneal_epochs = check_curve("SWALR", anneal_strategy), anneal_epochs
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step, curve, left = self._step_count - 1, CURVES[self._anneal_strategy], 0
        if step < self.anneal_epochs:  # `left` is the share of the distance to swa_lr that remains
            left = curve(1, 0, step / self.anneal_epochs) / curve(1, 0, max(step - 1, 0) / self.anneal_epochs)
        return [each["swa_lr"] + (each["lr"] - each["swa_lr"]) * left for each in self.optimizer.param_groups]
