"""Sharing parameters and buffers between models, by name."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.mode import local
from eagerflow._core.values.dtype import as_dtype
from eagerflow._core.values.storage import Storage
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.parameter import Parameter


class ParameterScope:
    """Gives the models built under it, each in its own `with scope:`, the same parameters and buffers.

    A tensor's name is its layer's type, the layer's count among that type since the `with` began,
    and the attribute: `scope["lstm_0.weight_ih_l0"]`. Iterating gives the names.

    While a `with` is open, its thread's writes to tensors that already existed are dropped, so
    initialisers leave them alone; `load_state_dict` and optimizer steps on them raise.
    """

    __module__ = "eagerflow.nn"

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}

    def named(self, name: str) -> _Prefix:
        """A `with` block whose names begin with `name` and a dot, and whose layers are counted apart."""
        if not isinstance(name, str):
            raise TypeError(f"ParameterScope.named: expected a string, got {type(name).__name__}")
        if not name:
            raise ValueError("ParameterScope.named: the name cannot be empty")
        return _Prefix(self, f"{name}.")

    def __enter__(self) -> ParameterScope:
        return _Prefix(self, "").__enter__()

    def __exit__(self, *exception: object) -> None:
        _thread.block.close()

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._tensors))


class _Prefix:
    def __init__(self, scope: ParameterScope, prefix: str) -> None:
        self._scope, self._prefix = scope, prefix

    def __enter__(self) -> ParameterScope:
        _thread.block = _Block(self._scope._tensors, self._prefix, _thread.block)
        return self._scope

    def __exit__(self, *exception: object) -> None:
        _thread.block.close()


class _Block:
    """One open `with`."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str, outer: _Block | None) -> None:
        self.tensors, self.outer = tensors, outer
        parent = self.parent = next((block for block in self.enclosing() if block.tensors is tensors), None)
        self.prefix: str = parent.prefix + prefix if parent else prefix
        self.counts: Counter[str] = Counter()
        self.layers: dict[int, tuple[object, str]] = {}  # holds the layer too, so that its id stays its own
        self.created: set[str] = set()
        # What an enclosing block is still building may be initialised from inside this one.
        existing = [
            tensor for name, tensor in list(tensors.items()) if not parent or name.startswith(self.prefix)
        ]
        self.protected: set[Storage] = {tensor._ef_memory.storage for tensor in existing}
        self.mode_before = local.mode.update(protects=self.protects)

    def close(self) -> None:
        local.mode.update(**self.mode_before)
        _thread.block = self.outer
        if self.parent is not None:  # which may go on building these layers
            self.parent.layers.update(self.layers)
            self.parent.created.update(self.created)

    def enclosing(self) -> Iterator[_Block]:
        block = self.outer
        while block is not None:
            yield block
            block = block.outer

    def protects(self, storage: Storage) -> bool:
        return storage in self.protected or (self.outer is not None and self.outer.protects(storage))

    def existing(self, name: str, wanted: str) -> Tensor | None:
        """The tensor that was under `name` before this block, which must fit the description."""
        tensor = None if name in self.created else self.tensors.get(name)
        if tensor is not None:
            if (found := _description_of(tensor)) != wanted:
                raise ValueError(
                    f"ParameterScope: '{name}' is {found}, but this model wants {wanted}; "
                    "build layers that differ under scope.named(...)"
                )
            self.protected.add(tensor._ef_memory.storage)  # another thread may have made it since we began
        return tensor


class _ThreadState(threading.local):
    block: Any = None


_thread = _ThreadState()


def _describe(is_parameter: bool, shape: Sequence[int], dtype: object) -> str:
    kind = "parameter" if is_parameter else "buffer"
    return f"a {kind} of shape {tuple(map(int, shape))} and dtype {dtype}"


def _description_of(tensor: Tensor) -> str:
    return _describe(isinstance(tensor, Parameter), tensor.shape, tensor.dtype)


def _locate(layer: object, attribute: str) -> tuple[_Block, str] | None:
    """The open block that a layer was built in, and the attribute's name there."""
    block = _thread.block
    while block is not None and id(layer) not in block.layers:
        block = block.outer
    return None if block is None else (block, f"{block.layers[id(layer)][1]}.{attribute}")


def enrol(layer: object) -> bool:
    """Name a new layer, if a scope is open on this thread."""
    block: _Block | None = _thread.block
    if block is not None and id(layer) not in block.layers:
        kind = type(layer).__name__.lower()
        block.layers[id(layer)] = layer, f"{block.prefix}{kind}_{block.counts[kind]}"
        block.counts[kind] += 1
    return block is not None


def find(
    layer: object, attribute: str, is_parameter: bool, shape: Sequence[int], dtype: Any
) -> Tensor | None:
    """The tensor that an earlier model has in this place, so that none need be allocated."""
    if (place := _locate(layer, attribute)) is None:
        return None
    block, name = place
    dtype = ef.get_default_dtype() if dtype is None else as_dtype(dtype)
    return block.existing(name, _describe(is_parameter, shape, dtype))


def share(layer: object, attribute: str, tensor: Tensor | None) -> Tensor | None:
    """What a layer gets when it registers `tensor`: an earlier model's, or else its own."""
    if tensor is None or (place := _locate(layer, attribute)) is None:
        return tensor
    block, name = place
    if name in block.created:
        block.tensors[name] = tensor
    elif name not in block.tensors and block.tensors.setdefault(name, tensor) is tensor:
        block.created.add(name)
    elif block.tensors[name] is not tensor and not _holds(block.tensors, tensor):  # a tie stands
        return block.existing(name, _description_of(tensor))
    return tensor


def _holds(tensors: Mapping[str, Tensor], tensor: Tensor) -> bool:
    return any(each is tensor for each in list(tensors.values()))
