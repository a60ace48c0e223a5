"""The base class: parameter groups, state, hooks and checkpoints."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias

from eagerflow._core.dispatch.writes import copy as copy_tensor
from eagerflow._core.homes import is_built_in
from eagerflow._core.memory.gate import refuse_protected
from eagerflow._core.mode import local
from eagerflow._core.values.dtype import dtype, promote_types
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._backward import RemovableHandle, add_hook

__all__ = [
    "Optimizer", "ParamsT", "StateDict", "register_optimizer_step_post_hook",
    "register_optimizer_step_pre_hook", "required",
]  # fmt: skip

StateDict: TypeAlias = dict[str, Any]
ParamsT: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]
_Closure: TypeAlias = Callable[[], Any]
_Hook: TypeAlias = Callable[..., Any]


class _Required(enum.Enum):
    REQUIRED = "required"


required = _Required.REQUIRED  # as a default: every group must give this option itself


_BEFORE_EVERY_STEP: dict[int, _Hook] = {}
_AFTER_EVERY_STEP: dict[int, _Hook] = {}


def register_optimizer_step_pre_hook(hook: _Hook) -> RemovableHandle:
    """`register_step_pre_hook` for every optimizer. Such hooks run before an optimizer's own."""
    return add_hook(_BEFORE_EVERY_STEP, hook)


def register_optimizer_step_post_hook(hook: _Hook) -> RemovableHandle:
    """`register_step_post_hook` for every optimizer. Such hooks run after an optimizer's own."""
    return add_hook(_AFTER_EVERY_STEP, hook)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        self._ef_construction = None
        if local.mode.protects is not None:
            params = (param for group in self.param_groups for param in group["params"])
            refuse_protected(f"{type(self).__name__}.step", params)
        # Only the outermost step runs the hooks, so `super().step()` does not repeat them.
        hooked = getattr(self, "_ef_hooks", None) or _BEFORE_EVERY_STEP or _AFTER_EVERY_STEP
        if not hooked or type(self).step is not hooked_step:
            return step(self, *args, **kwargs)
        everything = (self, *args)
        for hook in (*_BEFORE_EVERY_STEP.values(), *self._ef_registered("before step")):
            if (replaced := hook(self, everything, kwargs)) is not None:
                if not isinstance(replaced, tuple) or len(replaced) != 2:
                    raise RuntimeError(
                        f"a step pre-hook must return None or (args, kwargs), got {replaced!r}"
                    )
                everything, kwargs = replaced
        result = step(*everything, **kwargs)
        for hook in (*self._ef_registered("after step"), *_AFTER_EVERY_STEP.values()):
            hook(self, everything, kwargs)
        return result

    return hooked_step


