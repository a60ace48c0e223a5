"""`compile`, and what scripts say to it. See the manual's page on compiling."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from eagerflow._graph import runner
from eagerflow.nn.modules._optimized import eagerly, wrapped

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin",
    "disable", "is_compiling", "is_dynamo_compiling", "is_exporting", "list_backends", "reset",
]  # fmt: skip

_T = TypeVar("_T")
_in_export = ContextVar("in_export", default=False)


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
    return model if disable else wrapped("compile", model, call or eagerly)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without parentheses: the function's kernels, and its callees', run at once."""
    return disable if fn is None else wrapped("disable", fn, eagerly)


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


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    """Whether this thread is inside `export.export`."""
    return _in_export.get()


@contextmanager
def _exporting() -> Iterator[None]:
    token = _in_export.set(True)
    try:
        yield
    finally:
        _in_export.reset(token)


def reset() -> None:
    """Forget the programs that compiled code has left."""
    runner.PROGRAMS.clear()


def cudagraph_mark_step_begin() -> None:
    """Let compiled code overwrite its earlier results, which it never does here."""
