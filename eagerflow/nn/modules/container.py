"""Modules that hold other modules or parameters in a list or a dict."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from eagerflow._core.memory.counts import GONE, move
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules.module import Module
from eagerflow.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

_SomeList = TypeVar("_SomeList", bound="_List")
_SomeModules = TypeVar("_SomeModules", bound="_ModuleSequence")


class _List(Module):
    """Members in order, each an attribute under its name in `_ef_names()`."""

    def _ef_names(self) -> list[str]:
        raise NotImplementedError

    def _ef_sliced(self: _SomeList, names: list[str]) -> _SomeList:
        return type(self)([self._ef_member(name) for name in names])

    def _ef_put(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def _ef_member(self, name: str) -> Any:
        return getattr(self, name)

    def _ef_name_at(self, index: int) -> str:
        names, index = self._ef_names(), operator.index(index)
        if not -len(names) <= index < len(names):
            raise IndexError(f"index {index} is out of range for a {self._get_name()} of {len(names)}")
        return names[index]

    def __len__(self) -> int:
        return len(self._ef_names())

    def __iter__(self) -> Iterator[Any]:
        return (self._ef_member(name) for name in self._ef_names())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._ef_sliced(self._ef_names()[index])
        return self._ef_member(self._ef_name_at(index))

    def __setitem__(self, index: int, value: Any) -> None:
        self._ef_put(self._ef_name_at(index), value)

    def __iadd__(self: _SomeList, values: Iterable[Any]) -> _SomeList:
        return self.extend(values)

    def append(self: _SomeList, value: Any) -> _SomeList:
        """Add one item at the end."""
        # A slice of a Sequential keeps its names, so the length may be taken.
        names = map(str, itertools.count(len(self)))
        self._ef_put(next(name for name in names if name not in self._modules), value)
        return self

    def extend(self: _SomeList, values: Iterable[Any]) -> _SomeList:
        """Add items at the end."""
        if not isinstance(values, Iterable) or isinstance(values, Tensor):
            raise TypeError(f"{self._get_name()} expects an iterable of items, got {type(values).__name__}")
        for value in list(values):
            self.append(value)
        return self


class _ModuleSequence(_List):
    def _ef_names(self) -> list[str]:
        return list(self._modules)

    def _ef_put(self, name: str, value: Module) -> None:
        self.add_module(name, value)

    def _ef_member(self, name: str) -> Any:
        return self._modules[name]

    def _ef_renumber(self, modules: list[Module]) -> None:
        self._modules = {str(index): module for index, module in enumerate(modules)}

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._ef_renumber(modules)

    def append(self: _SomeModules, module: Module) -> _SomeModules:
        """Add one module at the end."""
        return super().append(module)

    def insert(self: _SomeModules, index: int, module: Module) -> _SomeModules:
        """Put `module` before position `index`; all are then named by position."""
        if not -len(self) <= index <= len(self):
            raise IndexError(f"index {index} is out of range for a {self._get_name()} of {len(self)}")
        *modules, added = self.append(module)
        modules.insert(index, added)
        self._ef_renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return what is at `key`."""
        removed = self[key]
        del self[key]
        return removed


