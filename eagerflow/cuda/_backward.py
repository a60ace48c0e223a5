"""Backward runs each op's gradient on the stream of its forward call.

Each change of stream waits for the stream before it, so the pass is in one order, after the caller's earlier
work and before its later work. That also keeps one stream's pool from reusing what another still reads.
"""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Any

from eagerflow._backends.cuda import runtime
from eagerflow._core.mode import Interpreter, local, switched
from eagerflow._core.tape import Node, OpNode
from eagerflow.autograd._backward import REFINEMENTS
from eagerflow.autograd._engine import CustomNode, Pass


def _device_of(node: Node) -> int | None:
    specs = (each._spec for each in (node, *node._edges) if each is not None)
    return next((spec.device.index for spec in specs if spec and spec.device.type == "cuda"), None)


class _Marker(Interpreter):
    """It is on while a thread is on another stream than the default, which an unmarked node had."""

    rank = 70
    has_marked = False

    def recorded(self, node: Any, results: Any) -> None:
        if (device := _device_of(node)) is not None:
            cuda = runtime.cupy().cuda
            with cuda.Device(device):
                node._hooked().stream, self.has_marked = cuda.get_current_stream(), True


MARKER = _Marker()


def _follow(stream: Any, leader: Any) -> None:
    if stream.ptr != leader.ptr:
        event = runtime.cupy().cuda.Event(disable_timing=True)
        event.record(leader)
        stream.wait_event(event)


class _Route(ExitStack):
    """The streams that one pass has been on, for each device; the caller's first."""

    def __init__(self) -> None:
        super().__init__()
        self._visited: dict[int, dict[int, Any]] = {}

    def move_to(self, node: Node) -> None:
        if not isinstance(node, (OpNode, CustomNode)) or (device := _device_of(node)) is None:
            return
        cuda = runtime.cupy().cuda
        with cuda.Device(device):
            current, wanted = (
                cuda.get_current_stream(),
                (node._hooks and node._hooks.stream) or cuda.Stream.null,
            )
            if wanted.ptr == current.ptr:
                return
            if device not in self._visited:
                self._visited[device] = {current.ptr: current}
                self.enter_context(switched(streams=MARKER))
                self.callback(self._return, device, current)
            self._visited[device][wanted.ptr] = wanted
            _follow(wanted, current)
            wanted.use()

    def _return(self, device: int, callers: Any) -> None:
        cuda = runtime.cupy().cuda
        with cuda.Device(device):
            for stream in self._visited[device].values():
                _follow(stream, cuda.get_current_stream())
            callers.use()


@functools.cache
def _on_forward_streams(base: Any) -> type[Pass]:
    class OnForwardStreams(base):
        move_to: Any = staticmethod(lambda node: None)  # a pass of one node is run where its parent is

        def run(self) -> None:
            with _Route() as route:
                self.move_to = route.move_to
                super().run()

        def _observe(self, node: Node) -> None:
            self.move_to(node)
            super()._observe(node)

        def _run_op(self, node: OpNode) -> None:
            self.move_to(node)
            super()._run_op(node)

        def _run_other(self, node: Node) -> None:
            self.move_to(node)
            super()._run_other(node)

    return OnForwardStreams


REFINEMENTS.append(
    lambda kind: _on_forward_streams(kind) if MARKER.has_marked or "streams" in local.mode.entered else kind
)
