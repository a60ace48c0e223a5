"""What `compile` gives: a function or module that is run by `call(model, arguments, keywords)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import eagerflow as ef
from eagerflow._core.mode import switched
from eagerflow.nn.modules.module import Module


def eagerly(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    with switched(capture=None):
        return function(*arguments, **keywords)


class OptimizedModule(Module):
    """What `compile` makes of a module. It reads and sets the attributes of that one, its `_orig_mod`.

    A pickle of it is a call of `compile`, and names nothing private.
    """

    def __init__(self, module: Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self._orig_mod, self._ef_call = module, call

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ef_call(self._modules["_orig_mod"], args, kwargs)

    def dynamo_ctx(self, function: Any) -> Any:
        """Compile a function as this module was. Lightning does so with a model's steps."""
        return wrapped("compile", function, self._ef_call)

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = {name: value for name, value in self.__dict__.items() if name != "_ef_call"}
        return ef.compiler.disable if self._ef_call is eagerly else ef.compile, (self._orig_mod,), state

    def _ef_forwards(self, name: str) -> bool:
        is_own = name in ("_orig_mod", "forward") or name.startswith("_ef_") or name in self.__dict__
        return "_orig_mod" in self.__dict__.get("_modules", ()) and (name == "training" or not is_own)

    @property
    def training(self) -> bool:
        return bool(self._modules["_orig_mod"].training)

    @training.setter
    def training(self, mode: bool) -> None:
        """`__setattr__` has told the original."""

    def __getattr__(self, name: str) -> Any:
        if self._ef_forwards(name) and not name.startswith("__"):
            return getattr(self._modules["_orig_mod"], name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._ef_forwards(name):
            setattr(self._orig_mod, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._ef_forwards(name):
            delattr(self._orig_mod, name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    # Containers were used as such before they were compiled.
    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __iter__(self) -> Any:
        return iter(self._orig_mod)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]  # type: ignore[index]


def wrapped(name: str, model: Any, call: Callable[..., Any]) -> Any:
    if isinstance(model, Module):
        return OptimizedModule(model, call)
    if not callable(model):
        raise TypeError(f"{name}: expected a function or a module, got {type(model).__name__}")
    if isinstance(model, MethodType):  # so that a deep copy of its object gets a method of its own
        return MethodType(wrapped(name, model.__func__, call), model.__self__)
    if isinstance(model, type):
        method = "forward" if issubclass(model, Module) else "__call__"
        if any(method in vars(each) for each in model.__mro__):
            setattr(model, method, wrapped(name, getattr(model, method), call))
        return model

    @functools.wraps(model, updated=("__dict__",) * hasattr(model, "__code__"))
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return call(model, arguments, keywords)

    return wrapper
