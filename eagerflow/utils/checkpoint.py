"""Trading time for memory: forget what a function saved for backward, and run it again when needed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from eagerflow import cuda
from eagerflow._core.mode import local
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.recompute import Segment

__all__ = [
    "checkpoint", "checkpoint_sequential", "detach_variable", "get_device_states", "noop_context_fn",
    "set_checkpoint_debug_enabled", "set_checkpoint_early_stop", "set_device_states",
]  # fmt: skip

_debug: ContextVar[bool | None] = ContextVar("debug", default=None)


def _inside(first: Any, later: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    contexts = itertools.chain([first], itertools.repeat(later))

    def run(*args: Any, **kwargs: Any) -> Any:
        with next(contexts):
            return function(*args, **kwargs)

    return run


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, whose intermediate values are recomputed in backward instead of kept.

    The second run sees the values that the first one read, even if they were written since, and its own
    writes (to batch norm's running statistics, say) reach nothing outside. One mechanism gives all that
    either value of `use_reentrant` or `preserve_rng_state` promises in PyTorch: draws always repeat.
    `context_fn` gives two context managers, for the first run and for the second. The second always runs to
    its end, and is always compared with the first, which satisfies any `early_stop` and `determinism_check`.
    With `debug`, the error for two runs that differ lists what each recorded.
    """
    if context_fn is not None:
        function = _inside(*context_fn(), function)
    # An enclosing checkpoint covers it, and a transform would be over before the second run.
    if not local.mode.grad_enabled or local.mode.entered.keys() & {"recompute", "transform"}:
        return function(*args, **kwargs)
    return Segment(function, debug if (forced := _debug.get()) is None else forced).run(args, kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Run layers in order, in `segments` equal parts, of which all but the last are checkpointed."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: cannot split {len(layers)} layers into {segments} segments")

    def run(part: list[Callable[[Any], Any]], value: Any) -> Any:
        return functools.reduce(lambda value, layer: layer(value), part, value)

    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        part = layers[start : start + size]
        input = checkpoint(
            run, part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state
        )
    return run(layers[size * (segments - 1) :], input)


@contextmanager
def set_checkpoint_debug_enabled(enabled: bool | None) -> Iterator[None]:
    """Overrule the `debug` of each checkpoint that a block makes, unless `enabled` is None."""
    token = _debug.set(enabled)
    try:
        yield
    finally:
        _debug.reset(token)


def set_checkpoint_early_stop(enable: bool) -> AbstractContextManager[None]:
    """Permit or forbid ending a second run early. It always runs to its end, which satisfies both."""
    return nullcontext()


def noop_context_fn() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """A `context_fn` that changes nothing."""
    return nullcontext(), nullcontext()


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """With each tensor as a new leaf, which requires grad if that tensor did."""
    return tuple(
        each.detach().requires_grad_(each.requires_grad) if isinstance(each, Tensor) else each
        for each in inputs
    )


def _gpus(value: Any) -> list[int]:
    if isinstance(value, Tensor):
        return [value.get_device()] if value.is_cuda else []
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return [index for each in inside for index in _gpus(each)]


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPU of each tensor in `args` that is on one, and the states of those GPUs' generators."""
    devices = _gpus(args)
    return devices, [cuda.get_rng_state(index) for index in devices]


def set_device_states(devices: Iterable[int], states: Iterable[Tensor]) -> None:
    """Restore what `get_device_states` gave."""
    for index, state in zip(devices, states):
        cuda.set_rng_state(state, index)
