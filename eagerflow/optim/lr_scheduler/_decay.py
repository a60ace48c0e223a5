"""Schedules that scale the rate. Most scale the current one, so they can be chained."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagerflow.optim.lr_scheduler._base import LRScheduler, function_state, restore_function
from eagerflow.optim.lr_scheduler._construction import same_rates
from eagerflow.optim.optimizer import Optimizer


class _ByFunction(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._ef_attach(optimizer)
        self.lr_lambdas = self._ef_per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(
                f"{type(self).__name__}: lr_lambda must be a function of the epoch, got {lr_lambda!r}"
            )
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "lr_lambdas": [function_state(each) for each in self.lr_lambdas]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            restore_function(function, state)


class LambdaLR(_ByFunction):
    """The initial rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[Any]:
        return [base * function(self.last_epoch) for base, function in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by `lr_lambda(epoch)` at each step."""

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._ef_rates()
        return [rate * function(self.last_epoch) for rate, function in zip(self._ef_rates(), self.lr_lambdas)]


class _ByFactor(LRScheduler):
    """The initial rate times `_ef_factor(epoch)`, which is the current rate times `_ef_ratio()`."""

    def _ef_factor(self, epoch: float) -> float:
        raise NotImplementedError

    def _ef_ratio(self) -> float:
        if self.last_epoch == 0:
            return self._ef_factor(0)
        before = self._ef_factor(self.last_epoch - 1)
        return 1 if self._is_initial or not before else self._ef_factor(self.last_epoch) / before

    def get_lr(self) -> list[Any]:
        rates, ratio = self._ef_rates(), self._ef_ratio()
        # A resumed optimizer has this epoch's rates already, unless it was saved just before the step.
        if (
            self._is_initial
            and self.last_epoch
            and not same_rates(rates, self._ef_rates_at(self.last_epoch - 1))
        ):
            return rates
        return [rate * ratio for rate in rates]

    def _ef_rates_at(self, epoch: float) -> list[Any]:
        return [base * self._ef_factor(epoch) for base in self.base_lrs]

    def _get_closed_form_lr(self) -> list[Any]:
        return self._ef_rates_at(self.last_epoch)


class StepLR(_ByFactor):
    """Multiplies the rate by `gamma` every `step_size` epochs.

    An epoch is one call of `step`, made after the `optimizer`'s. To resume, leave `last_epoch` alone and
    load the scheduler's `state_dict`.

    >>> optimizer = torch.optim.SGD(nn.Linear(4, 1).parameters(), lr=1.0)
    >>> scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for epoch in range(4):
    ...     optimizer.step()
    ...     scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _ef_factor(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _ef_ratio(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1


class MultiStepLR(_ByFactor):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _ef_factor(self, epoch: float) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= epoch)

    def _ef_ratio(self) -> float:
        return self.gamma ** self.milestones.get(self.last_epoch, 0)


class ExponentialLR(_ByFactor):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ef_factor(self, epoch: float) -> float:
        return self.gamma**epoch

    def _ef_ratio(self) -> float:
        return 1 if self._is_initial else self.gamma


class ConstantLR(_ByFactor):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: expected a factor in [0, 1], got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ef_factor(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _ef_ratio(self) -> float:
        return 1 / self.factor if 0 < self.last_epoch == self.total_iters else super()._ef_ratio()


class LinearLR(_ByFactor):
    """Scales the rate by a factor that goes linearly from `start_factor` to `end_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "LinearLR: expected start_factor in (0, 1] and end_factor in [0, 1], "
                f"got {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ef_factor(self, epoch: float) -> float:
        if epoch >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters


class PolynomialLR(_ByFactor):
    """Scales the rate by `(1 - epoch / total_iters) ** power`, down to zero."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _ef_factor(self, epoch: float) -> float:
        return max(0, 1 - epoch / self.total_iters) ** self.power if epoch else 1
