"""Adam, and its form with decoupled weight decay."""

from __future__ import annotations

from typing import Any

from eagerflow._core.tensor import Tensor
from eagerflow._ops.optimizer import adam_update
from eagerflow.optim._optimizer import (
    Closure,
    Optimizer,
    Params,
    check_options,
    evaluate,
    step_count,
    zeros_for,
)


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015), optionally as AMSGrad.

    `foreach` and `fused` ask for what always happens: a group is updated in one fused call.
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        name, unsupported = type(self).__name__, {"capturable": capturable, "differentiable": differentiable}
        check_options(name, unsupported, lr=lr, eps=eps, weight_decay=weight_decay)
        if len(betas) != 2 or not all(0 <= float(beta) < 1 for beta in betas):
            raise ValueError(f"{name}: invalid betas {betas}; expected two numbers in [0, 1)")
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            **unsupported,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for param, own in self.state.items():
            if isinstance(param, Tensor) and not isinstance(own.get("step", param), Tensor):
                own["step"] = step_count(param, own["step"])

    def step(self, closure: Closure | None = None) -> Any:
        """Update each parameter that has a gradient, after calling `closure`, whose result is returned."""
        loss = None if closure is None else evaluate(closure)
        for group in self.param_groups:
            amsgrad = group["amsgrad"]
            tensors: list[Tensor] = []
            for param in group["params"]:
                if (grad := param._grad) is None:
                    continue
                state = self.state[param]
                if "step" not in state:
                    state.update(
                        step=step_count(param), exp_avg=zeros_for(param), exp_avg_sq=zeros_for(param)
                    )
                tensors += param, state["step"], state["exp_avg"], state["exp_avg_sq"]
                if amsgrad:
                    if "max_exp_avg_sq" not in state:
                        state["max_exp_avg_sq"] = zeros_for(param)
                    tensors.append(state["max_exp_avg_sq"])
                tensors.append(grad)
            if tensors:
                beta1, beta2 = group["betas"]
                options = (
                    float(group["lr"]),
                    float(beta1),
                    float(beta2),
                    float(group["eps"]),
                    float(group["weight_decay"]),
                    bool(group["decoupled_weight_decay"]),
                    bool(group["maximize"]),
                )
                adam_update(*options, 6 if amsgrad else 5, *tensors)
        return loss


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # also when the checkpoint is Adam's
            group["decoupled_weight_decay"] = True
