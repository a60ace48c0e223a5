"""The RMSprop optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import rmsprop_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["RMSprop", "rmsprop"]


class RMSprop(FusedOptimizer):
    """Divides the gradient by its running root mean square or, if `centered`, its standard deviation."""

    _ef_rule = rmsprop_update
    _ef_option_keys = ("lr", "alpha", "eps", "weight_decay", "momentum", "centered", "maximize")
    _ef_buffer_keys = ("square_avg",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    def _ef_optional_buffer_keys(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) * bool(group["momentum"]) + ("grad_avg",) * bool(group["centered"])


rmsprop = functional(
    RMSprop,
    "params grads square_avgs=square_avg grad_avgs=grad_avg momentum_buffer_list=momentum_buffer "
    "state_steps=step",
    "foreach maximize differentiable capturable has_complex",
    "lr alpha eps weight_decay momentum centered",
)
