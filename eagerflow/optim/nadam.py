"""The NAdam optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import nadam_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["NAdam", "nadam"]


class NAdam(FusedOptimizer):
    """Adam with Nesterov momentum (Dozat, 2016)."""

    _ef_rule = nadam_update
    _ef_option_keys = (
        "lr",
        "betas",
        "eps",
        "weight_decay",
        "decoupled_weight_decay",
        "maximize",
        "momentum_decay",
    )
    _ef_counter_keys = ("step", "mu_product")
    _ef_buffer_keys = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    def _ef_initial_value(self, key: str, group: Group) -> float:
        return 1 if key == "mu_product" else 0


nadam = functional(
    NAdam,
    "params grads exp_avgs=exp_avg exp_avg_sqs=exp_avg_sq mu_products=mu_product state_steps=step",
    "decoupled_weight_decay foreach capturable differentiable has_complex maximize",
    "beta1 beta2 lr weight_decay momentum_decay eps",
)
