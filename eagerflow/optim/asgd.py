"""The ASGD optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import asgd_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["ASGD", "asgd"]


class ASGD(FusedOptimizer):
    """SGD that also averages the parameters from step `t0` on, in the state "ax"."""

    _ef_rule = asgd_update
    _ef_option_keys = ("lr", "lambd", "alpha", "t0", "weight_decay", "maximize")
    _ef_counter_keys = ("step", "eta", "mu")
    _ef_buffer_keys = ("ax",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    def _ef_initial_value(self, key: str, group: Group) -> float:
        return {"eta": group["lr"], "mu": 1}.get(key, 0)


asgd = functional(
    ASGD,
    "params grads axs=ax mus=mu etas=eta state_steps=step",
    "foreach maximize differentiable capturable has_complex",
    "lambd lr t0 alpha weight_decay",
)
