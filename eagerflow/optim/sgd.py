"""The SGD optimizer."""

from __future__ import annotations

from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import sgd_formula, sgd_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["SGD", "sgd"]


class SGD(FusedOptimizer):
    """Stochastic gradient descent, with optional momentum and weight decay.

    A step does `velocity = momentum * velocity + grad`, and then `parameter -= lr * velocity`.

    Args:
        params: Parameters, or dicts that each hold some as "params" beside options of their own.
        lr, momentum: The learning rate, and the share of the velocity that a step keeps.
        dampening: The share of each gradient after the first that is left out of the velocity.
        weight_decay: This multiple of a parameter is added to its gradient.
        nesterov: Steps by `grad + momentum * velocity` instead.
        maximize: Goes up the gradient.

    >>> x = torch.tensor([1.0], requires_grad=True)
    >>> optimizer = torch.optim.SGD([x], lr=0.25)
    >>> optimizer.zero_grad()
    >>> (x**2).sum().backward()
    >>> optimizer.step()
    >>> x.item()
    0.5
    """

    _ef_rule = sgd_update
    _ef_option_keys = ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize")
    _ef_counter_keys = ()

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, options_among(locals()))
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("SGD: Nesterov momentum needs a positive momentum and zero dampening")

    def _ef_optional_buffer_keys(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _ef_start_state(self, param: Any, key: str, group: Group) -> Tensor:
        """The momentum of sparse gradients is sparse, unless the decay of a dense parameter fills it."""
        if not (param if group["weight_decay"] else param.grad).sparse_dim():
            return super()._ef_start_state(param, key, group)
        self.state[param][key] = param.grad.clone().zero_()
        return self.state[param][key]

    def _ef_step_sparse(self, param: Any, group: Group) -> None:
        keys = self._ef_optional_buffer_keys(group)
        with switched(grad_enabled=False):
            written = [param, *(self._ef_state(param, keys, group) if keys else ())]
            sgd_formula(self._ef_options(group), *written, param._grad)
            for each in written:
                if each.is_sparse and not each.is_coalesced():  # or it would grow with each step
                    each.copy_(each.coalesce())

    def _ef_step_group(self, group: Group) -> None:
        if group["momentum"] and group["dampening"]:  # a parameter's first gradient is not dampened
            starting = {
                each for each in group["params"] if self.state.get(each, {}).get("momentum_buffer") is None
            }
            super()._ef_step_group(
                {**group, "params": [each for each in group["params"] if each in starting], "dampening": 0}
            )
            group = {**group, "params": [each for each in group["params"] if each not in starting]}
        super()._ef_step_group(group)


sgd = functional(
    SGD,
    "params d_p_list momentum_buffer_list=momentum_buffer",
    "has_sparse_grad foreach fused grad_scale found_inf",
    "weight_decay momentum lr dampening nesterov maximize",
)
