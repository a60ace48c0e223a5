"""Views. A view op declares only geometry; one rule in the engine gives all their gradients."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from sys import getrefcount
from typing import Any, TypeAlias

from eagerflow._core.dispatch.backends import log_event
from eagerflow._core.dispatch.op import OP_INFOS, OpInfo
from eagerflow._core.memory.gate import make_plain
from eagerflow._core.memory.reuse import GONE, SOLE, move, owns_memory, restriction
from eagerflow._core.mode import InPlace, local
from eagerflow._core.tape import Leaf, MirrorNode, ViewNode
from eagerflow._core.values.spec import CACHE_SIZE, Spec
from eagerflow._core.values.storage import Mirror, View, covers_storage
from eagerflow._core.values.tensor import Tensor, new

# A view's spec, and its offset in elements from the first element of what it views.
Window: TypeAlias = tuple[Spec, int]


def log_no_op(name: str, input: Tensor, unseen: bool) -> None:
    inplace = InPlace.NON_RESTRICTING if unseen else InPlace.RESTRICTING
    reason = "input is a temporary that nothing else reads" if unseen else restriction("input", input)
    log_event(name, "reference", (input._memory.spec,), time.perf_counter(), inplace, reason)


def make_view(input: Tensor, name: str, geometry: Callable[..., Window], *arguments: Any) -> Tensor:
    """The view that `geometry(spec, *arguments)` describes."""
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: argument 'input' must be a Tensor, not {type(input).__name__}")
    mode = local.mode
    unseen = getrefcount(input) == SOLE and mode.reuse and owns_memory(input)
    memory = input._memory
    spec, offset = geometry(memory.spec, *arguments)
    if mode.events is not None:
        del memory
        log_no_op(name, input, unseen)
        memory = input._memory
    storage = memory.storage
    if storage.contents[1] is not storage.spec:
        make_plain(storage)
    view = new(Tensor)
    window = view._memory = (Mirror if type(memory) is Mirror else View)(
        storage, spec, memory.offset + offset
    )
    edge = input._node if input._base is None else input._history()
    base = input if input._base is None else input._base
    view._seen = base._node
    # Nobody can reach a temporary's memory but through this view, which may as well own it.
    view._base = None if unseen and type(edge) is not Leaf and covers_storage(window) else base
    if edge is not None and mode.grad_enabled:
        locate = (
            None if memory.spec.dense else functools.partial(_spread, geometry=geometry, arguments=arguments)
        )
        view._node = ViewNode(name, edge, memory, window, locate)
        if unseen:
            view._node._decision = "reused"
    else:
        view._node = None
    return view


def _given(frame: Spec, spec: Spec, offset: int) -> Window:
    return spec, offset


def window_of(input: Tensor, spec: Spec, offset: int, name: str = "as_strided") -> Tensor:
    """A view by strides and an offset from the input's first element. The caller checks the bounds."""
    view = make_view(input, name, _given, spec, offset)
    if type(view._node) is ViewNode:
        view._node._locate = None
    return view


def mirror_view(input: Tensor) -> Tensor:
    """The view that is a `Mirror` if the input is none, and none if it is one."""
    view = window_of(input, input._memory.spec, 0, "conj")
    memory = view._memory
    memory.storage.tie()  # sends each write on to `finish_write`
    view._memory = (View if type(memory) is Mirror else Mirror)(memory.storage, memory.spec, memory.offset)
    view._node = view._node and MirrorNode(memory.spec, (view._node,))
    return view


def declare_no_op(name: str) -> None:
    OP_INFOS[name] = OpInfo(name, InPlace.RESTRICTING)


def view_op(geometry: Callable[..., Window]) -> Callable[..., Tensor]:
    """Declare a view by its geometry, a function of the input's spec and of hashable arguments.

    It must work on any strides that the input has, and on contiguous ones.
    """
    name = geometry.__name__.lstrip("_")
    declare_no_op(name)
    cached = functools.lru_cache(CACHE_SIZE, typed=True)(geometry)

    @functools.wraps(geometry)
    def view(input: Tensor, *arguments: Any) -> Tensor:
        # Starred arguments would hold the input in a tuple, and so keep it from being a temporary.
        return make_view(move(input, input := GONE), name, _spread, cached, arguments)

    return view


def _spread(frame: Spec, geometry: Callable[..., Window], arguments: tuple[Any, ...]) -> Window:
    return geometry(frame, *arguments)
