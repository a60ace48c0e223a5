"""What the optimizers that are written with ops, a parameter at a time, share."""

from __future__ import annotations

from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.optim._fused import Group, check_options
from eagerflow.optim.optimizer import Optimizer, ParamsT, _Closure


class LoopedOptimizer(Optimizer):
    def __init__(self, params: ParamsT, defaults: Group) -> None:
        check_options(type(self).__name__, {key: each for key, each in defaults.items() if key != "eps"})
        super().__init__(params, defaults)

    def _ef_update(self, param: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        raise NotImplementedError

    def step(self, closure: _Closure | None = None) -> Any:
        """Update every parameter that has a gradient. `closure` recomputes them, and gives the result."""
        with switched(grad_enabled=True):
            loss = None if closure is None else closure()
        work = [
            (each, group) for group in self.param_groups for each in group["params"] if each.grad is not None
        ]
        if any(param.dtype.is_complex or param.grad.sparse_dim() for param, _ in work):
            raise RuntimeError(f"{type(self).__name__}: expected real parameters with dense gradients")
        with switched(grad_enabled=False):
            for param, group in work:
                self._ef_update(param, param.grad, self.state[param], group)
        return loss
