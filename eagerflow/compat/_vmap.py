"""`torch.vmap`, by which transformers builds the attention masks of some models.

Elementwise functions, and indexing by mapped numbers, run once for all samples. Any other function runs once
for each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import eagerflow as ef
from eagerflow._core.dispatch.registry import OPS, Kind
from eagerflow._core.mode import Interpreter, switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_map, tree_map_only

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor eq ne lt le gt ge neg abs invert"
_ELEMENTWISE = {each.name for each in OPS if each.kind is Kind.POINTWISE and hasattr(Tensor, each.name)} | {
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")),
    *("to", "bool", "int", "long", "float", "where", "clone", "detach"),
}
_FACTORIES = {"new_empty", "new_full", "new_ones", "new_zeros"}
_WRITERS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}

TransformGetItemToIndex = nullcontext  # indexing by a mapped number needs no block here


class _Level(Interpreter):
    """One call of a mapped function."""

    def __init__(self, size: int) -> None:
        self.size = size

    def process(self, call: Any) -> Any:
        if call.op.kind is Kind.RANDOM:
            raise RuntimeError(
                f"vmap: {call.op.name} draws random numbers; draw them outside, and map over them"
            )
        return call.proceed()


class _Mapped(Tensor):
    """One sample's shape and dtype, and no values. `whole` has those, behind a dimension for each level."""

    whole: Tensor
    levels: tuple[_Level, ...]

    device = property(lambda self: self.whole.device)
    is_meta = property(lambda self: self.whole.is_meta)
    is_cpu = property(lambda self: self.whole.is_cpu)
    is_cuda = property(lambda self: self.whole.is_cuda)
    requires_grad = property(lambda self: self.whole.requires_grad)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func, args, kwargs or {})

    def __repr__(self) -> str:
        return f"mapped({self.whole!r})"


def _mapped(whole: Tensor, levels: tuple[_Level, ...]) -> Tensor:
    if not levels:
        return whole
    result = ef.empty(whole.shape[len(levels) :], dtype=whole.dtype, device="meta").as_subclass(_Mapped)
    result.whole, result.levels = whole, levels
    return result


def _parts(tensor: Tensor) -> tuple[Tensor, tuple[_Level, ...]]:
    return (tensor.whole, tensor.levels) if isinstance(tensor, _Mapped) else (tensor, ())


def _aligned(tensor: Tensor, levels: tuple[_Level, ...], ndim: int) -> Tensor:
    """Its values with a dimension for each of these levels, and then `ndim`, ready to broadcast."""
    whole, own = _parts(tensor)
    whole = (
        whole.permute(*(own.index(each) for each in levels if each in own), *range(len(own), whole.ndim))
        if own
        else whole
    )
    leading = [each.size if each in own else 1 for each in levels]
    return whole.reshape(*leading, *[1] * (ndim - tensor.ndim), *tensor.shape)


def _call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    levels = tuple(dict.fromkeys(level for each in tensors for level in _parts(each)[1]))
    name = func.__name__
    if not levels:
        return func(*args, **kwargs)
    if name in _FACTORIES and len(tensors) == 1:
        return func(args[0].whole, *args[1:], **kwargs)
    if name == "__getitem__" and not isinstance(args[0], _Mapped):
        key = args[1] if isinstance(args[1], tuple) else args[1:]
        if all(isinstance(each, Tensor) and not each.ndim and each.dtype is ef.int64 for each in key):
            return _mapped(args[0][tuple(_aligned(each, levels, 0) for each in key)], levels)
    ndim = max(each.ndim for each in tensors)
    # Beside tensors that have dimensions, one that has none counts less for the result's dtype.
    promotes_alike = (
        not ndim or all(each.ndim for each in tensors) or len({each.dtype for each in tensors}) == 1
    )
    one_sided = name in ("to", "where") and len(tensors) != (1 if name == "to" else 3)
    if name in _ELEMENTWISE and promotes_alike and not one_sided and not {"out", "inplace"} & kwargs.keys():
        args, kwargs = tree_map_only(Tensor, lambda each: _aligned(each, levels, ndim), (args, kwargs))
        result = func(*args, **kwargs)
        return tree_map_only(Tensor, lambda each: _mapped(each, levels), result)
    return _for_each(levels[0], func, args, kwargs)


