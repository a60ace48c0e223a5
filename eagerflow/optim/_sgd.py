"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from eagerflow._core.tensor import Tensor
from eagerflow._ops.optimizer import sgd_update
from eagerflow.optim._optimizer import Closure, Optimizer, Params, check_options, evaluate, zeros_for


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum and weight decay.

    `foreach` and `fused` ask for what always happens: a group is updated in one fused call.
    """

    def __init__(
        self,
        params: Params,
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
        check_options(
            "SGD", {"differentiable": differentiable}, lr=lr, momentum=momentum, weight_decay=weight_decay
        )
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("SGD: Nesterov momentum needs a positive momentum and zero dampening")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        """Update each parameter that has a gradient, after calling `closure`, whose result is returned."""
        loss = None if closure is None else evaluate(closure)
        for group in self.param_groups:
            momentum = float(group["momentum"])
            options = (
                float(group["lr"]),
                momentum,
                float(group["dampening"]),
                float(group["weight_decay"]),
                bool(group["nesterov"]),
                bool(group["maximize"]),
            )
            continuing: list[Tensor] = []
            starting: list[Tensor] = []
            for param in group["params"]:
                if (grad := param._grad) is None:
                    continue
                if not momentum:
                    continuing += param, grad
                elif (buffer := self.state[param].get("momentum_buffer")) is None:
                    starting += param, zeros_for(param), grad
                else:
                    continuing += param, buffer, grad
            if continuing:
                sgd_update(*options, False, 3 if momentum else 2, *continuing)
            if starting:
                sgd_update(*options, True, 3, *starting)
                for param, buffer in zip(starting[::3], starting[1::3]):
                    self.state[param]["momentum_buffer"] = buffer
        return loss
