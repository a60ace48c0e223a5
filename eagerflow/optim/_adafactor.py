"""The Adafactor optimizer."""

from __future__ import annotations

from typing import Any

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.dtype import finfo
from eagerflow._core.values.tensor import Tensor
from eagerflow.optim._fused import Group, counter, options_among
from eagerflow.optim._looped import LoopedOptimizer
from eagerflow.optim.optimizer import ParamsT


def _root_mean_square(values: Tensor) -> Tensor:
    return values.norm() / max(values.numel(), 1) ** 0.5


class Adafactor(LoopedOptimizer):
    """Adam's scaling from one mean square for each row and column, with steps relative to a parameter's size.

    At step t the old mean squares keep `1 - t ** beta2_decay`, and the relative step is the less of `lr` and
    `t ** -0.5`. `eps` bounds a gradient's scale and a parameter's size from below. Updates whose root mean
    square exceeds `d` are scaled down to it.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))
        if not (beta2_decay <= 0 and d >= 1 and len(eps) == 2 and all((each or 0) >= 0 for each in eps)):
            raise ValueError(
                f"Adafactor: expected beta2_decay <= 0, d >= 1, two eps >= 0; got {beta2_decay}, {d}, {eps}"
            )

    def _ef_update(self, param: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        grad, lr, (floor, least_size) = widened(grad), float(group["lr"]), group["eps"]
        floor = finfo(grad.dtype).eps if floor is None else floor
        squares = grad.square()
        fresh = {"variance": squares}
        if grad.ndim > 1:
            fresh = {"row_var": squares.mean(-1, True), "col_var": squares.mean(-2, True)}
        if not state:
            state.update(
                step=counter(param, 0), **{key: each.new_zeros(each.shape) for key, each in fresh.items()}
            )
        step = float(state["step"].add_(1))
        for key, each in fresh.items():
            state[key].lerp_(each.to(state[key].dtype), step ** group["beta2_decay"])
        del squares, fresh, each
        if grad.ndim > 1:
            variance = state["row_var"] / state["row_var"].mean(-2, True).clamp_min(floor) * state["col_var"]
        else:
            variance = state["variance"].clone()
        update = variance.clamp_min_(floor * floor).rsqrt_().mul_(grad)
        size = _root_mean_square(widened(param)).clamp_min(least_size) * min(lr, step**-0.5)
        update *= size / (_root_mean_square(update) / group["d"]).clamp_min(1)
        if group["weight_decay"]:
            update.add_(param, alpha=lr * group["weight_decay"] * (-1 if group["maximize"] else 1))
        param.add_(update, alpha=1 if group["maximize"] else -1)
