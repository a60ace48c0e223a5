"""Dynamic axes: `Dim`, and the `dynamic_shapes` that place them on a call's tensors."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from eagerflow._core.values.tensor import Tensor
from eagerflow.jit._program import parameters_of, tensors_of
from eagerflow.utils._pytree import tree_flatten


class Dim:
    """A size that may vary from `min` to `max`. Axes with one `Dim` are equal; `2 * dim + 1` follows it.

    In its place, `Dim.DYNAMIC` is any size, `Dim.AUTO` any that the model allows, and `Dim.STATIC` or None
    the example's.
    """

    __module__ = "eagerflow.export"
    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[Dim]

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        self.__name__, self.min, self.max = name, min or 0, sys.maxsize if max is None else max
        if not 0 <= self.min <= self.max:
            raise ValueError(f"Dim: expected 0 <= min <= max for {name!r}, got {min} and {max}")
        self.root, self.scale, self.offset = self, 1, 0
        self.may_be_static = self.is_hint = False

    def _derived(self, scale: Any, offset: Any) -> Dim:
        if type(scale) is not int or type(offset) is not int or scale < 1 or self.is_hint:
            raise NotImplementedError(
                "Dim: only a named Dim times a positive integer, plus an integer, is a Dim"
            )
        scale, offset = self.scale * scale, self.offset * scale + offset
        name = (f"{scale}*" if scale > 1 else "") + self.root.__name__ + (f"{offset:+}" if offset else "")
        derived = Dim(name, min=max(self.root.min * scale + offset, 0), max=self.root.max * scale + offset)
        derived.root, derived.scale, derived.offset = self.root, scale, offset
        return derived

    def __add__(self, other: int) -> Dim:
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other)

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __call__(self, min: int | None = None, max: int | None = None) -> Dim:
        """`Dim.AUTO` or `Dim.DYNAMIC`, with bounds."""
        return _hint(self.__name__, min, max)

    def __repr__(self) -> str:
        bounds = f", min={self.min}" + (f", max={self.max}" if self.max < sys.maxsize else "")
        return f"Dim.{self.__name__}" if self.is_hint else f"Dim({self.__name__!r}{bounds})"

    def row(self) -> tuple[Any, ...]:
        return self.root.__name__, self.root.min, self.root.max, self.scale, self.offset

    @staticmethod
    def from_row(name: str, min: int, max: int, scale: int, offset: int) -> Dim:
        root = Dim(name, min=min, max=max)
        return root if (scale, offset) == (1, 0) else root * scale + offset

    def root_size(self, size: int) -> int:
        return (size - self.offset) // self.scale

    def size_at(self, root_size: int) -> int:
        return root_size * self.scale + self.offset

    def allows(self, size: int) -> bool:
        return self.min <= size <= self.max and self.size_at(self.root_size(size)) == size


def _hint(name: str, min: int | None = None, max: int | None = None) -> Dim:
    hint = Dim(name, min=min, max=max)
    hint.is_hint, hint.may_be_static = True, name == "AUTO"
    return hint


Dim.AUTO, Dim.DYNAMIC, Dim.STATIC = map(_hint, ("AUTO", "DYNAMIC", "STATIC"))


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)


class _Placer:
    def __init__(self, caller: str) -> None:
        self.caller = caller
        self.axes: dict[int, dict[int, Dim]] = {}
        self._named: dict[str, Dim] = {}

    def misfit(self, place: str, expected: str, got: Any) -> ValueError:
        return ValueError(f"{self.caller}: in dynamic_shapes, expected {expected} for {place}, got {got!r}")

    def place(self, value: Any, given: Any, where: str) -> None:
        if isinstance(value, Tensor):
            self.axes[id(value)] = self._on_tensor(value, given, where)
        elif given is None:
            self.axes |= {id(each): {} for each in tensors_of(value)}
        elif isinstance(value, Mapping):
            if not isinstance(given, Mapping) or given.keys() - value.keys():
                raise self.misfit(where, f"a dict with keys among {list(value)}", given)
            for key, each in value.items():
                self.place(each, given.get(key), f"{where}[{key!r}]")
        else:
            parts = tree_flatten(value, lambda each: each is not value)[0]
            if (
                not isinstance(given, (tuple, list))
                or len(given) != len(parts)
                or (parts and parts[0] is value)
            ):
                raise self.misfit(where, "None, or an entry for each of its items", given)
            for at, (each, own) in enumerate(zip(parts, given)):
                self.place(each, own, f"{where}[{at}]")

    def _on_tensor(self, tensor: Tensor, given: Any, where: str) -> dict[int, Dim]:
        if isinstance(given, (tuple, list)) and len(given) == tensor.ndim:
            given = dict(enumerate(given))
        given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(
            axis in range(-tensor.ndim, tensor.ndim) for axis in given
        ):
            raise self.misfit(where, f"a dict or a tuple of its {tensor.ndim} axes", given)
        axes = {}
        for axis, entry in given.items():
            size = tensor.shape[axis]
            if entry is None or entry is Dim.STATIC or (type(entry) is int and entry == size):
                continue
            dim = Dim(entry) if isinstance(entry, str) else entry
            if not isinstance(dim, Dim) or not dim.allows(size):
                raise self.misfit(f"axis {axis} of {where}", f"a Dim that allows its size, {size}", entry)
            if dim.is_hint:
                hint, dim = dim, Dim(f"s{len(self._named)}", min=dim.min, max=dim.max)
                dim.may_be_static = hint.may_be_static
            axes[axis % tensor.ndim] = self._named.setdefault(dim.__name__, dim)
        return axes


def _positional(model: Any) -> list[str]:
    return [each.name for each in parameters_of(model) if each.kind < each.VAR_POSITIONAL]


def by_name(model: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    positional = _positional(model)
    rest = next((each.name for each in parameters_of(model) if each.kind is each.VAR_POSITIONAL), "args")
    return dict(zip(positional, args)) | ({rest: args[len(positional) :]} if args[len(positional) :] else {})


def dynamic_axes_of(
    caller: str, model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> dict[int, dict[int, Dim]]:
    """By the ids of the tensors among the arguments, which `dynamic_shapes` gives by name or position."""
    placer = _Placer(caller)
    positional, named = _positional(model), by_name(model, args)
    if isinstance(dynamic_shapes, (tuple, list)):
        for_rest = dynamic_shapes[len(positional)] if len(dynamic_shapes) > len(positional) else None
        is_nested = isinstance(for_rest, (tuple, list)) and any(
            isinstance(each, Collection) for each in for_rest
        )
        is_flat = len(dynamic_shapes) == len(args) + len(kwargs) and not (
            is_nested and len(args) == len(named)
        )
        placer.place(
            (*(args if is_flat else named.values()), *kwargs.values()), dynamic_shapes, "the arguments"
        )
    else:
        placer.place(named | dict(kwargs), dynamic_shapes, "the arguments")
    return placer.axes
