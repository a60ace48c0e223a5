"""Views. A view op declares only geometry; one rule in the engine gives all their gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from eagerflow._core.cache import Recent
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.registry import Kind, Op
from eagerflow._core.memory.gate import make_plain
from eagerflow._core.memory.reuse import is_unseen
from eagerflow._core.mode import InPlace, Mode
from eagerflow._core.tape import Leaf, MirrorNode, ViewNode
from eagerflow._core.values.spec import CACHE_SIZE, Spec
from eagerflow._core.values.storage import Mirror, View, covers_storage, new_view, storage_of
from eagerflow._core.values.tensor import TensorCore, history, on_memory

# A view's spec, and its offset in elements from the first element of what it views.
Window: TypeAlias = "tuple[Spec, int]"


class ViewOp(Op):
    """`geometry(spec, *constants)` gives the window. Unless it is `fixed`, it works on any strides."""

    __slots__ = ("fixed", "geometry", "mirrors", "windows")

    def __init__(
        self,
        name: str,
        geometry: Callable[..., Window],
        cached: bool = False,
        fixed: bool = False,
        mirrors: bool = False,
    ) -> None:
        Op.__init__(self, name, Kind.VIEW, InPlace.RESTRICTING)
        self.geometry, self.fixed, self.mirrors = geometry, fixed, mirrors
        self.windows = Recent(CACHE_SIZE) if cached else None
        self.register()

    def window(self, key: list[Any]) -> Window:
        if self.windows is None:
            return self.geometry(*key)
        for each in key:
            kind = type(each)  # 1.0 would find the window of 1, and a tensor may change
            if kind is not int and kind is not Spec and kind is not tuple and each is not None:
                return self.geometry(*key)
        window: Window | None = self.windows.find(key)
        if window is None:
            window = self.geometry(*key)
            self.windows.put(tuple(key), window)
        return window

    def locate(self, constants: list[Any], frame: Spec) -> Window:
        return self.window([frame, *constants])

    def run(self, arguments: list[Any], mode: Mode) -> Any:
        if not isinstance(arguments[0], TensorCore):
            raise TypeError(
                f"{self.name}: argument 'input' must be a Tensor, not {type(arguments[0]).__name__}"
            )
        unseen = mode.reuse and not self.mirrors and is_unseen(arguments, 0)
        input: Any = arguments[0]
        memory = input._ef_memory
        arguments[0] = memory.spec
        spec, offset = self.window(arguments)
        storage = storage_of(memory)
        if storage.layout is not storage.spec:
            make_plain(storage)
        window = new_view(memory, storage, spec, memory.offset + offset)
        edge = history(input)
        base = input if input._base is None else input._base
        view = on_memory(window)
        view._ef_seen = base._ef_node
        # Nobody can reach a temporary's memory but through this view, which may as well own it.
        view._base = None if unseen and type(edge) is not Leaf and covers_storage(window) else base
        if edge is not None and mode.grad_enabled:
            locate = (
                None if self.fixed or memory.spec.dense else functools.partial(self.locate, arguments[1:])
            )
            view._ef_node = ViewNode(self.name, edge, memory, window, locate)
            view._ef_node._decision = "reused" if unseen else None
        if self.mirrors:
            storage.tie()  # sends each write on to `finish_write`
            view._ef_memory = (View if type(window) is Mirror else Mirror)(storage, spec, window.offset)
            view._ef_node = view._ef_node and MirrorNode(spec, (view._ef_node,))
        return view


def _given(frame: Spec, spec: Spec, offset: int) -> Window:
    return spec, offset


def _whole(frame: Spec) -> Window:
    return frame, 0


_AS_STRIDED = ViewOp("as_strided", _given, fixed=True)
_MIRROR = ViewOp("conj", _whole, fixed=True, mirrors=True)


def window_of(input: Any, spec: Spec, offset: int) -> Any:
    """A view by strides and an offset from the input's first element. The caller checks the bounds."""
    return bind(_AS_STRIDED, [input, spec, offset])


def mirror_view(input: Any) -> Any:
    """The view that is a `Mirror` if the input is none, and none if it is one."""
    return bind(_MIRROR, [input])
