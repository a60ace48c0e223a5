"""What the optimizers that update a group in one call share."""

from __future__ import annotations

from typing import Any, ClassVar

from eagerflow._core.dispatch.declaration import OpFunction
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.mode import switched
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.storage import Unstrided
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import holds_anywhere
from eagerflow._ops.nn.optimizer import LEAST_ORDINARY_EPS, read_squares, store_squares
from eagerflow._ops.pointwise.complex import view_as_real
from eagerflow.optim.optimizer import Optimizer, ParamsT, _Closure

Group = dict[str, Any]
_PAIRS = ("betas", "etas", "step_sizes")
_SQUARES = ("exp_avg_sq", "max_exp_avg_sq", "square_avg", "acc_delta", "sum")
_NOT_NEGATIVE = (
    "lr", "eps", "weight_decay", "momentum", "alpha", "rho", "lr_decay", "momentum_decay",
    "initial_accumulator_value",
)  # fmt: skip


def options_among(arguments: dict[str, Any]) -> Group:
    """The defaults, given the `locals()` of a constructor that has done nothing else."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}


def check_options(name: str, options: Group) -> None:
    for option, value in options.items():
        if option in _NOT_NEGATIVE:
            if isinstance(value, Tensor) and value.numel() != 1:
                raise ValueError(
                    f"{name}: a tensor given as {option} must have one element, got {value.shape}"
                )
            if not value >= 0:
                raise ValueError(f"{name}: invalid {option} {value}; it must not be negative")
        elif option in _PAIRS and len(value) != 2:
            raise ValueError(f"{name}: invalid {option} {value}; expected two numbers")
        elif option == "betas" and not all(0 <= float(beta) < 1 for beta in value):
            raise ValueError(f"{name}: invalid betas {value}; expected two numbers in [0, 1)")
        elif option in ("capturable", "differentiable") and value:
            raise NotImplementedError(f"{name}: {option}=True is not supported")


def counter(param: Tensor, value: float) -> Tensor:
    dtype = dtypes.promote_types(dtypes.get_default_dtype(), dtypes.float32)
    return copy(float(value), param._ef_memory.spec.like((), dtype))


def step_specified(
    rule: OpFunction, options: list[float], param: Any, step: Tensor, *buffers: Tensor
) -> None:
    """A rule's step for just the elements that a sparse gradient specifies."""
    with switched(grad_enabled=False):
        grad = param.grad.to_sparse().coalesce()
        places, whole = tuple(grad._indices()), (param, *buffers)
        if not places:  # all of it is one element of the gradient, or none
            places, whole = (grad._indices().sum(0),), tuple(each[None] for each in whole)
        first, *others = parts = [each[places] for each in whole]
        rule(len(options), 1, len(whole) + 2, *options, first, step, *others, grad._values())
        for each, part in zip(whole, parts):
            each[places] = part


class FusedOptimizer(Optimizer):
    """An optimizer that is one rule of `_ops/nn/optimizer.py`, and the names of that rule's arguments.

    `foreach` and `fused` ask for what always happens: a group is updated in one fused call.
    """

    _ef_rule: ClassVar[OpFunction]
    _ef_option_keys: ClassVar[tuple[str, ...]]  # of a group, in the rule's order
    _ef_counter_keys: ClassVar[tuple[str, ...]] = ("step",)
    _ef_buffer_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        check_options(type(self).__name__, defaults)
        super().__init__(
            params, {**defaults, **{key: tuple(defaults[key]) for key in _PAIRS if key in defaults}}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for param, own in self.state.items():
            for key in self._ef_counter_keys if isinstance(param, Tensor) else ():
                if not isinstance(own.get(key, param), Tensor):  # old checkpoints hold numbers
                    own[key] = counter(param, own[key])

    def _ef_saved(self, own: dict[str, Any]) -> dict[str, Any]:
        """Sums of squares that are beyond float32's range are given in float64."""
        wide = {
            key: read_squares(own[key]) for key in _SQUARES if key in own and holds_anywhere(own[key] < 0)
        }
        return own | wide if wide else own

    def _ef_copy_for(self, param: Tensor, value: Any, key: Any = None) -> Any:
        if key in _SQUARES and getattr(value, "dtype", None) is dtypes.float64 and param.element_size() < 8:
            value = store_squares(value, 0, 0)
        return super()._ef_copy_for(param, value, key)

    def _ef_loaded_dtype(self, param: Tensor, value: Tensor, key: Any) -> dtypes.dtype:
        if key in self._ef_counter_keys or value.dtype is param.dtype is dtypes.bfloat16:
            return value.dtype
        if value.shape != param.shape:
            return super()._ef_loaded_dtype(param, value, key)
        return dtypes.promote_types(param.dtype, dtypes.float32)  # what the rule computes in

    def step(self, closure: _Closure | None = None) -> Any:
        """Update each parameter that has a gradient, after calling `closure`, whose result is returned."""
        loss = None
        if closure is not None:
            with switched(grad_enabled=True):
                loss = closure()
        for group in self.param_groups:
            self._ef_step_group(group)
        return loss

    def _ef_optional_buffer_keys(self, group: Group) -> tuple[str, ...]:
        return ()

    def _ef_initial_value(self, key: str, group: Group) -> float:
        return 0

    def _ef_start_state(self, param: Tensor, key: str, group: Group) -> Tensor:
        value = float(self._ef_initial_value(key, group))
        # float16 cannot hold squared gradients, nor bfloat16 the subnormal ones that a tiny eps shows.
        tiny_eps = param.dtype is dtypes.bfloat16 and group.get("eps", 1) < LEAST_ORDINARY_EPS
        dtype = dtypes.float32 if param.dtype is dtypes.float16 or tiny_eps else None
        layout = param._ef_memory.spec.compact(dtype)
        fresh = counter(param, value) if key in self._ef_counter_keys else copy(value, layout)
        if fresh.dtype.is_complex:
            view_as_real(fresh).fill_(value)
        self.state[param][key] = fresh
        return fresh

    def _ef_state(self, param: Tensor, keys: tuple[str, ...], group: Group) -> list[Tensor]:
        state = self.state[param]
        return [
            self._ef_start_state(param, key, group) if (value := state.get(key)) is None else value
            for key in keys
        ]

    def _ef_options(self, group: Group) -> list[float]:
        options: list[float] = []
        for key in self._ef_option_keys:
            if key in _PAIRS:
                first, second = group[key]
                options += float(first), float(second)
            else:
                options.append(float(group[key]))
        return options

    def _ef_step_sparse(self, param: Tensor, group: Group) -> None:
        raise RuntimeError(
            f"{type(self).__name__} does not support sparse gradients; use SparseAdam, Adagrad or SGD"
        )

    def _ef_step_group(self, group: Group) -> None:
        keys = self._ef_counter_keys + self._ef_buffer_keys + self._ef_optional_buffer_keys(group)
        rows: list[Tensor] = []
        for param in group["params"]:
            if (grad := param._grad) is None:
                continue
            if type(grad) is not Tensor and isinstance(grad._ef_memory, Unstrided):
                self._ef_step_sparse(param, group)
                continue
            rows.append(param)
            if keys:
                rows += self._ef_state(param, keys, group)
            rows.append(grad)
        if rows:
            options = self._ef_options(group)
            type(self)._ef_rule(len(options), len(self._ef_counter_keys), len(keys) + 2, *options, *rows)
