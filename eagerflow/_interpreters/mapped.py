"""Running a function that is written for one sample on all samples.

Elementwise functions, views, whole reductions and indexing by mapped numbers run once. Any other function
runs once for each sample.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from eagerflow._core.dispatch.registry import OPS, Kind
from eagerflow._core.mode import Interpreter, local
from eagerflow._core.values.dtype import int32, int64
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.filled import arange, empty
from eagerflow._ops.shape.joins import stack

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift eq ne lt le gt ge neg abs invert"
_COMPOSED = """
absolute addcdiv addcmul arccos arcsin arctan arctan2 bool clamp clamp_max clamp_min clip clone detach divide
double elu float frac full_like gelu greater greater_equal half hardtanh int isneginf isposinf leaky_relu less
less_equal logsigmoid long masked_fill multiply nan_to_num negative not_equal ones_like sgn silu sinc softplus
square subtract true_divide zeros_like
"""
_ELEMENTWISE = {each.name for each in OPS if each.kind is Kind.POINTWISE and hasattr(Tensor, each.name)} | {
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")),
    *_COMPOSED.split(),
}
_REDUCTIONS = {"all", "amax", "amin", "any", "mean", "norm", "prod", "sum", "vector_norm"}
_FACTORIES = {"new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"}
_WRITERS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
_REDESCRIBING = {
    "as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_",
    "swapdims_", "t_", "transpose_", "unsqueeze_",
}  # fmt: skip


class Level(Interpreter):
    """One dimension of samples."""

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
    levels: tuple[Level, ...]

    device = property(lambda self: self.whole.device)
    is_meta = property(lambda self: self.whole.is_meta)
    is_cpu = property(lambda self: self.whole.is_cpu)
    is_cuda = property(lambda self: self.whole.is_cuda)
    requires_grad = property(lambda self: self.whole.requires_grad)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func, args, kwargs or {})

    def _ef_history(self) -> Any:
        if self.requires_grad and local.mode.grad_enabled:
            raise NotImplementedError(
                "vmap: eagerflow cannot differentiate an autograd.Function of mapped tensors; loop over them"
            )
        return None

    def __iter__(self) -> Any:
        return iter(self.unbind())

    def __repr__(self) -> str:
        return f"mapped({self.whole!r})"


def mapped(whole: Tensor, levels: tuple[Level, ...]) -> Tensor:
    """The samples along the first dimensions of `whole`, as one."""
    if not levels:
        return whole
    result = empty(whole.shape[len(levels) :], dtype=whole.dtype, device="meta").as_subclass(_Mapped)
    result.whole, result.levels = whole, levels
    return result


def parts(tensor: Tensor) -> tuple[Tensor, tuple[Level, ...]]:
    return (tensor.whole, tensor.levels) if isinstance(tensor, _Mapped) else (tensor, ())


def aligned(tensor: Tensor, levels: tuple[Level, ...], ndim: int) -> Tensor:
    """Its values with a dimension for each of these levels, and then `ndim`, ready to broadcast."""
    whole, own = parts(tensor)
    if own:
        whole = whole.permute(*(own.index(e) for e in levels if e in own), *range(len(own), whole.ndim))
    leading = [each.size if each in own else 1 for each in levels]
    return whole.reshape([*leading, *[1] * (ndim - tensor.ndim), *tensor.shape])


def _zipped(join: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """`join` of the matching leaves of arguments, or of results."""
    if type(first) is dict:
        return {key: _zipped(join, *(each[key] for each in (first, *rest))) for key in first}
    if type(first) in (tuple, list) or (isinstance(first, tuple) and hasattr(first, "_make")):
        items = [_zipped(join, *each) for each in zip(first, *rest, strict=True)]
        return getattr(first, "_make", type(first))(items)
    return join(first, *rest)


def _changed(change: Callable[[Any], Any], values: Any) -> Any:
    return _zipped(lambda each: change(each) if isinstance(each, Tensor) else each, values)


def _tensors(values: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _changed(found.append, values)
    return found


def _is_position(key: Any) -> bool:
    return type(key) is int or (isinstance(key, Tensor) and not key.ndim and key.dtype in (int32, int64))


def _looked_up(source: Tensor, key: tuple[Any, ...], levels: tuple[Level, ...]) -> Tensor:
    whole, own = parts(source)
    samples = (mapped(arange(each.size, device=whole.device), (each,)) for each in own)
    return mapped(whole[_changed(lambda each: aligned(each, levels, 0), (*samples, *key))], levels)


def _are_alike_vectors(a: Any, b: Any) -> bool:
    return isinstance(b, Tensor) and a.ndim == 1 and (a.shape, a.dtype) == (b.shape, b.dtype)


def _folds_everything(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a reduction has no options, or only names a vector's one dimension."""
    options = [*args[1:], *kwargs.values()]
    names_dim = list(kwargs) == ["dim"] or not (kwargs or "norm" in name)
    return not options or (args[0].ndim == 1 and names_dim and options in ([0], [-1]))


def _is_in_place(name: str) -> bool:
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__"))