class Sequential(_ModuleSequence):
    """Modules applied one after another. Give them in order, or as one dict to name them.

    A value on its way from one layer to the next belongs to nobody else, so the next layer may
    overwrite it, unless that layer has hooks.

    An index gives a layer, and a slice another `Sequential` of the same layers.

    >>> model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
    >>> model(torch.randn(8, 4)).shape, model[:2](torch.randn(8, 4)).shape
    (torch.Size([8, 3]), torch.Size([8, 16]))
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args)
        for name, module in named:
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module._ef_direct_call()(move(input, input := GONE))
        return input

    def _ef_sliced(self, names: list[str]) -> Sequential:
        # A subclass may take other arguments.
        return Sequential({name: self._ef_member(name) for name in names})

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to a Sequential, got {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) <= 0:
            raise ValueError(f"a Sequential can be repeated a positive number of times, got {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__


class ModuleList(_ModuleSequence):
    """A list whose modules are registered as children.

    `modules` is any iterable of them. In a plain list they would be neither trained, saved nor moved. It has
    no `forward`, so loop over it.

    >>> layers, x = nn.ModuleList(nn.Linear(4, 4) for _ in range(3)), torch.randn(4)
    >>> for layer in layers:
    ...     x = x + layer(x)
    >>> len(list(layers.parameters()))
    6
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _ef_child_reprs(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(
                f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}"
            )
            start += count
        return lines


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe(items: Iterable[tuple[object, Any]]) -> list[str]:
    return [
        f"({name}): Parameter containing: [{value.dtype} of size {'x'.join(map(str, value.shape))}]"
        if isinstance(value, Tensor)
        else f"({name}): {value!r}"
        for name, value in items
    ]


class ParameterList(_List):
    """A list whose tensors are registered as parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def _ef_names(self) -> list[str]:
        return [str(index) for index in range(self._size)]

    def _ef_put(self, name: str, value: Any) -> None:
        setattr(self, name, _as_parameter(value))
        self._size = max(self._size, int(name) + 1)

    def _ef_child_reprs(self) -> list[str]:
        return _describe(enumerate(self))


class _Dict(Module):
    """Members by name, in the order of insertion. Not a `Mapping`: a module is hashed by identity."""

    def _ef_names(self) -> dict[str, Any]:
        raise NotImplementedError

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        self._ef_names()[key]
        return getattr(self, key)

    def __delitem__(self, key: str) -> None:
        self._ef_names()[key]
        delattr(self, key)
        self._ef_names().pop(key, None)

    def __len__(self) -> int:
        return len(self._ef_names())

    def __iter__(self) -> Iterator[str]:
        return iter(self._ef_names())

    def __contains__(self, key: object) -> bool:
        return key in self._ef_names()

    def keys(self) -> Iterable[str]:
        """The names, in order."""
        return self._ef_names().keys()

    def values(self) -> Iterable[Any]:
        """The members, in order."""
        return [self[key] for key in self]

    def items(self) -> Iterable[tuple[str, Any]]:
        """Pairs of name and member, in order."""
        return [(key, self[key]) for key in self]

    def pop(self, key: str) -> Any:
        """Remove and return a member."""
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        """Remove all members."""
        for key in list(self):
            del self[key]

    def update(self, members: Any) -> None:
        """Add or replace members, from a mapping or from pairs of name and member."""
        for key, value in dict(members).items():
            self[key] = value


class ModuleDict(_Dict):
    """A dict whose modules are registered as children."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def _ef_names(self) -> dict[str, Any]:
        return self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, value: Module) -> None:
        self.add_module(key, value)


class ParameterDict(_Dict):
    """A dict whose tensors are registered as parameters."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def _ef_names(self) -> dict[str, Any]:
        return self._keys

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"ParameterDict keys must be strings, got {type(key).__name__}")
        if key not in self and hasattr(self, key):
            raise KeyError(f"attribute '{key}' already exists")
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def update(self, members: Any) -> None:
        """Add or replace members. Those of a plain dict go in by sorted name, which fixes the order of
        `parameters()` that PyTorch's optimizer states rely on."""
        super().update(
            sorted(members.items(), key=operator.itemgetter(0)) if type(members) is dict else members
        )

    def get(self, key: str, default: Any = None) -> Any:
        """The member, or `default` if there is none."""
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The member, which is set to `default` first if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the newest pair of name and member."""
        if not self._keys:
            raise KeyError("popitem: the ParameterDict is empty")
        key = next(reversed(self._keys))
        return key, self.pop(key)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """Another ParameterDict, with `default` under each key."""
        return ParameterDict((key, default) for key in keys)

    def copy(self) -> ParameterDict:
        """Another ParameterDict of the same parameters."""
        return ParameterDict(self.items())

    def _ef_child_reprs(self) -> list[str]:
        return _describe(self.items())
