"""`__torch_function__`: function modes, and taking part in it from functions of one's own."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from eagerflow._core.dispatch.entry import is_overridden
from eagerflow._core.dispatch.overrides import ask, with_handlers
from eagerflow._core.mode import local
from eagerflow._core.values.tensor import Tensor

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "get_overridable_functions",
    "get_testing_overrides",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "resolve_name",
    "wrap_torch_function",
]  # fmt: skip

_Mode = TypeVar("_Mode", bound="TorchFunctionMode")


class TorchFunctionMode:
    """In a `with` block, this thread's calls go to `__torch_function__`, inside which it is off."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self: _Mode) -> _Mode:
        local.mode.update(function_modes=(*local.mode.function_modes, self))
        return self

    def __exit__(self, *exception: object) -> None:
        modes = local.mode.function_modes
        if not modes or modes[-1] is not self:
            raise RuntimeError(f"{type(self).__name__} is not this thread's innermost function mode")
        local.mode.update(function_modes=modes[:-1])


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes each call on."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a function mode is on, or one of the values has a handler."""
    return is_overridden(tuple(relevant_args), None, local.mode)


def has_torch_function_unary(value: Any) -> bool:
    """`has_torch_function` of one value."""
    return has_torch_function((value,))


def has_torch_function_variadic(*values: Any) -> bool:
    """`has_torch_function` of its arguments."""
    return has_torch_function(values)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hand a call of `public_api` to the innermost mode, or to the handlers of `relevant_args`."""
    return ask(public_api, with_handlers(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Any], Any]:
    """A decorator that lets handlers see a function. `dispatcher` picks the arguments to ask."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return ask(wrapped, with_handlers(relevant), args, kwargs)
            return function(*args, **kwargs)

        return wrapped

    return decorate


def is_tensor_like(inp: Any) -> bool:
    """Whether it is a tensor, or of a class with a `__torch_function__`."""
    return isinstance(inp, Tensor) or hasattr(type(inp), "__torch_function__")


def resolve_name(f: Any) -> str | None:
    """The name of what a handler got as `func`, such as "torch.Tensor.add"; None if it is not ours."""
    getter = getattr(getattr(f, "__self__", None), "fget", None)
    module = getattr(getter or f, "__module__", None) or ""
    if module.partition(".")[0] != "eagerflow" or "._" in module:
        return None
    return f"torch{module.removeprefix('eagerflow')}.{(getter or f).__qualname__}{'.__get__' * bool(getter)}"


def is_tensor_method_or_property(func: Any) -> bool:
    """Whether what a handler got as `func` belongs to `Tensor`."""
    return (resolve_name(func) or "").startswith("torch.Tensor.")


def get_overridable_functions() -> dict[Any, list[Callable[..., Any]]]:
    """The functions and methods that a `__torch_function__` sees, by the module or class that has them."""
    paths = ("", ".fft", ".linalg", ".nn.functional", ".special")
    owners = [Tensor, *(importlib.import_module(f"eagerflow{path}") for path in paths)]
    found = {}
    for owner in owners:
        names = set(dir(owner)).difference(getattr(owner, "_LAZY", ()))  # modules, which stay unloaded
        members: list[Any] = [getattr(owner, name, None) for name in sorted(names) if name[0] != "_"]
        found[owner] = [each for each in members if hasattr(each, "__wrapped__") and resolve_name(each)]
    return found


def get_testing_overrides() -> dict[Callable[..., Any], Callable[..., int]]:
    """For each overridable function, one with its signature that gives -1."""

    def dummy(function: Callable[..., Any]) -> Callable[..., int]:
        answer: Any = lambda *arguments, **keywords: -1  # noqa: E731
        answer.__signature__ = inspect.signature(function)
        return answer

    return {each: dummy(each) for found in get_overridable_functions().values() for each in found}
