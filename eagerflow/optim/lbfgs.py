"""The L-BFGS optimizer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.precision import widened
from eagerflow._core.mode import switched
from eagerflow._core.values.dtype import dtype, float32, promote_types
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.joins import cat
from eagerflow.optim._fused import check_options, options_among
from eagerflow.optim._line_search import Point, strong_wolfe
from eagerflow.optim.optimizer import Optimizer, ParamsT, _Closure

__all__ = ["LBFGS"]


class LBFGS(Optimizer):
    """Limited-memory BFGS on one parameter group. `line_search_fn` is None or "strong_wolfe".

    One `step` makes up to `max_iter` iterations, and calls its closure about `max_eval` times at most.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, options_among(locals()))
        check_options("LBFGS", self.defaults)
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: expected one parameter group, got {len(self.param_groups)}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        whole_pickle = "defaults" not in vars(self)  # whose history may be in half precision
        super().__setstate__(state)
        if whole_pickle:
            self.state.update({param: self._ef_copy_for(param, own) for param, own in self.state.items()})

    def _ef_loaded_dtype(self, param: Tensor, value: Tensor, key: Any) -> dtype:
        """That of all the gradients in one widened vector."""
        return functools.reduce(
            promote_types, (each.dtype for each in self.param_groups[0]["params"]), float32
        )

    def step(self, closure: _Closure) -> Any:  # type: ignore[override]
        """Minimize the loss that `closure` differentiates and returns. The result is its first value."""
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: expected line_search_fn None or 'strong_wolfe', got {group['line_search_fn']!r}"
            )
        params: list[Tensor] = group["params"]
        if any(each.dtype.is_complex for each in params):
            raise NotImplementedError(
                "LBFGS: complex parameters are not supported; optimize their view_as_real"
            )
        state = self.state[params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)

        def evaluate() -> tuple[Any, Tensor]:
            with switched(grad_enabled=True):
                loss = closure()
            state["func_evals"] += 1
            grads = [each.new_zeros(each.shape) if each.grad is None else each.grad for each in params]
            return loss, widened(cat([each.to_dense().reshape(-1) for each in grads]))

        with switched(grad_enabled=False):
            last_eval = state["func_evals"] + group["max_eval"]
            first_loss, grad = evaluate()
            self._ef_iterate(group, state, evaluate, float(first_loss), grad, last_eval)
        return first_loss

    def _ef_iterate(
        self,
        group: dict[str, Any],
        state: dict[str, Any],
        evaluate: Callable[[], tuple[Any, Tensor]],
        loss: float,
        grad: Tensor,
        last_eval: int,
    ) -> None:
        params, tolerance = group["params"], group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if float(grad.abs().max()) <= group["tolerance_grad"]:
                return
            state["n_iter"] += 1
            direction, t = _direction(state, grad, group["history_size"]), float(group["lr"])
            if state["n_iter"] == 1:
                t *= min(1.0, 1 / float(grad.abs().sum()))
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            slope, reach = float(grad.dot(direction)), float(direction.abs().max())
            if slope > -tolerance:
                return
            if group["line_search_fn"] is None:
                _move(params, direction, t)
                if not remaining:
                    return
                result, grad = evaluate()
                loss = float(result)
            else:
                probe = _prober(params, direction, evaluate)
                tries = last_eval - state["func_evals"]
                t, loss, _, grad = strong_wolfe(probe, Point(0, loss, slope, grad), t, reach, tries)
                _move(params, direction, t)
                state["t"] = t
            settled = reach * abs(t) <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if settled or state["func_evals"] >= last_eval:
                return


def _move(params: list[Tensor], direction: Tensor, t: float) -> None:
    for param, part in zip(params, direction.split([each.numel() for each in params])):
        param.add_(part.view(param.shape), alpha=t)


def _prober(
    params: list[Tensor], direction: Tensor, evaluate: Callable[[], tuple[Any, Tensor]]
) -> Callable[[float], Point]:
    """What evaluates a point on the line, and leaves the parameters where they are."""
    origin = [each.clone() for each in params]

    def probe(t: float) -> Point:
        _move(params, direction, t)
        loss, grad = evaluate()
        point = Point(t, float(loss), float(grad.dot(direction)), grad)
        for param, value in zip(params, origin):
            param.copy_(value)
        return point

    return probe


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Add the last move to the history, and apply the inverse Hessian that it implies to `-grad`."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    changes, moves, weights = state["old_dirs"], state["old_stps"], state["ro"]
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(move)) > 1e-10:
        for history, newest in ((changes, change), (moves, move), (weights, 1 / curvature)):
            history.append(newest)
            del history[: max(0, len(history) - history_size)]
        state["H_diag"] = curvature / change.dot(change)
    pairs = list(zip(changes, moves, map(float, weights)))
    direction, shares = -grad, []
    for change, move, weight in reversed(pairs):
        shares.append(float(move.dot(direction)) * weight)
        direction.add_(change, alpha=-shares[-1])
    direction *= state["H_diag"]
    for change, move, weight in pairs:
        direction.add_(move, alpha=shares.pop() - float(change.dot(direction)) * weight)
    return direction
