"""The nested tensor: a list of tensors, to each of which a function is applied in turn.

It is no `Tensor`, so that no function can take it for a dense one.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.dtype import package_name
from eagerflow._core.values.tensor import Tensor


class _Layout(enum.Enum):
    jagged = enum.auto()

    def __repr__(self) -> str:
        return f"{package_name()}.jagged"

    __str__ = __repr__


jagged = _Layout.jagged
_ARITHMETIC = "add sub mul truediv pow"
_POINTWISE = """
    abs add bfloat16 bool clamp clone contiguous cos cpu cuda detach div double dropout elu eq exp float ge
    gelu gt half isinf isnan le leaky_relu log logical_not long lt masked_fill maximum minimum mul ne neg
    ones_like pow randn_like relu rsqrt sgn sigmoid sign silu sin sqrt square sub tanh to where zeros_like
    __neg__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__
""" + " ".join(f"__{name}__ __r{name}__" for name in _ARITHMETIC.split())
_PRODUCTS = "matmul __matmul__ scaled_dot_product_attention"
# These take weights as they are, and leave the leading dimensions alone.
_LAYERS = "embedding layer_norm linear rms_norm"
_REDUCTIONS = ("amax", "amin", "mean", "sum")
# The names of the parameters, after the first, that are dimensions.
_ALONG = {
    **dict.fromkeys((*_REDUCTIONS, "log_softmax", "softmax", "unflatten", "unsqueeze"), "dim"),
    "chunk": "chunks dim",
    "flatten": "start_dim end_dim",
    "split": "split_size dim",
    "transpose": "dim0 dim1",
}
_KNOWN = {*f"{_POINTWISE} {_PRODUCTS} {_LAYERS}".split(), *_ALONG}


class NestedTensor:
    """`ragged` is the one dimension in which the parts of a jagged one may differ; None for a strided one."""

    is_nested = True
    __hash__ = object.__hash__

    def __init__(self, parts: Sequence[Tensor], ragged: int | None) -> None:
        if not parts:
            raise RuntimeError("a nested tensor needs at least one tensor")
        self._parts, self._ragged = tuple(parts), ragged

    @classmethod
    def checked(cls, parts: Sequence[Tensor], layout: Any) -> NestedTensor:
        if layout not in (None, ef.strided, jagged):
            raise RuntimeError(f"a nested tensor's layout is strided or jagged, got {layout}")
        shapes = [tuple(each.shape) for each in parts]
        differing = [dim for dim, sizes in enumerate(zip(*shapes), 1) if len(set(sizes)) > 1]
        if len(set(map(len, shapes))) > 1 or (layout is jagged and (len(differing) > 1 or () in shapes)):
            raise RuntimeError(f"tensors of the shapes {shapes} cannot be nested in the layout {layout}")
        return cls(parts, [*differing, 1][0] if layout is jagged else None)

    @property
    def layout(self) -> Any:
        return ef.strided if self._ragged is None else jagged

    def dim(self) -> int:
        return self._parts[0].ndim + 1

    ndim = property(dim)

    def size(self, dim: int) -> int:
        """That of a dimension in which the parts agree."""
        if range(self.ndim)[dim] == 0:
            return len(self)
        if len(sizes := {each.shape[range(self.ndim)[dim] - 1] for each in self._parts}) > 1:
            raise RuntimeError(f"size: dimension {dim} of the nested tensor is irregular; ask its unbind()")
        return int(sizes.pop())

    def numel(self) -> int:
        return sum(each.numel() for each in self._parts)

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        if dim:
            raise RuntimeError(f"unbind: a nested tensor comes apart only along dimension 0, got {dim}")
        return self._parts

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._parts)

    def __bool__(self) -> bool:
        raise RuntimeError("the truth of a nested tensor is ambiguous")

    def __getitem__(self, key: Any) -> Tensor:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(first, int):
            raise NotImplementedError("a nested tensor's first index must be an integer")
        return self._parts[first][tuple(rest)]

    def _jagged_dim(self) -> int:
        if self._ragged is None:
            raise NotImplementedError("only a nested tensor of the layout jagged has values and offsets")
        return self._ragged - 1

    def values(self) -> Tensor:
        """A copy of the parts, joined along the ragged dimension."""
        return ef.cat(self._parts, self._jagged_dim())

    def offsets(self) -> Tensor:
        """Where each part begins in `values()`, and where the last ends."""
        lengths = [each.shape[self._jagged_dim()] for each in self._parts]
        return ef.tensor([0, *lengths], device=self.device).cumsum(0)

    def to_padded_tensor(self, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
        """A dense tensor with each part in a corner of its row, and `padding` elsewhere."""
        least = (len(self), *map(max, zip(*(each.shape for each in self._parts))))
        shape = tuple(output_size or least)
        if len(shape) != len(least) or any(given < needed for given, needed in zip(shape, least)):
            raise RuntimeError(f"to_padded_tensor: expected an output_size of at least {least}, got {shape}")
        padded = self._parts[0].new_full(shape, padding)
        for row, part in enumerate(self._parts):
            padded[(row, *map(slice, part.shape))] = part
        return padded

    def requires_grad_(self, requires_grad: bool = True) -> NestedTensor:
        for each in self._parts:
            each.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> NestedTensor | None:
        if all(each.grad is None for each in self._parts):
            return None
        grads = [ef.zeros_like(each) if each.grad is None else each.grad for each in self._parts]
        return NestedTensor(grads, self._ragged)

    def backward(self, gradient: NestedTensor, retain_graph: bool | None = None) -> None:
        ef.autograd.backward(self._parts, gradient.unbind(), retain_graph)

    def __repr__(self) -> str:
        return "nested_tensor([\n" + ",\n".join(map(repr, self._parts)) + "\n])"

    def __getattr__(self, name: str) -> Any:
        if name in ("device", "dtype", "is_cuda", "is_floating_point", "is_leaf", "requires_grad"):
            return getattr(self._parts[0], name)
        if name not in _KNOWN:
            raise AttributeError(f"a nested tensor has no {name!r}; use its unbind() or to_padded_tensor()")
        return functools.partial(_apply, name, getattr(Tensor, name), self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := func.__name__) == "unbind":
            return cls.unbind(*args, **(kwargs or {}))
        if name == "bmm":
            name, func = "matmul", ef.matmul
        if name not in _KNOWN:
            raise NotImplementedError(f"{name}: not implemented for nested tensors; use their unbind()")
        return _apply(name, func, *args, **(kwargs or {}))


def _inner(name: str, dim: Any, ndim: int) -> Any:
    """A dimension of the whole, as one of a part."""
    if isinstance(dim, (tuple, list)):
        return [_inner(name, each, ndim) for each in dim]
    if dim is None or not range(ndim)[dim]:
        raise RuntimeError(
            f"{name}: on a nested tensor, expected a dimension other than the first, got {dim}"
        )
    return range(ndim)[dim] - 1


def _along(name: str, function: Callable[..., Any], input: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    if name == "sum" and not args and "dim" not in kwargs:
        return ef.stack([function(each, **kwargs) for each in input]).sum()
    keys = _ALONG[name].split()
    given = [
        *args[: len(keys)],
        *(kwargs.pop(key, -1 if key == "end_dim" else None) for key in keys[len(args) :]),
    ]
    rank = input.ndim + (name == "unsqueeze")
    given = [_inner(name, each, rank) if "dim" in key else each for key, each in zip(keys, given)]
    results = [function(each, *given, *args[len(keys) :], **kwargs) for each in input]
    if isinstance(results[0], tuple):
        return tuple(NestedTensor(parts, input._ragged) for parts in zip(*results, strict=True))
    if (ragged := input._ragged) is None:
        return NestedTensor(results, None)
    dims, added = [at + 1 for at in ef.tensor(given[0]).view(-1).tolist()], results[0].ndim + 1 - input.ndim
    if name == "transpose":
        ragged = {given[0] + 1: given[1] + 1, given[1] + 1: given[0] + 1}.get(ragged, ragged)
    elif name in _REDUCTIONS:
        if ragged in dims:
            return ef.stack(results)
        ragged -= sum(each < ragged for each in dims) if added else 0
    elif dims[0] < ragged + (name == "unsqueeze"):
        ragged = max(ragged + added, dims[0])
    return NestedTensor(results, ragged)


def _apply(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if name in _ALONG:
        return _along(name, function, *args, **kwargs)
    first, *others = (each for each in (*args, *kwargs.values()) if isinstance(each, NestedTensor))
    if any((len(each), each.ndim) != (len(first), first.ndim) for each in others) or "out" in kwargs:
        raise RuntimeError(f"{name}: expected nested tensors of one length and rank, and no out")

    def part(value: Any, row: int) -> Any:
        if isinstance(value, NestedTensor):
            return value._parts[row]
        if isinstance(value, Tensor) and value.ndim >= first.ndim and name not in _LAYERS.split():
            return value.expand(len(first), *[-1] * (first.ndim - 1))[row]
        return value

    results = [
        function(
            *(part(each, row) for each in args), **{key: part(each, row) for key, each in kwargs.items()}
        )
        for row in range(len(first))
    ]
    if first._ragged is None:
        return NestedTensor(results, None)
    if name.strip("_") == "matmul" and args[0] is first and first._ragged == first.ndim - 1:
        return ef.stack(results)  # the ragged dimension was summed over
    return NestedTensor(results, first._ragged)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *args: _apply(name, getattr(Tensor, name), *args)


for _name in (each for each in _KNOWN if each.startswith("__")):
    setattr(NestedTensor, _name, _operator(_name))