def _is_elementwise(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if {"out", "memory_format"} & kwargs.keys():
        return False
    if name in ("max", "min"):
        return len(_tensors((args, kwargs))) == 2
    return len(args) + len(kwargs) == 3 if name == "where" else name in _ELEMENTWISE


def _on_whole(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
    """For a function that the first tensor's leading dimensions, and the others' values, mean nothing to."""
    operands, options = _changed(lambda each: parts(each)[0], (args, kwargs))
    return mapped(func(*operands, **options), parts(_tensors((args, kwargs))[0])[1])


def _call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = _tensors((args, kwargs))
    levels = tuple(dict.fromkeys(level for each in tensors for level in parts(each)[1]))
    name = func.__name__
    if not levels:
        return func(*args, **kwargs)
    if name in _REDESCRIBING:
        raise NotImplementedError(f"vmap: {name} would change one sample alone; use its form without the _")
    sizes, ndim = [each.size for each in levels], max(each.ndim for each in tensors)
    if name in _FACTORIES and len(tensors) == 1:
        one = func(args[0].whole, *args[1:], **kwargs)
        return mapped(one.repeat(*sizes, *[1] * one.ndim), levels)
    if name == "__getitem__" and len(tensors) > 1:
        key = args[1] if isinstance(args[1], tuple) else args[1:]
        if all(map(_is_position, key)):
            return _looked_up(args[0], key, levels)
    if name in ("to", "type_as") and "memory_format" not in kwargs:
        return _on_whole(func, args, kwargs)
    if name in ("dot", "matmul", "__matmul__") and not kwargs and _are_alike_vectors(*args):
        return (args[0] * args[1]).sum().to(args[0].dtype)
    if name in _REDUCTIONS and len(tensors) == 1 and args and _folds_everything(name, args, kwargs):
        return mapped(func(args[0].whole.reshape(*sizes, args[0].numel()), dim=-1), levels)
    # Beside tensors that have dimensions, one that has none counts less for the result's dtype.
    promotes_alike = (
        not ndim or all(each.ndim for each in tensors) or len({each.dtype for each in tensors}) == 1
    )
    # A write is like its op if its target has all the levels and dimensions.
    writes = _is_in_place(name) and len(parts(tensors[0])[1]) == len(levels) and tensors[0].ndim == ndim
    if promotes_alike and _is_elementwise(name[:-1] if writes else name, args, kwargs):
        operands, options = _changed(lambda each: aligned(each, levels, ndim), (args, kwargs))
        result = func(*operands, **options)
        return args[0] if writes else _changed(lambda each: mapped(each, levels), result)
    return _for_each(levels[0], func, args, kwargs, tensors)


def _shows(view: Tensor, source: Tensor) -> bool:
    return parts(view)[0]._ef_memory.storage is parts(source)[0]._ef_memory.storage


def _view_of_all(source: Tensor, level: Level, first: Tensor) -> Tensor:
    """From a view of the first sample, that of each. Writes to it reach `source`."""
    (whole, own), (view, others) = parts(source), parts(first)
    step = whole.stride(own.index(level))
    whole = whole if view.requires_grad else whole.detach()
    place = (level.size, *view.shape), (step, *view.stride()), view.storage_offset()
    return mapped(whole.as_strided(*place), (level, *others))


def _for_each(level: Level, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
    name = func.__name__
    target = args[0] if _is_in_place(name) else kwargs.get("out")
    unmapped_write = f"vmap: {name} cannot write mapped values into a tensor that is not mapped"
    if target is not None and level not in parts(target)[1]:
        raise RuntimeError(unmapped_write)
    if not level.size:
        raise RuntimeError(f"vmap: {name} needs at least one sample, got none")

    def sample(index: int, tensor: Tensor) -> Tensor:
        whole, own = parts(tensor)
        if level not in own:
            return tensor
        return mapped(whole.select(own.index(level), index), tuple(each for each in own if each is not level))

    def run(index: int) -> Any:
        return _call(func, *_changed(functools.partial(sample, index), (args, kwargs)))

    def joined(first: Any, *rest: Any) -> Any:
        if isinstance(first, Tensor):
            levels = parts(first)[1]
            return mapped(
                stack([aligned(each, levels, first.ndim) for each in (first, *rest)]), (level, *levels)
            )
        if name in ("item", "tolist", "numpy", "__bool__") or any(each != first for each in rest):
            raise RuntimeError(f"vmap: {name} reads a value, which differs between samples; use where()")
        return first

    varying = [each for each in tensors if level in parts(each)[1]]
    shared = [parts(each)[0] for each in tensors if level not in parts(each)[1]]
    versions = [each._version for each in shared]
    first = run(0)
    if target is None and versions != [each._version for each in shared]:  # as batch norm's statistics
        raise RuntimeError(unmapped_write)
    views = _tensors(first)
    if name == "__get__" and not views:  # it describes a sample, and holds for all
        return first
    if target is None and len(varying) == 1 and views and all(_shows(each, varying[0]) for each in views):
        if views[0].dtype is not varying[0].dtype:  # such a view changes the last dimension at most
            return _on_whole(func, args, kwargs)
        return _changed(functools.partial(_view_of_all, varying[0], level), first)
    rest = [run(index) for index in range(1, level.size)]
    return target if target is not None else _zipped(joined, first, *rest)
