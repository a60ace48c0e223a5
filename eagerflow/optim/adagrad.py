"""The Adagrad optimizer."""

from __future__ import annotations

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.optimizer import adagrad_update
from eagerflow.optim._as_function import functional
from eagerflow.optim._fused import FusedOptimizer, Group, options_among, step_specified
from eagerflow.optim.optimizer import ParamsT

__all__ = ["Adagrad", "adagrad"]


class Adagrad(FusedOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far (Duchi et al., 2011)."""

    _ef_rule = adagrad_update
    _ef_option_keys = ("lr", "lr_decay", "eps", "weight_decay", "maximize")
    _ef_buffer_keys = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, options_among(locals()))
        for group in self.param_groups:  # PyTorch expects a checkpoint to have state for every parameter
            for param in group["params"]:
                self._ef_start_state(param, "step", group)
                self._ef_start_state(param, "sum", group)

    def share_memory(self) -> None:
        """Move the state to shared memory, for processes that train one model together."""
        for own in self.state.values():
            for value in own.values():
                value.share_memory_()

    def _ef_step_sparse(self, param: Tensor, group: Group) -> None:
        if group["weight_decay"] or param.sparse_dim():
            raise RuntimeError(
                "Adagrad: sparse gradients need dense parameters and no weight_decay; or use SGD"
            )
        state = self._ef_state(param, ("step", "sum"), group)
        step_specified(adagrad_update, self._ef_options(group), param, *state)

    def _ef_initial_value(self, key: str, group: Group) -> float:
        return self.defaults["initial_accumulator_value"] if key == "sum" else 0


adagrad = functional(
    Adagrad,
    "params grads state_sums=sum state_steps=step",
    "fused grad_scale found_inf has_sparse_grad foreach differentiable has_complex",
    "lr weight_decay lr_decay eps maximize",
)
