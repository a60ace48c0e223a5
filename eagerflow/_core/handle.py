"""Registering a hook, and taking it away again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any


class RemovableHandle:
    """What registering a hook returns; `remove()` or leaving a `with` block unregisters it.

    The hook is put in `hooks_dict` under `id`, and its options under the same key in each `extra_dict`.
    """

    _ids = itertools.count()
    _extra: tuple[dict[int, Any], ...] = ()

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        self._hooks = hooks_dict
        if extra_dict is not None:
            self._extra = (extra_dict,) if isinstance(extra_dict, dict) else tuple(extra_dict)
        self.id = next(each for each in self._ids if each not in hooks_dict)  # unpickled hooks keep theirs

    def hooks_dict_ref(self) -> dict[int, Any]:
        """The dict that holds the hook."""
        return self._hooks

    def remove(self) -> None:
        for each in (self._hooks, *self._extra):
            each.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    hooks: dict[int, Any], hook: Callable[..., Any], prepend: bool = False, options: Sequence[Any] = ()
) -> RemovableHandle:
    """Register a hook, and mark it in each dict of `options`."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
    earlier = list(hooks) if prepend else []
    handle = RemovableHandle(hooks, extra_dict=options)
    for marked in options:
        marked[handle.id] = True
    hooks[handle.id] = hook
    hooks.update({key: hooks.pop(key) for key in earlier})
    return handle
