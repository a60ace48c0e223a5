"""The tape's nodes, and hooks on what it saves and on groups of gradients."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from eagerflow._core.handle import RemovableHandle, add_hook
from eagerflow._core.memory.gate import admit_write
from eagerflow._core.mode import local, switched
from eagerflow._core.tape import Node
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.packing import Packer
from eagerflow.autograd._backward import _hooks_of, _node_of
from eagerflow.autograd._engine import Pass
from eagerflow.autograd._node_hooks import GradientEdge

__all__ = [
    "GradientEdge", "Node", "allow_mutation_on_saved_tensors", "disable_saved_tensors_hooks",
    "get_gradient_edge", "increment_version", "register_multi_grad_hook", "save_on_cpu",
    "saved_tensors_hooks",
]  # fmt: skip


class _Refusal(threading.local):
    message: str | None = None


_refusal = _Refusal()


class saved_tensors_hooks(switched):
    """Inside it, the tape keeps `pack_hook(tensor)` for each tensor; backward reads `unpack_hook` of that."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        super().__init__(packing=Packer(pack_hook, unpack_hook))
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        if _refusal.message is not None:
            raise RuntimeError(_refusal.message)
        super().__enter__()


class save_on_cpu(saved_tensors_hooks):
    """Keep what the tape saves in the host's memory, pinned if asked for tensors of `device_type`."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> tuple[Any, Tensor]:
            if tensor.device.type == "cpu":
                return tensor.device, tensor
            pinned = pin_memory and tensor.device.type == device_type
            return tensor.device, tensor.cpu().pin_memory() if pinned else tensor.cpu()

        super().__init__(pack, lambda packed: packed[1].to(packed[0]))


@contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Make `saved_tensors_hooks` raise this message on this thread."""
    if "packing" in local.mode.entered:
        raise RuntimeError(error_message)
    before, _refusal.message = _refusal.message, error_message
    try:
        yield
    finally:
        _refusal.message = before


def allow_mutation_on_saved_tensors() -> switched:
    """A saved value is copied away before a write, as it is by default, even in a strict `inplace_mode`."""
    return switched(strict=False)


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the gradient of the tensor's current value arrives."""
    return GradientEdge(_node_of(tensor, "get_gradient_edge: the tensor"), 0)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Count a write that goes through a pointer. Called before that write, it keeps saved values safe too."""
    for each in (tensor,) if isinstance(tensor, Tensor) else tensor:
        admit_write(each._ef_memory, "increment_version")


def _ahead(run: Pass) -> set[Node]:
    """The nodes that a pass has yet to reach."""
    seen, stack = set(run.pending), list(run.pending)
    while stack:
        for edge in stack.pop()._edges:
            if edge is not None and edge not in seen and (run.needed is None or edge in run.needed):
                seen.add(edge)
                stack.append(edge)
    return seen


class _Gathering:
    """The gradients of one group in one pass. A pass that ends with some missing calls it too."""

    def __init__(self, hook: Callable[..., Any], count: int, awaited: set[int]) -> None:
        self.hook, self.awaited = hook, awaited
        self.gradients: list[Tensor | None] = [None] * count

    def __call__(self) -> None:
        gradients, self.gradients = self.gradients, []
        if gradients:
            self.hook(gradients)


class _GroupHandle(RemovableHandle):
    def __init__(self, handles: ExitStack) -> None:
        self._handles = handles

    def remove(self) -> None:
        self._handles.close()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], Any], *, mode: str = "all"
) -> RemovableHandle:
    """Once a backward pass, call `fn` with all the tensors' gradients, with None for those that get none.

    With `mode="any"` it gets the first gradient alone.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: mode must be 'all' or 'any', got {mode!r}")
    tensors = [each for each in tensors if mode == "all" or each.requires_grad]
    watched = [_hooks_of(each).watchers for each in tensors]
    handles = ExitStack()

    def watcher(index: int) -> Callable[[Pass, Tensor], None]:
        def see(run: Pass, gradient: Tensor) -> None:
            if mode == "any":
                if handles not in run.endings:
                    run.endings[handles] = lambda: None
                    fn(gradient)
                return
            if handles not in run.endings:
                ahead = {id(node._hooks.watchers) for node in _ahead(run) if node._hooks is not None}
                awaited = {at for at, each in enumerate(watched) if id(each) in ahead}
                run.endings[handles] = _Gathering(fn, len(watched), awaited)
            gathering: Any = run.endings[handles]
            gathering.gradients[index] = gradient
            gathering.awaited.discard(index)
            if not gathering.awaited:
                gathering()

        return see

    for index, each in enumerate(watched):
        handles.enter_context(add_hook(each, watcher(index)))
    return _GroupHandle(handles)
