"""Trading time for memory: forget what a function saved for backward, and run it again when needed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from eagerflow import cuda
from eagerflow._core.mode import local
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.recompute import Segment

__all__ = ["checkpoint", "checkpoint_sequential", "get_device_states", "set_device_states"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, whose intermediate values are recomputed in backward instead of kept.

    The second run sees the values that the first one read, even if they were written since, and its own
    writes (to batch norm's running statistics, say) reach nothing outside. One mechanism gives all that
    either value of `use_reentrant` or `preserve_rng_state` promises in PyTorch: draws always repeat.
    """
    if unsupported := kwargs.keys() & {"context_fn", "determinism_check", "debug", "early_stop"}:
        raise NotImplementedError(f"checkpoint: {', '.join(sorted(unsupported))} is not supported")
    if not local.mode.grad_enabled or "recompute" in local.mode.entered:  # an enclosing checkpoint covers it
        return function(*args, **kwargs)
    return Segment(function).run(args, kwargs)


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
