"""The Adadelta optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import adadelta_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["Adadelta", "adadelta"]


class Adadelta(FusedOptimizer):
    """Scales the gradient by the running size of the updates over that of the gradients (Zeiler, 2012)."""

    _ef_rule = adadelta_update
    _ef_option_keys = ("lr", "rho", "eps", "weight_decay", "maximize")
    _ef_buffer_keys = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))
        if rho > 1:
            raise ValueError(f"Adadelta: invalid rho {rho}; expected a number in [0, 1]")


adadelta = functional(
    Adadelta,
    "params grads square_avgs=square_avg acc_deltas=acc_delta state_steps=step",
    "capturable foreach differentiable has_complex",
    "lr rho eps weight_decay maximize",
)