def _for_each(level: _Level, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = func.__name__
    in_place = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
    target = args[0] if in_place else kwargs.get("out")
    if target is not None and level not in _parts(target)[1]:
        raise RuntimeError(f"vmap: {name} cannot write mapped values into a tensor that is not mapped")
    if not level.size:
        raise RuntimeError(f"vmap: {name} needs at least one sample, got none")

    def sample(index: int, tensor: _Mapped) -> Tensor:
        if level not in tensor.levels:
            return tensor
        others = tuple(each for each in tensor.levels if each is not level)
        return _mapped(tensor.whole.select(tensor.levels.index(level), index), others)

    def joined(first: Any, *rest: Any) -> Any:
        if isinstance(first, Tensor):
            levels = _parts(first)[1]
            return _mapped(
                ef.stack([_aligned(each, levels, first.ndim) for each in (first, *rest)]), (level, *levels)
            )
        if name in ("item", "tolist", "numpy", "__bool__") or any(each != first for each in rest):
            raise RuntimeError(f"vmap: {name} reads a value, which differs between samples; use where()")
        return first

    calls = (
        tree_map_only(_Mapped, functools.partial(sample, at), (args, kwargs)) for at in range(level.size)
    )
    results = [_call(func, *each) for each in calls]
    return target if target is not None else tree_map(joined, *results)


def _for_leaves(what: str, dims: Any, spec: TreeSpec) -> list[Any]:
    """A dimension for each leaf, from one for each subtree."""
    given, outline = tree_flatten(dims)
    try:
        subtrees = outline.flatten_up_to(spec.unflatten(range(spec.num_leaves)))
    except ValueError as error:
        raise ValueError(f"vmap: {what} does not fit the values: {error}") from None
    return [dim for dim, subtree in zip(given, subtrees) for _ in tree_leaves(subtree)]


def _entered(value: Any, dim: int | None, level: _Level) -> Any:
    if dim is None:
        return value
    whole, levels = _parts(value)
    return _mapped(whole.movedim(len(levels) + dim % value.ndim, 0), (level, *levels))


def _left(value: Any, dim: int | None, level: _Level) -> Any:
    if dim is None and not (isinstance(value, Tensor) and level in _parts(value)[1]):
        return value
    if dim is None or not isinstance(value, Tensor):
        raise ValueError(f"vmap: a result that is a {type(value).__name__} cannot have out_dims={dim}")
    others = tuple(each for each in _parts(value)[1] if each is not level)
    whole = _aligned(value, (*others, level), value.ndim).expand(
        *(e.size for e in others), level.size, *value.shape
    )
    return _mapped(whole.movedim(len(others), dim if dim < 0 else len(others) + dim), others)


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

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        dims = _for_leaves("in_dims", in_dims, spec)
        given = [(each, dim) for each, dim in zip(leaves, dims) if dim is not None]
        sizes = {each.size(dim) if isinstance(each, Tensor) else None for each, dim in given}
        if len(sizes) != 1 or (size := next(iter(sizes))) is None:
            raise ValueError(f"vmap: expected tensors of one size along in_dims, got the sizes {sizes}")
        level = _Level(size)
        with switched(vmap=level):
            result = func(*spec.unflatten(_entered(*each, level) for each in zip(leaves, dims)), **kwargs)
        leaves, spec = tree_flatten(result)
        return spec.unflatten(
            _left(*each, level) for each in zip(leaves, _for_leaves("out_dims", out_dims, spec))
        )

    return mapped
