"""Other ways to state `dynamic_shapes`: tensor by tensor, or by more examples."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.export._dims import Dim, by_name
from eagerflow.utils._pytree import tree_flatten, tree_leaves


def _mirrored(value: Any, spec_of: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return spec_of(value)
    if isinstance(value, Mapping):
        return {key: _mirrored(each, spec_of) for key, each in value.items()}
    parts = tree_flatten(value, lambda each: each is not value)[0]
    return None if parts and parts[0] is value else [_mirrored(each, spec_of) for each in parts]


class ShapesCollection:
    """After `shapes[x] = {0: batch}` for some of the example's tensors, it serves as `dynamic_shapes`."""

    __module__ = "eagerflow.export"

    def __init__(self) -> None:
        self._shapes: dict[Tensor, Any] = {}

    def __setitem__(self, t: Tensor, shape: Any) -> None:
        if not isinstance(t, Tensor):
            raise TypeError(f"ShapesCollection: expected a tensor as the key, got {type(t).__name__}")
        if self._shapes.setdefault(t, shape) != shape:
            raise ValueError(f"ShapesCollection: this tensor has {self._shapes[t]} already, got {shape}")

    def __getitem__(self, t: Tensor) -> Any:
        return self._shapes.setdefault(t, {})

    def __len__(self) -> int:
        return len(self._shapes)

    def dynamic_shapes(self, m: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None) -> Any:
        """The same as a dict, by the names of the model's parameters."""
        if not self._shapes.keys() <= {
            each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)
        }:
            raise ValueError("ShapesCollection: one of its tensors is not among the example's arguments")
        return _mirrored(by_name(m, args) | dict(kwargs or {}), self._shapes.get)


class AdditionalInputs:
    """More examples. As `dynamic_shapes`, it makes each axis dynamic on which they differ from the first."""

    __module__ = "eagerflow.export"

    def __init__(self) -> None:
        self._examples: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def add(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        if not isinstance(args, tuple):
            raise TypeError(f"AdditionalInputs: expected args to be a tuple, got {type(args).__name__}")
        self._examples.append((args, kwargs or {}))

    def dynamic_shapes(self, m: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None) -> Any:
        """Those axes as a dict, by the names of the model's parameters."""
        first = by_name(m, args) | dict(kwargs or {})
        (leaves, structure), shapes = tree_flatten(first), ShapesCollection()
        for more, keywords in self._examples:
            named = by_name(m, more) | keywords
            others, own = tree_flatten({name: named.get(name) for name in first | named})
            if own != structure:
                raise ValueError("AdditionalInputs: all examples must have the same arguments")
            for one, other in zip(leaves, others):
                sizes = zip(one.shape, other.shape) if isinstance(one, Tensor) else ()
                for axis in (axis for axis, pair in enumerate(sizes) if pair[0] != pair[1]):
                    shapes[one][axis] = Dim.DYNAMIC
        return shapes.dynamic_shapes(m, args, kwargs)

    def verify(self, ep: Any) -> None:
        """Run an exported program on each example, so that it raises if it refuses one."""
        module = ep.module()
        for args, kwargs in self._examples:
            module(*args, **kwargs)
