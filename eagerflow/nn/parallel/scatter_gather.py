"""Splitting a batch over devices, and joining the results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor

__all__ = ["gather", "scatter", "scatter_kwargs"]


def _device(place: Any) -> Any:
    """A number names a GPU, and -1 the CPU."""
    return "cpu" if place == -1 else place


def _like(model: Any, items: Any) -> Any:
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> Any:
    """For each device, `inputs` with that device's chunk of each tensor. Other values are shared."""
    if isinstance(inputs, Tensor):
        chunks = inputs.chunk(len(target_gpus), dim)
        return tuple(chunk.to(_device(place)) for chunk, place in zip(chunks, target_gpus))
    if isinstance(inputs, (tuple, list, dict)) and inputs:
        members = inputs.items() if isinstance(inputs, dict) else inputs
        return [_like(inputs, part) for part in zip(*(scatter(each, target_gpus, dim) for each in members))]
    return [inputs] * len(target_gpus)


def scatter_kwargs(
    inputs: tuple[Any, ...], kwargs: dict[str, Any] | None, target_gpus: Sequence[Any], dim: int = 0
) -> tuple[tuple[Any, ...], tuple[dict[str, Any], ...]]:
    """`scatter` of a call's positional arguments and of its keywords, to one length."""
    positional, named = (list(scatter(each, target_gpus, dim)) if each else [] for each in (inputs, kwargs))
    positional += [()] * (len(named) - len(positional))
    named += [{} for _ in positional[len(named) :]]
    return tuple(positional), tuple(named)


def gather(outputs: Sequence[Any], target_device: Any, dim: int = 0) -> Any:
    """The outputs of several devices on one, with their tensors joined along `dim`."""
    if (first := outputs[0]) is None:
        return None
    if isinstance(first, Tensor):
        return ef.cat([ef.atleast_1d(each).to(_device(target_device)) for each in outputs], dim)
    if isinstance(first, dict):
        if any(each.keys() != first.keys() for each in outputs):
            raise ValueError("gather: expected dicts with the same keys")
        return type(first)(
            (key, gather([each[key] for each in outputs], target_device, dim)) for key in first
        )
    return _like(first, [gather(each, target_device, dim) for each in zip(*outputs, strict=True)])
