"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from eagerflow._core.values.dtype import bfloat16, bool_, float16, int64
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import zeros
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
_HALVES = (float16, bfloat16)


def _blend(averaged: Tensor, current: Tensor, weight: float) -> Tensor:
    """`averaged`, moved by this share of the way to `current`. Where the two are equal it stays exactly."""
    if averaged.dtype is bool_:
        return current
    if not averaged.dtype._inexact:
        distance = current.long() - averaged.long()
        return (averaged + (distance.double() * weight).floor().long()).to(averaged.dtype)
    blended = averaged.lerp(current, weight)
    if blended.sum().isnan():  # infinities, as in an attention mask, have no difference
        blended = (averaged * (1 - weight) + current * weight).where(blended.isnan(), blended)
        blended = current.where(averaged == current, blended)
    return blended


def _equal(averaged: Tensor, current: Tensor, count: Any) -> Tensor:
    return _blend(averaged, current, 1 / (int(count) + 1))


def _exponential(decay: float, averaged: Tensor, current: Tensor, count: Any) -> Tensor:
    return _blend(averaged, current, 1 - decay)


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
    Buffers are averaged with `use_buffers`, and otherwise copied; boolean ones are always copied.
    A half-precision tensor shows the rounding of an average that is kept in float32.
    """

    n_averaged: Tensor
    _ef_unrounded: Mapping[str, Tensor] = {}  # by the name of each half-precision tensor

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
        own = {
            name: each.detach()
            for name, each in (*self.module.named_parameters(), *self.module.named_buffers())
        }
        given = [*model.parameters(), *model.buffers()]
        if [each.shape for each in own.values()] != [each.shape for each in given]:
            raise ValueError(
                "update_parameters: expected a model whose parameters and buffers have the averaged one's "
                "shapes; pass the model that AveragedModel was made from"
            )
        averaged = len(own) if self.use_buffers else len(list(self.module.parameters()))
        if not self.n_averaged:
            averaged = 0
        unrounded: dict[str, Tensor] = {}
        batches: dict[Any, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        copied = []
        for index, ((name, target), source) in enumerate(zip(own.items(), given)):
            if index >= averaged or target.dtype is bool_:
                copied.append((target, source.detach()))
                continue
            if target.dtype in _HALVES:
                target = unrounded[name] = self._ef_widened(name, target)
                copied.append((own[name], target))
            batches[target.device, target.dtype].append((target, source.detach().to(target)))
        for batch in batches.values():
            self._ef_average(*map(list, zip(*batch)))
        for target, source in copied:
            target.copy_(source)
        self._ef_unrounded = unrounded
        self.n_averaged.add_(1)

    def _ef_widened(self, name: str, shown: Tensor) -> Tensor:
        """The float32 average behind a tensor, but for the elements that somebody has written since."""
        kept = self._ef_unrounded.get(name)
        if kept is None or kept.shape != shown.shape:
            return shown.float()
        kept = kept.to(shown.device)
        return kept.where(kept.to(shown.dtype) == shown, shown.float())

    def _ef_average(self, averaged: list[Tensor], current: list[Tensor]) -> None:
        # The user's formula may pass an integer through a float, and truncate it to one less.
        constant = [] if averaged[0].dtype._inexact else [a == b for a, b in zip(averaged, current)]
        update = self.multi_avg_fn or functools.partial(_each, self.avg_fn or _equal)
        update(averaged, current, self.n_averaged)
        for target, source, same in zip(averaged, current, constant):
            target.copy_(source.where(same, target))

    # In the metadata, the float32 averages add no key that PyTorch would refuse.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._ef_unrounded and hasattr(destination, "_metadata"):
            destination._metadata.setdefault(prefix[:-1], {})["unrounded"] = dict(self._ef_unrounded)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any, **named: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)
        self._ef_unrounded = dict(local_metadata.get("unrounded", {}))


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Recompute batch norm's statistics over `loader`, whose batches are inputs or start with one.

    If this raises, the statistics are as they were.
    """
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    if not norms:
        return
    modes = {layer: layer.training for layer in model.modules()}
    before = {layer: (layer.momentum, dict(layer._buffers)) for layer in norms}
    try:
        for layer in norms:
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                if (old := layer._buffers.get(name)) is not None:  # a long average stalls in half precision
                    layer._buffers[name] = old.float() if old.dtype in _HALVES else old.clone()
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        with no_grad():
            count = 0
            for count, batch in enumerate(loader, 1):  # noqa: B007
                input = batch[0] if isinstance(batch, (list, tuple)) else batch
                model(input if device is None else input.to(device))
            if not count:
                raise ValueError("update_bn: expected at least one batch, got none; is the iterator used up?")
            for layer, (_, buffers) in before.items():
                for name, old in buffers.items():
                    if old is not layer._buffers[name]:
                        old.copy_(layer._buffers[name])
    finally:
        for layer, (momentum, buffers) in before.items():
            layer.momentum = momentum
            layer._buffers.update(buffers)
        for module, training in modes.items():
            module.training = training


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
        self._ef_attach(optimizer)
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: expected an integer anneal_epochs >= 0, got {anneal_epochs}")
        self._anneal_strategy, self.anneal_epochs = check_curve("SWALR", anneal_strategy), anneal_epochs
        # A `last_epoch` resumes only an annealing that has begun. Lightning starts one with any.
        begins = all("initial_lr" in each and "swa_lr" not in each for each in optimizer.param_groups)
        for group, rate in zip(optimizer.param_groups, self._ef_per_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        super().__init__(optimizer, -1 if begins else last_epoch)
        self.last_epoch = last_epoch + 1

    def _update_lr(self, epoch: Any = None) -> None:
        if self._is_initial or epoch == 0 > self.last_epoch:  # resumed, or started by a `SequentialLR`
            self._step_count = self.last_epoch + 1
        super()._update_lr(epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial and self.last_epoch:
            return self._ef_rates()
        step, curve, left = self._step_count - 1, CURVES[self._anneal_strategy], 0
        if step < self.anneal_epochs:  # `left` is the share of the distance to swa_lr that remains
            left = curve(1, 0, step / self.anneal_epochs) / curve(1, 0, max(step - 1, 0) / self.anneal_epochs)
        return [each["swa_lr"] + (each["lr"] - each["swa_lr"]) * left for each in self.optimizer.param_groups]
