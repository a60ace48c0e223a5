"""The Adam optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import adam_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["Adam", "adam"]


class Adam(FusedOptimizer):
    """Adam (Kingma and Ba, 2015), optionally as AMSGrad.

    Each element moves by `lr` times its gradient's running mean, over the root of its running mean square.
    That takes two tensors of state for each parameter.

    Args:
        params: Parameters, or dicts that each hold some as "params" beside options of their own.
        lr: The learning rate, and about the size of the first steps.
        betas: The shares of the mean, and of the mean square, that a step keeps.
        eps: Added to the root.
        weight_decay: This multiple of a parameter is added to its gradient.
        amsgrad: Uses the largest mean square so far.
        maximize: Goes up the gradient.
        decoupled_weight_decay: Decays as `AdamW` does.

    >>> x = torch.tensor([1.0], requires_grad=True)
    >>> optimizer = torch.optim.Adam([x], lr=0.1)
    >>> optimizer.zero_grad()
    >>> (1000 * x).sum().backward()
    >>> optimizer.step()
    >>> x.detach()
    tensor([0.9000])
    """

    _ef_rule = adam_update
    _ef_option_keys = ("lr", "betas", "eps", "weight_decay", "decoupled_weight_decay", "maximize")
    _ef_buffer_keys = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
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
        super().__init__(params, options_among(locals()))

    def _ef_optional_buffer_keys(self, group: Group) -> tuple[str, ...]:
        return ("max_exp_avg_sq",) if group["amsgrad"] else ()


adam = functional(
    Adam,
    "params grads exp_avgs=exp_avg exp_avg_sqs=exp_avg_sq max_exp_avg_sqs=max_exp_avg_sq state_steps=step",
    "foreach capturable differentiable fused grad_scale found_inf has_complex decoupled_weight_decay",
    "amsgrad beta1 beta2 lr weight_decay eps maximize",
)
