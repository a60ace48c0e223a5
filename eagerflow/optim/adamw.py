"""The AdamW optimizer."""

from __future__ import annotations

from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import options_among
from eagerflow.optim.adam import Adam
from eagerflow.optim.optimizer import ParamsT

__all__ = ["AdamW", "adamw"]


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly (Loshchilov and Hutter, 2019).

    A step multiplies each parameter by `1 - lr * weight_decay`, and then takes Adam's step.

    Args:
        params: Parameters, or dicts that each hold some as "params" beside options of their own.
        lr: The learning rate, and about the size of the first steps.
        betas: The shares of the gradient's running mean, and of its mean square, that a step keeps.
        eps: Added to the root of the mean square, which divides the step.
        weight_decay: 0.01 by default, where Adam's is 0. Biases and norms often go in a group with none.
        amsgrad: Uses the largest mean square so far.
        maximize: Goes up the gradient.

    >>> model = nn.Linear(4, 1)
    >>> groups = [{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0.0}]
    >>> optimizer = torch.optim.AdamW(groups, lr=3e-4, weight_decay=0.1)
    >>> optimizer.zero_grad()
    >>> model(torch.randn(8, 4)).square().mean().backward()
    >>> optimizer.step()
    >>> [group["weight_decay"] for group in optimizer.param_groups]
    [0.1, 0.0]
    """

    def __init__(
        self,
        params: ParamsT,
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
        super().__init__(params, **options_among(locals()), decoupled_weight_decay=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # also when the checkpoint is Adam's
            group["decoupled_weight_decay"] = True


adamw = functional(
    AdamW,
    "params grads exp_avgs=exp_avg exp_avg_sqs=exp_avg_sq max_exp_avg_sqs=max_exp_avg_sq state_steps=step",
    "foreach capturable differentiable fused grad_scale found_inf has_complex",
    "amsgrad beta1 beta2 lr weight_decay eps maximize",
    decoupled_weight_decay=True,
)
