"""`compile`, and what scripts say to it. See the manual's page on compiling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from eagerflow._core.mode import switched
from eagerflow._graph import runner
from eagerflow.nn.modules.module import Module

__all__ = [
    "OptimizedModule", "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin",
    "disable", "is_compiling", "is_dynamo_compiling", "is_exporting", "list_backends", "reset",
]  # fmt: skip

_T = TypeVar("_T")


def _eagerly(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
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
        return _wrapped("compile", function, self._ef_call)

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = {name: value for name, value in self.__dict__.items() if name != "_ef_call"}
        return disable if self._ef_call is _eagerly else compile, (self._orig_mod,), state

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


def _wrapped(name: str, model: Any, call: Callable[..., Any]) -> Any:
    if isinstance(model, Module):
        return OptimizedModule(model, call)
    if not callable(model):
        raise TypeError(f"{name}: expected a function or a module, got {type(model).__name__}")
    if isinstance(model, MethodType):  # so that a deep copy of its object gets a method of its own
        return MethodType(_wrapped(name, model.__func__, call), model.__self__)
    if isinstance(model, type):
        method = "forward" if issubclass(model, Module) else "__call__"
        if any(method in vars(each) for each in model.__mro__):
            setattr(model, method, _wrapped(name, getattr(model, method), call))
        return model

    @functools.wraps(model, updated=("__dict__",) * hasattr(model, "__code__"))
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return call(model, arguments, keywords)

    return wrapper


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """A function or module that does just what `model` does, with its kernels fused and run together.

    The Python runs on every call, so branches, side effects, hooks and new shapes need no care. That is why
    `fullgraph` and `dynamic` have nothing to choose, and all of PyTorch's modes give the one compiler.
    The backends "eager" and "aot_eager" fuse nothing. Without a `model`, this is a decorator.

    >>> @torch.compile
    ... def rms_norm(x):
    ...     return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True))
    >>> rms_norm(torch.tensor([2.0, -2.0]))
    tensor([ 1., -1.])
    """
    chosen = {
        "fullgraph": fullgraph,
        "dynamic": dynamic,
        "backend": backend,
        "mode": mode,
        "options": options,
    }
    call = runner.caller(**chosen)
    if model is None:
        return functools.partial(compile, **chosen, disable=disable)
    return model if disable else _wrapped("compile", model, call or _eagerly)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without parentheses: the function's kernels, and its callees', run at once."""
    return disable if fn is None else _wrapped("disable", fn, _eagerly)


def allow_in_graph(fn: _T) -> _T:
    """A decorator that returns the function itself, since any function may be called."""
    return fn


assume_constant_result = allow_in_graph


def list_backends(exclude_tags: Any = ("debug", "experimental")) -> list[str]:
    """The names that `compile` takes. Those that fuse nothing have the tag "debug"."""
    return sorted(
        name for name, fuses in runner.BACKENDS.items() if fuses or "debug" not in (exclude_tags or ())
    )


def is_compiling() -> bool:
    """False: compiled code runs as ordinary Python, on real tensors."""
    return False


is_dynamo_compiling = is_exporting = is_compiling


def reset() -> None:
    """Forget the programs that compiled code has left."""
    runner.PROGRAMS.clear()


def cudagraph_mark_step_begin() -> None:
    """Let compiled code overwrite its earlier results, which it never does here."""
