"""The tape: nodes that point at older nodes and never at the tensors that they made.

`order` falls as nodes are made, so running the lowest first is a topological order.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, TypeAlias

from eagerflow._core.handle import RemovableHandle, add_hook
from eagerflow._core.node_names import name_of, shown_positions
from eagerflow._core.values.spec import Spec

Edges: TypeAlias = "tuple[Node | None, ...]"
_orders = itertools.count(0, -1)
next_order = _orders.__next__


class Hooks:
    """What wants to see the gradient that reaches a node."""

    __slots__ = (
        "after",
        "after_accumulate",
        "before",
        "metadata",
        "on_gradient",
        "retained",
        "stream",
        "watchers",
    )

    def __init__(self) -> None:
        self.on_gradient: dict[int, Callable[..., Any]] = {}
        self.after_accumulate: dict[int, Callable[..., Any]] = {}
        self.retained: weakref.ref[Any] | None = None
        self.watchers: dict[int, Callable[..., Any]] = {}  # each gets the pass and the gradient
        self.before: dict[int, Callable[..., Any]] = {}
        self.after: dict[int, Callable[..., Any]] = {}
        self.metadata: dict[Any, Any] = {}
        self.stream: Any = None  # of the forward call, if that was not a device's default one


class Node:
    """How one value was made: a tensor's `grad_fn`. `_spec` describes that value.

    `_decision` is "reused", "written" or "moved" where the call took over its input's memory or wrote
    explicitly. Anomaly detection fills `_origin`.
    """

    __slots__ = ("_decision", "_edges", "_hooks", "_order", "_origin", "_spec")
    _label = "identity"

    def __init__(self, spec: Spec, edges: Edges) -> None:
        self._begin(spec, edges)

    def _begin(self, spec: Spec, edges: Edges) -> None:
        self._spec, self._edges = spec, edges
        self._order: float = next(_orders)
        self._hooks: Hooks | None = None
        self._decision: str | None = None
        self._origin: Any = None

    def name(self) -> str:
        return name_of(self._label)

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        call = self._call()
        return tuple([(call._edges[at], 0) for at in call._shown_positions()])

    def _shown_positions(self) -> Sequence[int]:
        """Of the edges that programs see, in their order."""
        return range(len(self._edges))

    @property
    def metadata(self) -> dict[Any, Any]:
        """A dict for the program's own notes."""
        return self._call()._hooked().metadata

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs. A tuple that it returns replaces them."""
        return add_hook(self._call()._hooked().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` once this node has run. It may return new `grad_inputs`."""
        return add_hook(self._call()._hooked().after, hook)

    def _call(self) -> Any:
        """The node that computes the gradients."""
        return self

    def _hooked(self) -> Hooks:
        if self._hooks is None:
            self._hooks = Hooks()
        return self._hooks

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class Leaf(Node):
    """Where a gradient ends: in the `.grad` of a tensor, if that still lives."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Any) -> None:
        self._begin(tensor._ef_memory.spec, ())
        self._tensor = weakref.ref(tensor)

    def name(self) -> str:
        return "AccumulateGrad"

    @property
    def variable(self) -> Any:
        return self._tensor()


class OpNode(Node):
    """A call of an op. `_saved` is a list, or what recomputes one, or None once backward has let go."""

    __slots__ = ("_ports", "_recipe", "_saved")

    def _keep(self, recipe: Any, saved: Any) -> None:
        self._recipe, self._saved = recipe, saved
        self._ports: dict[int, weakref.ref[Port]] | None = None

    @property
    def _label(self) -> str:  # type: ignore[override]
        return self._recipe.name

    def name(self) -> str:
        return name_of(self._label, self._recipe.template[0][1])

    def _shown_positions(self) -> Sequence[int]:
        return shown_positions(*self._recipe.template[0])

    def _kept(self, name: str, slots: Sequence[tuple[int, int]], position: Sequence[int]) -> Any:
        """A copy of what is saved for that position, or a leaf itself while it still has that value."""
        saved = self._saved(self) if callable(self._saved) else self._saved
        if saved is None:
            raise RuntimeError(f"{self.name()}.{name}: backward has freed it; pass retain_graph=True")
        found = [saved[slot] for slot, at in slots if at in position]
        if not found or not hasattr(found[0], "_ef_memory"):
            raise AttributeError(f"{self.name()} has no {name}: its gradient needs no such tensor")
        leaf = getattr(found[0]._ef_node, "variable", None)
        return leaf if leaf is not None and leaf._ef_memory is found[0]._ef_memory else found[0].clone()

    @property
    def _saved_self(self) -> Any:
        return self._kept("_saved_self", self._recipe.inputs, self._shown_positions()[:1])

    @property
    def _saved_other(self) -> Any:
        return self._kept("_saved_other", self._recipe.inputs, self._shown_positions()[1:2])

    @property
    def _saved_result(self) -> Any:
        return self._kept("_saved_result", self._recipe.outputs, [0])

    def port(self, index: int, spec: Spec) -> Port:
        """The node of one of several differentiable outputs."""
        if self._ports is None:
            self._ports = {}
        port = self._ports[index]() if index in self._ports else None
        if port is None:
            port = Port(spec, self, index)
            self._ports[index] = weakref.ref(port)
        return port


class Port(Node):
    """One output of a `Function`, or of an op that has several with gradients."""

    __slots__ = ("__weakref__", "_index")

    def __init__(self, spec: Spec, call: Node, index: int) -> None:
        self._begin(spec, (call,))
        self._index = index

    @property
    def _label(self) -> str:  # type: ignore[override]
        return self._edges[0]._label  # type: ignore[union-attr]

    def name(self) -> str:
        return self._edges[0].name()  # type: ignore[union-attr]

    def _call(self) -> Any:
        return self._edges[0]


class ViewNode(Node):
    """A read of the window `_spec` at `_start`, out of `_frame` at `_frame_start`, on one storage.

    `_locate` finds the same window in a frame with other strides; without it the frame's own serve.
    """

    __slots__ = ("_frame", "_frame_start", "_label", "_locate", "_start")

    def __init__(
        self,
        name: str,
        edge: Node,
        frame: Any,
        window: Any,
        locate: Callable[[Spec], tuple[Spec, int]] | None,
    ) -> None:
        self._begin(window.spec, (edge,))
        self._frame: Spec = frame.spec
        self._frame_start: int = frame.offset
        self._start: int = window.offset
        self._label, self._locate = name, locate

    def name(self) -> str:
        added = self._spec.ndim - self._frame.ndim if self._label == "slice" else 0
        return name_of("select" if added < 0 else "unsqueeze" if added else self._label)


class MirrorNode(Node):
    """A read or a write through a `Mirror`."""

    __slots__ = ()
    _label = "conj"


class WriteNode(Node):
    """A base's contents after a write to its `_window` at `_offset`. Edges: before, and the value.

    A write by tensors of indices reached only the elements of that window that `_picked` names.
    """

    __slots__ = ("_offset", "_picked", "_window")
    _label = "write"

    def __init__(
        self, frame: Spec, before: Node | None, value: Node | None, window: Spec, offset: int
    ) -> None:
        self._begin(frame, (before, value))
        self._window, self._offset = window, offset
        self._picked: tuple[int, bool, list[Any]] | None = None  # start, accumulate, indices


def newest_first(root: Node) -> Iterator[Node]:
    """The root and every node behind it, in the order in which backward would run them."""
    seen, ready = {root}, [(root._order, root)]
    while ready:
        node = heappop(ready)[1]
        yield node
        for edge in node._edges:
            if edge is not None and edge not in seen:
                seen.add(edge)
                heappush(ready, (edge._order, edge))


class Unsummed:
    """The gradient of an expanded tensor, yet to be computed, since its sum may be all that is needed.

    `over(dims)` gives that sum, with sizes of 1 in those dimensions.
    """

    __slots__ = ("over",)

    def __init__(self, over: Callable[[Sequence[int]], Any]) -> None:
        self.over = over
