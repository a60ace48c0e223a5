"""The SparseAdam optimizer."""

from __future__ import annotations

import math
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import adam_update
from eagerflow.optim._fused import FusedOptimizer, Group, counter, options_among, step_specified
from eagerflow.optim.optimizer import ParamsT

__all__ = ["SparseAdam"]


class SparseAdam(FusedOptimizer):
    """Adam for sparse gradients, such as those of `Embedding(sparse=True)`.

    Only the elements that a gradient specifies move, and only their moments decay.
    """

    _ef_counter_keys = ()  # as in PyTorch, the step is a number

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))
        if not (lr > 0 and eps > 0):
            raise ValueError(f"SparseAdam: invalid lr {lr} or eps {eps}; both must be positive")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters. Options that the group leaves out take the defaults."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        if any(each.sparse_dim() or each.is_complex() for each in group["params"]):
            raise ValueError("SparseAdam: expected dense, real parameters; only their gradients are sparse")
        self.param_groups.append(group)

    def _ef_step_group(self, group: Group) -> None:
        params = [each for each in group["params"] if each.grad is not None]
        if not all(each.grad.is_sparse for each in params):
            raise RuntimeError(
                "SparseAdam does not support dense gradients; give those parameters to Adam, or make the "
                "embedding with sparse=True"
            )
        beta1, beta2 = map(float, group["betas"])
        for param in params:
            taken = int(self.state[param].get("step", 0))
            self.state[param]["step"] = taken + 1
            moments = self._ef_state(param, ("exp_avg", "exp_avg_sq"), group)
            eps = float(group["eps"]) / math.sqrt(
                1 - beta2 ** (taken + 1)
            )  # it is added before the correction
            options = [float(group["lr"]), beta1, beta2, eps, 0.0, 0.0, float(group["maximize"])]
            step_specified(adam_update, options, param, counter(param, taken), *moments)
