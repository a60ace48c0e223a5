"""The Adam optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import adam_update
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["Adam"]


class Adam(FusedOptimizer):
    """Adam (Kingma and Ba, 2015), optionally as AMSGrad."""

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
