"""The few of `torch.ops.aten` that wrappers of indices, such as torch_geometric's, define anew."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import eagerflow as ef
from eagerflow import Tensor


class Packet:
    """An operator's overloads, by name. Each is a key of its own in a class's table."""

    def __init__(self, function: Callable[..., Any], overloads: str = "default") -> None:
        self._function = function
        for name in overloads.split():
            setattr(self, name, lambda *arguments, **keywords: function(*arguments, **keywords))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"eagerflow lacks the overload {name!r} of this operator; call its public function"
        )


def _slice(input: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    return input[(builtins.slice(None),) * (dim % input.ndim) + (builtins.slice(start, end, step),)]


def _index(input: Tensor, indices: list[Tensor | None]) -> Tensor:
    return input[tuple(builtins.slice(None) if each is None else each for each in indices)]


def _copied(input: Tensor, *, layout: Any = None, pin_memory: bool = False, **options: Any) -> Tensor:
    result = input.to(**{key: value for key, value in options.items() if value is not None}, copy=True)
    result = result if layout in (None, result.layout) else result.to_sparse(layout=layout)
    return result.pin_memory() if pin_memory else result


def _reduced_product(input: Tensor, other: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    return ef.sparse.mm(input, other, reduce), other.new_empty(0, dtype=ef.int64)


_pin_memory, _to_copy, alias = Packet(Tensor.pin_memory), Packet(_copied), Packet(lambda input: input[...])
_sparse_addmm, _sparse_mm_reduce_impl = Packet(ef.sparse.addmm), Packet(_reduced_product)
add, add_, sub, sub_ = (Packet(each, "Tensor") for each in (ef.add, Tensor.add_, ef.sub, Tensor.sub_))
cat, clone, detach = Packet(ef.cat), Packet(ef.clone), Packet(ef.detach)
flip, mm = Packet(ef.flip), Packet(ef.mm)
index, index_select, slice = Packet(_index, "Tensor"), Packet(ef.index_select), Packet(_slice, "Tensor")
select, sort, unbind = Packet(ef.select, "int"), Packet(ef.sort, "default stable"), Packet(ef.unbind, "int")
squeeze, unsqueeze = Packet(ef.squeeze, "default dim dims"), Packet(ef.unsqueeze)
