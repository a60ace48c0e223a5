"""Putting modules back as they were."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import partial
from operator import is_
from types import ModuleType, SimpleNamespace
from typing import Any

from eagerflow._core.dispatch.writes import assign
from eagerflow._core.memory.gate import save
from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.nn.modules._tree import ModuleTree


class Snapshot:
    """Every module, container, record and tensor that the roots lead to.

    With `values`, a tensor is copied when something first writes it, outside `inplace_mode(strict=True)`.
    """

    def __init__(self, roots: Iterable[Any], values: bool = True) -> None:
        self._steps: list[Callable[[], None]] = []
        seen, waiting = {}, list(roots)
        while waiting:
            value = waiting.pop()
            if isinstance(value, (str, int, float)) or id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, Tensor):
                self._steps.append(_tensor_restorer(value, values))
            elif isinstance(value, ModuleTree):
                self._steps.append(partial(_set_class, value, type(value)))
                waiting += vars(value), *map(vars, value._ef_computed.values())
            elif isinstance(value, (dict, list, set, deque, tuple)):
                waiting.extend(value.values() if isinstance(value, dict) else value)
                if type(value).__module__ in ("builtins", "collections") and not isinstance(value, tuple):
                    self._steps.append(partial(_refill, value, value.copy()))
            elif _is_record(value):
                waiting.append(vars(value))

    def restore(self) -> None:
        with switched(grad_enabled=False, protects=None):
            for step in self._steps:
                step()


def _is_record(value: object) -> bool:
    """Whether it is data, and not the like of a queue or a logger, which other threads change too."""
    if isinstance(value, (type, ModuleType)) or not hasattr(value, "__dict__"):
        return False
    holds_tensor = any(isinstance(each, Tensor) for each in list(vars(value).values()))
    return holds_tensor or is_dataclass(value) or isinstance(value, SimpleNamespace)


def _set_class(value: object, cls: type) -> None:
    if type(value) is not cls:
        object.__setattr__(value, "__class__", cls)


def _tensor_restorer(tensor: Tensor, values: bool) -> Callable[[], None]:
    cls, version = type(tensor), tensor._version
    place = tensor._ef_memory, tensor._ef_node, tensor._base, tensor._ef_leaf
    alias = save(tensor, "a snapshot", None) if values else None

    def restore() -> None:
        _set_class(tensor, cls)
        memory = place[0]
        if tensor._ef_memory is not memory:
            tensor._ef_memory, tensor._ef_node, tensor._base, tensor._ef_leaf = place
        writable = not memory.spec.overlapping and (not tensor.is_cpu or memory.contents[0].flags.writeable)
        if alias is not None and writable and tensor._version != version:
            assign(tensor, alias)

    return restore


def _refill(container: Any, contents: Any) -> None:
    """Another thread may be reading it, so what has not changed is left alone."""
    if isinstance(container, dict):
        for key in container.keys() - contents.keys():
            del container[key]
        if len(container) != len(contents) or not all(map(is_, container, contents)):  # the order counts
            container.clear()
        for key, value in contents.items():
            container[key] = value
    elif len(container) != len(contents) or not all(map(is_, container, contents)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(contents)
