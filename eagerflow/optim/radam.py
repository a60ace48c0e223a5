"""The RAdam optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import radam_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["RAdam", "radam"]


class RAdam(FusedOptimizer):
    """Adam that adapts its rate only once the variance is known well enough (Liu et al., 2020)."""

    _ef_rule = radam_update
    _ef_option_keys = ("lr", "betas", "eps", "weight_decay", "decoupled_weight_decay", "maximize")
    _ef_buffer_keys = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))


radam = functional(
    RAdam,
    "params grads exp_avgs=exp_avg exp_avg_sqs=exp_avg_sq state_steps=step",
    "decoupled_weight_decay foreach differentiable capturable has_complex maximize",
    "beta1 beta2 lr weight_decay eps",
)
