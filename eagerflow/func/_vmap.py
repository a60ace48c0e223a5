"""`vmap`: its arguments, and its chunks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.batch import RANDOMNESS, Samples
from eagerflow._ops.create.generator import default_generator
from eagerflow._ops.shape.joins import cat
from eagerflow.utils._pytree import TreeSpec, tree_flatten, tree_leaves


def check_options(name: str, randomness: str = "error", chunk_size: int | None = None) -> None:
    if randomness not in RANDOMNESS:
        raise RuntimeError(f"{name}: randomness must be 'error', 'different' or 'same', got {randomness!r}")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"{name}: chunk_size must be None or greater than 0, got {chunk_size}")


def _for_leaves(what: str, dims: Any, spec: TreeSpec) -> list[Any]:
    """A dimension for each leaf, from one for each subtree."""
    if dims is None or type(dims) is int:
        return [dims] * spec.num_leaves
    given, outline = tree_flatten(dims)
    if any(each is not None and type(each) is not int for each in given):
        raise ValueError(f"vmap: {what} must be an int, None or a nest of them, got {dims!r}")
    if spec.is_leaf() and len(given) == 1:
        return given
    try:
        subtrees = outline.flatten_up_to(spec.unflatten(range(spec.num_leaves)))
    except ValueError as error:
        raise ValueError(
            f"vmap: {what} is not compatible with the structure of the values: {error}"
        ) from None
    return [dim for dim, subtree in zip(given, subtrees) for _ in tree_leaves(subtree)]


def _size(leaves: list[Any], dims: list[Any]) -> int:
    sizes = []
    for each, dim in zip(leaves, dims):
        if dim is None:
            continue
        if not isinstance(each, Tensor):
            raise ValueError(f"vmap: cannot map over a {type(each).__name__}; give it None in in_dims")
        if not -each.ndim <= dim < each.ndim:
            raise ValueError(f"vmap: got in_dim={dim} for a tensor of {each.ndim} dimensions")
        sizes.append(each.shape[dim])
    if not sizes:
        raise ValueError("vmap: expected at least one Tensor to map over, got none")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"vmap: Expected all tensors to have the same size in the mapped dimension, got sizes {sizes}"
        )
    return sizes[0]


def _left(level: Samples, value: Any, dim: int | None) -> Any:
    if dim is None:
        if level.is_mapped(value):
            raise ValueError("vmap: a result that differs between samples cannot have out_dims=None")
        return level.lower(value)
    if not isinstance(value, Tensor):
        raise ValueError(
            f"vmap: the function must only return Tensors, got {type(value).__name__}; or use out_dims=None"
        )
    return level.unmapped(value, dim)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` for each slice of its positional arguments along `in_dims`, stacked along `out_dims`.

    Both are a dimension, None for "not mapped", or a nest of those. Random ops raise, or with `randomness`
    draw the "same" or "different" values for each sample. `chunk_size` samples run at a time.

    >>> vmap(eagerflow.dot)(eagerflow.ones(2, 3), eagerflow.ones(2, 3))
    tensor([3., 3.])
    """
    check_options("vmap", randomness, chunk_size)

    @functools.wraps(func)
    def over_samples(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        dims = _for_leaves("in_dims", tuple(in_dims) if type(in_dims) is list else in_dims, spec)
        size = _size(leaves, dims)

        def run(leaves: list[Any], size: int) -> tuple[list[Any], TreeSpec, list[Any]]:
            level = Samples(size, randomness)
            samples = [each if dim is None else level.mapped(each, dim) for each, dim in zip(leaves, dims)]
            with level.entered():
                results, outline = tree_flatten(func(*spec.unflatten(samples), **kwargs))
            places = _for_leaves("out_dims", out_dims, outline)
            return [_left(level, *pair) for pair in zip(results, places)], outline, places

        if chunk_size is None or chunk_size >= size:
            results, outline, _ = run(leaves, size)
            return outline.unflatten(results)
        chunks, state = [], default_generator.get_state()
        for start in range(0, size, chunk_size):
            count = min(chunk_size, size - start)
            if randomness == "same":
                default_generator.set_state(state)
            pieces = [
                each if dim is None else each.narrow(dim, start, count) for each, dim in zip(leaves, dims)
            ]
            results, outline, places = run(pieces, count)
            chunks.append(results)
        return outline.unflatten(
            parts[0] if dim is None else cat(parts, dim) for parts, dim in zip(zip(*chunks), places)
        )

    return over_samples
