"""The Adamax optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import adamax_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["Adamax", "adamax"]


class Adamax(FusedOptimizer):
    """Adam with a decaying maximum in place of the second moment."""

    _ef_rule = adamax_update
    _ef_option_keys = ("lr", "betas", "eps", "weight_decay", "maximize")
    _ef_buffer_keys = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))


adamax = functional(
    Adamax,
    "params grads exp_avgs=exp_avg exp_infs=exp_inf state_steps=step",
    "foreach maximize differentiable capturable has_complex",
    "eps beta1 beta2 lr weight_decay",
)
