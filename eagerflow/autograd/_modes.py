"""Per-thread switches, usable with `with` and as decorators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from eagerflow._core.mode import local, switched


class _Switch(switched):
    def __call__(self, function: Callable[..., Any]) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with switched(**self._changes):
                return function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            generator = function(*arguments, **keywords)
            resume, value = generator.send, None
            while True:  # the caller's own mode holds between the steps
                try:
                    with switched(**self._changes):
                        produced = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield produced)
                except BaseException as error:
                    resume, value = generator.throw, error

        return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


class _BareSwitch(_Switch):
    """Also decorates without parentheses."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls()(arguments[0]) if arguments and callable(arguments[0]) else super().__new__(cls)


class no_grad(_BareSwitch):
    """Record nothing on this thread.

    Use it in a `with` statement or as a decorator, for evaluation and for changing parameters by hand.
    Results need no gradient, and nothing is kept for `backward`. It does not switch dropout off, as
    `Module.eval` does.

    >>> weight = torch.ones(2, requires_grad=True)
    >>> with torch.no_grad():
    ...     doubled = weight * 2
    >>> doubled.requires_grad
    False
    """

    def __init__(self) -> None:
        super().__init__(grad_enabled=False)


class enable_grad(_BareSwitch):
    """Record on this thread, also inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(grad_enabled=True)


class inference_mode(_BareSwitch):
    """Record nothing on this thread. Unlike in PyTorch, the results are ordinary tensors afterwards.

    Use it in a `with` statement or as a decorator, as `no_grad`. With a false `mode` it is off.

    >>> with torch.inference_mode():
    ...     nn.Linear(4, 2)(torch.ones(4)).requires_grad
    False
    """

    def __init__(self, mode: bool = True) -> None:
        super().__init__(grad_enabled=not mode, inference=bool(mode))


class _ImmediateSwitch(_Switch):
    """Takes effect when it is made, unless it is then used for a block or function."""

    def __init__(self, **changes: Any) -> None:
        super().__init__(**changes)
        self._before: dict[str, Any] = local.mode.update(**self._changes)

    def _take_back(self) -> None:
        local.mode.update(**self._before)
        self._before = {}

    def __enter__(self) -> None:
        self._take_back()
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Any:
        self._take_back()
        return super().__call__(function)


class set_grad_enabled(_ImmediateSwitch):
    """Turn recording on or off for this thread: at once, or for a block or function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(grad_enabled=bool(mode))


class inplace_mode(_Switch):
    """How this thread treats memory in place.

    `reuse=False` turns automatic reuse of temporaries off. With `strict=True` a write copies no saved
    value away; backward raises instead, naming the op that saved and the op that wrote.
    """

    def __init__(self, reuse: bool = True, strict: bool = False) -> None:
        super().__init__(reuse=bool(reuse), strict=bool(strict))


def is_grad_enabled() -> bool:
    """Whether this thread records."""
    return local.mode.grad_enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return local.mode.inference
