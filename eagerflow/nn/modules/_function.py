"""The base of layers that only call a function with their settings."""

from collections.abc import Callable
from typing import Any, ClassVar

from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module


class FunctionLayer(Module):
    """Calls `_function` with the attributes `_arguments`, and shows `_shown`, or else all of them."""

    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[tuple[str, ...]] = ()
    _shown: ClassVar[tuple[str, ...]] = ()

    def _call(self, *inputs: Any) -> Any:
        return type(self)._function(*inputs, *[getattr(self, name) for name in self._arguments])

    def forward(self, input: Tensor) -> Any:
        return self._call(input)

    def extra_repr(self) -> str:
        return self._settings(*(self._shown or self._arguments))
