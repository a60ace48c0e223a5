"""The Rprop optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import rprop_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among
from eagerflow.optim.optimizer import ParamsT

__all__ = ["Rprop", "rprop"]


class Rprop(FusedOptimizer):
    """Resilient backpropagation: each element's step grows while its gradient keeps its sign."""

    _ef_rule = rprop_update
    _ef_option_keys = ("etas", "step_sizes", "maximize")
    _ef_buffer_keys = ("prev", "step_size")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: invalid etas {etas}; expected 0 < etas[0] < 1 < etas[1]")

    def _ef_initial_value(self, key: str, group: Group) -> float:
        return group["lr"] if key == "step_size" else 0


rprop = functional(
    Rprop,
    "params grads prevs=prev step_sizes=step_size state_steps=step",
    "foreach capturable maximize differentiable has_complex",
    "step_size_min step_size_max etaminus etaplus",
)
