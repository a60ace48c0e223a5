"""The base of layers that only call a function with their settings."""

from collections.abc import Callable
from typing import Any, ClassVar

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module


class FunctionLayer(Module):
    """Calls `_ef_function` with the attributes `_ef_arguments`, and shows `_ef_shown`, or else all."""

    _ef_function: ClassVar[Callable[..., Any]]
    _ef_arguments: ClassVar[tuple[str, ...]] = ()
    _ef_shown: ClassVar[tuple[str, ...]] = ()

    def _ef_call(self, *inputs: Any) -> Any:
        return type(self)._ef_function(*inputs, *[getattr(self, name) for name in self._ef_arguments])

    def forward(self, input: Tensor) -> Any:
        return self._ef_call(input)

    def extra_repr(self) -> str:
        return self._ef_settings(*(self._ef_shown or self._ef_arguments))
