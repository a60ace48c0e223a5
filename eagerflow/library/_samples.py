"""An operator under `vmap`: by the rule that it was given, or else once for each sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.batch import Samples, VmapInfo
from eagerflow._ops.shape.joins import stack


def _deeply(change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`change` of each leaf of nested lists and tuples. An `other` that is no nest stands for each leaf."""
    if not isinstance(value, (list, tuple)):
        return change(value, *others)
    others = tuple(each if isinstance(each, (list, tuple)) else [each] * len(value) for each in others)
    changed = [_deeply(change, *each) for each in zip(value, *others, strict=True)]
    return changed if isinstance(value, list) else tuple(changed)


def for_all_samples(
    level: Samples,
    operator: Any,
    rule: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    name = operator.name()
    if any(isinstance(each, Tensor) and level.is_mapped(each) for each in kwargs.values()):
        raise RuntimeError(f"vmap: {name} must take its mapped tensors by position")
    dims = _deeply(lambda each: 0 if level.is_mapped(each) else None, args)
    with level.beneath():
        wholes = _deeply(level.lower, args)
        if rule is not None:
            result, out_dims = rule(VmapInfo(level.size, level.randomness), dims, *wholes, **kwargs)
        elif not level.size or any(each.written for each in operator._schema.arguments):
            raise RuntimeError(
                f"vmap: {name} writes an argument or got no samples, so it needs register_vmap"
            )
        else:
            results = [
                operator(
                    *_deeply(lambda each, dim, at=at: each if dim is None else each[at], wholes, dims),
                    **kwargs,
                )
                for at in range(level.size)
            ]
            level.report_loop(name)
            result, out_dims = _deeply(lambda *each: _stacked(name, each), *results), 0
        return _deeply(level.mapped_if_tensor, result, out_dims)


def _stacked(name: str, values: tuple[Any, ...]) -> Any:
    if isinstance(values[0], Tensor):
        return stack(values)
    if any(each != values[0] for each in values):
        raise RuntimeError(f"vmap: {name} returned values that are no tensors, and differ between samples")
    return values[0]
