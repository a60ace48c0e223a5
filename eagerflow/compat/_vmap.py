"""`torch.vmap`, by which transformers builds the attention masks of some models."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.mapped import Level, aligned, mapped, parts
from eagerflow.utils._pytree import TreeSpec, tree_flatten, tree_leaves

TransformGetItemToIndex = nullcontext  # indexing by a mapped number needs no block here


def _for_leaves(what: str, dims: Any, spec: TreeSpec) -> list[Any]:
    """A dimension for each leaf, from one for each subtree."""
    given, outline = tree_flatten(dims)
    try:
        subtrees = outline.flatten_up_to(spec.unflatten(range(spec.num_leaves)))
    except ValueError as error:
        raise ValueError(f"vmap: {what} does not fit the values: {error}") from None
    return [dim for dim, subtree in zip(given, subtrees) for _ in tree_leaves(subtree)]


def _entered(value: Any, dim: int | None, level: Level) -> Any:
    if dim is None:
        return value
    whole, levels = parts(value)
    return mapped(whole.movedim(len(levels) + dim % value.ndim, 0), (level, *levels))


def _left(value: Any, dim: int | None, level: Level) -> Any:
    if dim is None and not (isinstance(value, Tensor) and level in parts(value)[1]):
        return value
    if dim is None or not isinstance(value, Tensor):
        raise ValueError(f"vmap: a result that is a {type(value).__name__} cannot have out_dims={dim}")
    others = tuple(each for each in parts(value)[1] if each is not level)
    whole = aligned(value, (*others, level), value.ndim).expand(
        *(e.size for e in others), level.size, *value.shape
    )
    return mapped(whole.movedim(len(others), dim if dim < 0 else len(others) + dim), others)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` for each slice of its positional arguments along `in_dims`, stacked along `out_dims`."""
    if randomness != "error" or chunk_size is not None:
        raise NotImplementedError("vmap: eagerflow lacks randomness= and chunk_size=; loop over the samples")

    def over_samples(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        dims = _for_leaves("in_dims", in_dims, spec)
        given = [(each, dim) for each, dim in zip(leaves, dims) if dim is not None]
        sizes = {each.size(dim) if isinstance(each, Tensor) else None for each, dim in given}
        if len(sizes) != 1 or (size := next(iter(sizes))) is None:
            raise ValueError(f"vmap: expected tensors of one size along in_dims, got the sizes {sizes}")
        level = Level(size)
        with switched(vmap=level):
            result = func(*spec.unflatten(_entered(*each, level) for each in zip(leaves, dims)), **kwargs)
        leaves, spec = tree_flatten(result)
        return spec.unflatten(
            _left(*each, level) for each in zip(leaves, _for_leaves("out_dims", out_dims, spec))
        )

    return over_samples