class Optimizer:
    """The base of all optimizers. A subclass passes its default options here, and defines `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts that each have "params" and their own options.
    """

    _ef_options_loaded = False  # whether its options came from a checkpoint
    _ef_construction: Any = None  # the schedulers' record of what building them overwrote

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                "params must be an iterable of tensors or dicts, got one Tensor; put it in a list"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        self._ef_hooks: dict[str, dict[int, _Hook]] = {}
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        owner = next(base for base in cls.__mro__ if "step" in vars(base))
        if owner is cls or not issubclass(owner, Optimizer):  # its own step, or a mixin's
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def step(self, closure: _Closure | None = None) -> Any:
        """Update the parameters once. `closure` recomputes the gradients, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient, or with `set_to_none=False` fill it with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param._grad = None
                elif param._grad is not None:
                    param._grad.detach_().zero_()

    @staticmethod
    def _group_tensors_by_device_and_dtype(
        tensorlistlist: list[list[Any]], with_indices: bool = False
    ) -> dict[Any, tuple[list[list[Any]], list[int]]]:
        """Parallel lists, split by the device and dtype of the first one's tensors. An empty one stays so."""
        places = defaultdict(list)
        for index, tensor in enumerate(tensorlistlist[0]):
            places[tensor.device, tensor.dtype].append(index)
        return {
            key: (
                [[each[at] for at in indices] if each else [] for each in tensorlistlist],
                indices * with_indices,
            )
            for key, indices in places.items()
        }

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters. Options that the group leaves out take the defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, got {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, (set, frozenset)):
            raise TypeError("parameters must be in an ordered collection, not a set; use a list")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [each[0] for each in given if isinstance(each, tuple)]
        params = [each[1] if isinstance(each, tuple) else each for each in given]
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only optimize Tensors, got {type(param).__name__}")
            if not param.is_leaf and not param.retains_grad:
                raise ValueError(
                    "can't optimize a non-leaf Tensor; pass the tensor that it was computed from"
                )
        named = bool(names) or "param_names" in param_group
        if 0 < len(names) < len(params) or any(("param_names" in g) != named for g in self.param_groups):
            raise ValueError("either all of an optimizer's parameters have names, or none has")
        distinct = set(params)
        if any(not distinct.isdisjoint(group["params"]) for group in self.param_groups):
            raise ValueError("some parameters appear in more than one parameter group")
        if len(distinct) < len(params):
            warnings.warn("a parameter group has duplicate parameters, which are updated twice", stacklevel=3)
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            if param_group.setdefault(option, default) is required:
                raise ValueError(f"a parameter group must give a value for the required option {option!r}")
        self.param_groups.append(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with numbers in place of the parameters. The tensors are not copied."""
        for hook in self._ef_registered("before state_dict"):
            hook(self)
        numbers: dict[Tensor, int] = {}
        for number, param in enumerate(param for group in self.param_groups for param in group["params"]):
            numbers.setdefault(param, number)
        result = {
            "state": {
                numbers.get(key, key): self._ef_saved(value) if key in numbers else value
                for key, value in self.state.items()
            },
            "param_groups": [
                {**group, "params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }
        return self._ef_filtered("after state_dict", result)

    def _ef_saved(self, own: dict[str, Any]) -> dict[str, Any]:
        """One parameter's state, as a `state_dict` has it."""
        return own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of the state and options in a `state_dict`.

        `state`, `param_groups` and each group stay the same objects, for a wrapper that holds them.
        """
        state_dict = self._ef_filtered("before load", dict(state_dict))
        groups = copy.deepcopy(list(state_dict["param_groups"]))
        saved, own = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if saved != own:
            raise ValueError(
                f"load_state_dict: the saved groups have sizes {saved}, but the optimizer's have {own}"
            )
        params: dict[Any, Tensor] = {}
        for group, current in zip(groups, self.param_groups):
            params.update(zip(group["params"], current["params"]))
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        state = {
            params.get(key, key): self._ef_copy_for(params[key], value)
            if key in params
            else copy.deepcopy(value)
            for key, value in state_dict["state"].items()
        }
        refills: list[tuple[dict[Any, Any], Any]] = [(self.state, state), *zip(self.param_groups, groups)]
        for held, loaded in refills:
            held.clear()
            held.update(loaded)
        self.__setstate__({"state": self.state, "param_groups": self.param_groups})
        self._ef_complete_groups(self.defaults)
        for hook in self._ef_registered("after load"):
            hook(self)

    def _ef_copy_for(self, param: Tensor, value: Any, key: Any = None) -> Any:
        """Saved state on the parameter's device and, where it has its shape, in its layout."""
        if isinstance(value, dict):
            return {name: self._ef_copy_for(param, each, name) for name, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._ef_copy_for(param, each) for each in value)
        if not isinstance(value, Tensor):
            return copy.deepcopy(value)
        alike = (value.dtype.is_complex, value.dtype._inexact) == (param.dtype.is_complex, True)
        kind = self._ef_loaded_dtype(param, value, key) if alike else value.dtype
        if value.sparse_dim():
            return value.detach().to(param.device, kind, copy=True)
        model = param if value.shape == param.shape else value
        return copy_tensor(value.detach(), model._ef_memory.spec.compact(kind).on(param.device))

    def _ef_loaded_dtype(self, param: Tensor, value: Tensor, key: Any) -> dtype:
        """State is widened to its parameter's precision, and never rounded. A count stays as it is."""
        counts = key == "step" or (param.ndim and not value.ndim)
        return value.dtype if counts else promote_types(value.dtype, param.dtype)

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return a new `(args, kwargs)`."""
        return self._ef_register("before step", hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return self._ef_register("after step", hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return self._ef_register("before state_dict", hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. It may return a replacement."""
        return self._ef_register("after state_dict", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before `load_state_dict`. It may return a replacement."""
        return self._ef_register("before load", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after `load_state_dict`."""
        return self._ef_register("after load", hook, prepend)

    def _ef_register(self, moment: str, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._ef_hooks.setdefault(moment, {}), hook, prepend)

    def _ef_registered(self, moment: str) -> list[_Hook]:
        return list(getattr(self, "_ef_hooks", {}).get(moment, {}).values())

    def _ef_filtered(self, moment: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._ef_registered(moment):
            if (replaced := hook(self, state_dict)) is not None:
                state_dict = replaced
        return state_dict

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = inspect.signature(next(filter(is_built_in, type(self).__mro__))).parameters.values()
        current = {each.name: each.default for each in options if each.default is not each.empty}
        if "defaults" not in vars(self):  # a whole pickle, which may be older than some of the options
            state = state | {"defaults": current | state.get("defaults", {})}
        vars(self).update(state, _ef_options_loaded=True, _ef_construction=None)
        vars(self).setdefault("_ef_hooks", {})
        self._ef_complete_groups(current)  # a subclass may want to see which of its own are missing

    def _ef_complete_groups(self, options: Container[str]) -> None:
        """A checkpoint may be older than some of the options."""
        for group in self.param_groups:
            for option, default in self.defaults.items():
                if option in options:
                    group.setdefault(option, default)

    def __repr__(self) -> str:
        groups = [
            f"Parameter Group {index}\n"
            + "".join(f"    {option}: {group[option]}\n" for option in sorted(group) if option != "params")
            for index, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} (\n" + "\n".join(groups) + ")"
