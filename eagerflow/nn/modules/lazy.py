"""Writing a layer that makes its parameters when it sees its first input."""

from __future__ import annotations

from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.parameter import is_lazy

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin:
    """A base to put before `Module`, for a layer with an `UninitializedParameter` or `UninitializedBuffer`.

    Its `initialize_parameters` gets the arguments of the first call, and must `materialize` each of them.
    The layer then takes the class `cls_to_become`, if it names one. Loading a state materializes them too.
    """

    cls_to_become: type | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self.register_load_state_dict_pre_hook(_take_shapes)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters()")

    def has_uninitialized_params(self) -> bool:
        """Whether one of the layer's own parameters or buffers still has no shape."""
        return bool(_unshaped(self))


def _unshaped(module: Any) -> dict[str, Any]:
    return {name: each for name, each in (module._parameters | module._buffers).items() if is_lazy(each)}


def _take_shapes(module: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    for name, tensor in _unshaped(module).items():
        if isinstance(given := state.get(prefix + name), Tensor) and not is_lazy(given):
            tensor.materialize(given.shape)


def _initialize(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    with switched(recompute=None):  # a checkpoint's second run will find the layer built
        module.initialize_parameters(*args, **kwargs)
    if left := list(_unshaped(module)):
        raise RuntimeError(f"{module._get_name()}: initialize_parameters() did not materialize {left}")
    for hook in ("_load_hook", "_initialize_hook"):
        vars(module).pop(hook).remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become
