"""The Muon optimizer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.optim._fused import Group, options_among
from eagerflow.optim._looped import LoopedOptimizer
from eagerflow.optim.optimizer import ParamsT

# The factor of `lr` for a matrix of so many rows and columns.
_RATES: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: max(1, rows / columns) ** 0.5,
    "match_rms_adamw": lambda rows, columns: 0.2 * max(rows, columns) ** 0.5,
}


def _orthogonalised(matrix: Tensor, group: Group) -> Tensor:
    """With its singular values near 1, by a quintic iteration in bfloat16, as the method is defined."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    matrix = matrix.bfloat16()
    matrix = matrix / matrix.norm().clamp_min(group["eps"])
    for _ in range(group["ns_steps"]):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(LoopedOptimizer):
    """Momentum whose steps are orthogonalised, for matrices. Give the other parameters to another optimizer.

    `adjust_lr_fn` scales `lr` by a matrix's shape: "original", the default, or "match_rms_adamw".
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, options_among(locals()))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more matrices. Options that the group leaves out take the defaults."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        if shapes := [tuple(each.shape) for each in group["params"] if each.ndim != 2]:
            raise ValueError(f"Muon: expected 2D parameters, got shape {shapes[0]}; give it to AdamW")
        if (group["adjust_lr_fn"] or "original") not in _RATES or len(group["ns_coefficients"]) != 3:
            raise ValueError(
                f"Muon: expected three ns_coefficients, and an adjust_lr_fn among {list(_RATES)}"
            )
        self.param_groups.append(group)

    def _ef_update(self, param: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        if not param.numel():
            return
        if not state:
            state["momentum_buffer"] = grad.new_zeros(grad.shape)
        lr, momentum = float(group["lr"]), group["momentum"]
        average = state["momentum_buffer"].lerp_(grad, 1 - momentum)
        update = _orthogonalised(grad.lerp(average, momentum) if group["nesterov"] else average, group)
        rate = lr * _RATES[group["adjust_lr_fn"] or "original"](*param.shape)
        param.mul_(1 - lr * group["weight_decay"]).add_(update, alpha=-rate)
