"""`compile`, and what scripts say to it. See the manual's page on compiling."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from eagerflow._core.values.tensor import Tensor
from eagerflow._graph import runner
from eagerflow._ops.create.from_data import tensor
from eagerflow.nn.modules._optimized import eagerly, wrapped
from eagerflow.utils._pytree import tree_map_only

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable",
    "get_default_backend", "is_compiling", "is_dynamo_compiling", "is_exporting", "list_backends",
    "nested_compile_region", "reset", "set_default_backend", "set_stance", "substitute_in_graph",
    "wrap_numpy",
]  # fmt: skip

_T = TypeVar("_T")
_STANCES = (
    "default", "force_eager", "eager_on_recompile", "fail_on_recompile", "eager_then_compile",
    "aot_eager_then_compile",
)  # fmt: skip
_in_export = ContextVar("in_export", default=False)


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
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


def nested_compile_region(fn: Any = None) -> Any:
    """A decorator that returns the function itself: all graphs of one structure share a program anyway."""
    return nested_compile_region if fn is None else fn


def substitute_in_graph(
    original_fn: Any, *, can_constant_fold_through: bool = False, skip_signature_check: bool = False
) -> Callable[[Any], Any]:
    """A decorator for a traceable twin of a function. It gives the original, which needs no twin here.

    The twin must have the same parameters, unless `skip_signature_check`. No call is ever folded.
    """

    def parameters(function: Any) -> list[Any]:
        found = inspect.signature(function).parameters.values()
        return [(each.name if each.kind is each.KEYWORD_ONLY else None, each.default) for each in found]

    def decorate(twin: Any) -> Any:
        try:
            differs = not skip_signature_check and parameters(twin) != parameters(original_fn)
        except ValueError:  # a builtin may state none
            differs = False
        if differs:
            raise TypeError(f"substitute_in_graph: Signature mismatch between {original_fn} and {twin}")
        return original_fn

    return decorate


def wrap_numpy(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of NumPy's arrays one of tensors. NumPy runs it, so no gradient passes through."""

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, Tensor.numpy, (args, kwargs))
        return tree_map_only((np.ndarray, np.generic), tensor, fn(*args, **kwargs))

    return wrapper


class set_stance:
    """Change what compiled code does: from now on, in a `with` block, or in a function that this decorates.

    "force_eager" fuses nothing, and so does a `force_backend` that is "eager" or "aot_eager".
    "eager_on_recompile" and "fail_on_recompile" make no program for a graph that is new. No call needs one,
    so none fails. The other stances are the default, which also waits for a graph to come twice.
    """

    def __init__(
        self, stance: str = "default", *, skip_guard_eval_unsafe: bool = False, force_backend: Any = None
    ) -> None:
        if stance not in _STANCES:
            raise RuntimeError(f"set_stance: invalid stance {stance!r}; expected one of {_STANCES}")
        if force_backend is not None and stance != "default":
            raise RuntimeError("set_stance: a non-default stance cannot have force_backend set")
        backend = runner.checked_backend("set_stance", force_backend or "inductor")
        fuses = stance != "force_eager" and runner.BACKENDS[backend]
        self._own = runner.Stance(fuses, not stance.endswith("on_recompile"))
        self._before = _take(self._own)

    def __enter__(self) -> None:
        _take(self._own)

    def __exit__(self, *exception: object) -> None:
        _take(self._before)

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        _take(self._before)

        @functools.wraps(fn)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            before = _take(self._own)
            try:
                return fn(*args, **kwargs)
            finally:
                _take(before)

        return wrapper


def _take(stance: runner.Stance) -> runner.Stance:
    before, runner.STANCE = runner.STANCE, stance
    return before


def get_default_backend() -> str:
    """The backend of a `compile` that names none."""
    return runner.DEFAULTS["backend"]


def set_default_backend(backend: str | None) -> None:
    """Choose the backend of each later `compile` that names none. None means "inductor"."""
    runner.DEFAULTS["backend"] = runner.checked_backend("set_default_backend", backend or "inductor")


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
