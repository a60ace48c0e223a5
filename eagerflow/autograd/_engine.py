"""The backward pass: newest node first, with no recursion.

A gradient is passed in a **box**, a list that the receiver empties, so that its last reader may reuse it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

from eagerflow._core.dispatch import plan as planning
from eagerflow._core.dispatch.bind import bind
from eagerflow._core.dispatch.writes import call_into, copy
from eagerflow._core.locks import new_lock
from eagerflow._core.machine import COMPILED, breathe, put
from eagerflow._core.memory.gate import notice_pointer_writes
from eagerflow._core.memory.reuse import call_lending, is_unseen
from eagerflow._core.mode import current_mode, switched
from eagerflow._core.tape import Leaf, MirrorNode, Node, OpNode, Port, Unsummed, ViewNode, WriteNode
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Unstrided, contents_of
from eagerflow._core.values.tensor import Tensor, TensorCore, history, on_memory, wrap
from eagerflow._ops.pointwise.arithmetic import _add
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.autograd._node_hooks import run_between_hooks
from eagerflow.autograd._regions import (
    CARRY_COUNTS,
    Partial,
    PerOutput,
    carried_if_due,
    travelling,
    view_gradient,
    write_gradients,
)

_ADD, _UNCHANGED = _add.op, planning.unchanged
# So many nodes of so few bytes may run before Python gets a turn.
_BRIEF_NODES, _BRIEF_BYTES = 16, 4096
FREED = (
    "trying to backward through the graph a second time, but {} has let go of its saved tensors; "
    "pass retain_graph=True to the earlier backward() or grad()"
)

# Threads that accumulate into one .grad take turns; different leaves rarely share a lock.
_grad_locks: list[Any] = []


def _renew_locks() -> None:
    _grad_locks[:] = [new_lock(compiled=COMPILED) for _ in range(61)]


_renew_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class CustomNode(Node):
    """A node that computes its own gradients, one per edge."""

    __slots__ = ()

    def _backward(self, gradient: Any, run: Pass) -> Sequence[Any]:
        raise NotImplementedError


class Pass:
    """One run of backward. With `targets` it runs only what leads to them, and collects their gradients."""

    def __init__(
        self, roots: Sequence[Node], targets: Collection[Node] | None, retain: bool, create: bool
    ) -> None:
        notice_pointer_writes()
        self.retain, self.create = retain, create
        self.targets: Collection[Node] = targets or ()
        self.needed = None if targets is None else _leading_to(roots, targets)
        self.collected: dict[Node, Tensor] = {}
        self.pending: dict[Node, Any] = {}
        self.counts: dict[Node, int] = {}  # how many gradients have met at a node, if several
        self.ready: list[Node] = []  # a heap, with the newest first
        self.endings: dict[Any, Callable[[], Any]] = {}  # what watchers want called when it is over

    def send(self, edge: Any, box: list[Any]) -> None:
        """Add a gradient to what `edge` will run on."""
        pending = self.pending
        if isinstance(box[0], TensorCore):
            box[0] = conform(box[0], edge._spec)
            if type(box[0]) is not Tensor:
                box[0] = travelling(box[0])
        elif box[0] is None:
            return
        elif type(box[0]) is Unsummed:
            if type(edge) is ViewNode and edge._hooks is None and edge not in self.targets:
                return self._send_through(edge, box)
            return self.send(edge, [box.pop().over(())])
        total = pending.get(edge)
        if total is None:
            pending[edge] = box.pop()
            enqueue(self.ready, edge)
            return
        if isinstance(total, TensorCore) or not total.takes_apart(box[0]):
            count = self.counts[edge] = self.counts.get(edge, 1) + 1
            if count in CARRY_COUNTS:
                total = carried_if_due(edge._spec, total, count)
        if not isinstance(total, TensorCore):
            pending[edge] = total.plus(box.pop())
        elif not isinstance(box[0], TensorCore):
            pending[edge] = box.pop().plus(total)
        else:
            total = None
            pending[edge] = bind(_ADD, [pending.pop(edge), box.pop()])

    def _send_through(self, view: Any, box: list[Any]) -> None:
        edge, box[0] = view_gradient(view, box[0], self.targets)
        self.send(edge, box)

    def run(self) -> None:
        if (
            current_mode().capture is not None
        ):  # each gradient is soon added to another, and little would fuse
            return self._run_at_once()
        pending, ready, needed, targets = self.pending, self.ready, self.needed, self.targets
        brief = 0
        while ready:
            node: Any = _dequeue(ready)
            brief += 1
            if brief == _BRIEF_NODES or type(node) is not OpNode or node._spec.reach > _BRIEF_BYTES:
                brief = 0
                breathe()
            if node._hooks is not None or (needed is not None and node in targets):
                self._observe(node)
            if needed is not None and needed.isdisjoint(node._edges):
                del pending[node]
            elif node._hooks is not None:
                run_between_hooks(self, node)
            elif type(node) is OpNode:
                self._run_op(node)
            else:
                self._run_other(node)

    def _run_at_once(self) -> None:
        with switched(capture=None):
            self.run()

    def _observe(self, node: Node) -> None:
        gradient, hooks = self.pending[node], node._hooks
        if isinstance(gradient, Partial) and type(gradient) is not PerOutput:
            gradient = gradient.shown()
        for hook in list(hooks.on_gradient.values()) if hooks else ():
            # A hook may write what it gets, which other nodes, or the hook before it, may hold too.
            self.pending[node] = gradient = multi_out(gradient, 1)[0]
            replaced = hook(gradient)
            if replaced is not None:
                if not isinstance(replaced, Tensor):
                    raise TypeError(
                        f"a gradient hook must return a Tensor or None, not {type(replaced).__name__}"
                    )
                if (replaced.shape, replaced.dtype) != (gradient.shape, gradient.dtype):
                    raise RuntimeError(
                        f"a hook changed a gradient from shape {tuple(gradient.shape)} and {gradient.dtype} "
                        f"to {tuple(replaced.shape)} and {replaced.dtype}"
                    )
                gradient = replaced
        self.pending[node] = travelling(gradient)
        for watcher in list(hooks.watchers.values()) if hooks else ():
            watcher(self, gradient)
        if node in self.targets:
            self.collected[node] = gradient
        elif hooks and hooks.retained and (tensor := hooks.retained()) is not None:
            accumulate(tensor, [gradient])

    def _run_op(self, node: OpNode) -> None:
        recipe, saved, edges, needed = node._recipe, node._saved, node._edges, self.needed
        grad = self.pending.pop(node)
        if type(saved) is not list:
            if saved is None:
                raise RuntimeError(FREED.format(recipe.name))
            saved = saved(node)
        if recipe.ports is not None:
            grad = tuple(map(grad.gradients.get, recipe.ports))
        elif not isinstance(grad, TensorCore):
            grad = grad.whole()
        if recipe.saves_tensors and not self.retain:
            node._saved = None
        if self.create and recipe.outputs:
            saved = _with_histories(node, saved)
        for rule in recipe.rules:
            single = type(rule.served) is int
            chosen = edges[rule.served] if single else [edges[position] for position in rule.served]
            if needed is not None and (chosen not in needed if single else needed.isdisjoint(chosen)):
                continue
            box = [grad]
            if rule is recipe.rules[-1]:
                grad = None
            for slot in rule.slots:
                box.append(saved[slot])
            if rule.op is not None:
                box = [bind(rule.op, box)]
            elif rule.function is not _UNCHANGED:
                arguments, box = tuple(box), []
                box.append(call_lending(rule.function, arguments, None))
                arguments = ()
            if single:
                self.send(chosen, box)
            else:
                self._send_all(chosen, box.pop())

    def _send_all(self, edges: Sequence[Node | None], gradients: Sequence[Any]) -> None:
        for edge, gradient in zip(edges, gradients, strict=True):
            if edge is not None and (self.needed is None or edge in self.needed):
                self.send(edge, [gradient])

    def _run_other(self, node: Any) -> None:
        box = [self.pending.pop(node)]
        if type(node) is WriteNode:
            if node._picked is not None and not node._picked[2]:
                raise RuntimeError(FREED.format("index_put_"))
            self._send_all(node._edges, write_gradients(node, box.pop()))
            if node._picked is not None and not self.retain:
                node._picked[2].clear()
            return
        if isinstance(node, CustomNode):
            self._send_all(node._edges, node._backward(box.pop(), self))
            return
        if isinstance(box[0], Partial):
            to_user = type(node) is Leaf or (type(node) is Port and type(node._edges[0]) is not OpNode)
            box[0] = box[0].shown() if to_user else box[0] if type(node) is Node else box[0].whole()
        if type(node) is Leaf:
            if (tensor := node._tensor()) is not None and tensor._ef_node is not None:
                accumulate(tensor, box)
        elif type(node) is ViewNode:
            self._send_through(node, box)
        elif type(node) is Port:
            self.send(node._edges[0], [PerOutput(node._index, box.pop())])
        elif type(node) is MirrorNode:
            self.send(
                node._edges[0], [box.pop().conj_physical() if node._spec.dtype.is_complex else -box.pop()]
            )
        else:
            self.send(node._edges[0], box)


def _is_before(node: Any, other: Any) -> bool:
    """Only nodes that someone puts between the tape's can tie, and they compare themselves."""
    return node._order < other._order or (node._order == other._order and node is not other and node < other)


def enqueue(heap: list[Node], node: Node) -> None:
    """As `heappush`, which would need a tuple and a Python number for each node."""
    at = len(heap)
    heap.append(node)
    while at:
        above = heap[(at - 1) >> 1]
        if _is_before(above, node):
            break
        put(heap, at, above)
        at = (at - 1) >> 1
    put(heap, at, node)


def _dequeue(heap: list[Node]) -> Node:
    newest, node = heap[0], heap.pop()
    at, size = 0, len(heap)
    while 2 * at + 1 < size:
        below = 2 * at + 1
        child, sibling = heap[below], heap[min(below + 1, size - 1)]
        if _is_before(sibling, child):
            child, below = sibling, below + 1
        if _is_before(node, child):
            break
        put(heap, at, child)
        at = below
    if size:
        put(heap, at, node)
    return newest


def _with_histories(node: OpNode, saved: list[Any]) -> list[Any]:
    """Saved outputs have none, which would be a cycle."""
    saved, ports = saved.copy(), node._recipe.ports
    for slot, position in node._recipe.outputs:
        if saved[slot] is not None and position in (ports or (0,)):
            memory = saved[slot]._ef_memory
            saved[slot] = on_memory(memory, node if ports is None else node.port(position, memory.spec))
    return saved


def _leading_to(roots: Sequence[Node], targets: Collection[Node]) -> set[Node]:
    """The nodes from which a target can be reached. None is older than the oldest target."""
    oldest = max(target._order for target in targets)
    seen, stack = set(roots), list(roots)
    while stack:
        for edge in stack.pop()._edges:
            if edge is not None and edge._order <= oldest and edge not in seen:
                seen.add(edge)
                stack.append(edge)
    needed: set[Node] = set()
    for node in sorted(seen, key=lambda node: -node._order):
        if node in targets or any(edge in needed for edge in node._edges):
            needed.add(node)
    return needed


def conform(gradient: Any, spec: Spec) -> Tensor:
    """Undo the broadcast, cast and move that lay between a value of `spec` and its use."""
    if gradient._ef_memory.spec is spec:
        return gradient
    shape = gradient._ef_memory.spec.shape
    if shape != spec.shape:
        added = len(shape) - spec.ndim
        if added < 0 or [size for size, given in zip(spec.shape, shape[added:]) if size not in (1, given)]:
            raise RuntimeError(f"backward got a gradient of shape {shape} for a value of shape {spec.shape}")
        stretched = [added + dim for dim, size in enumerate(spec.shape) if size != shape[added + dim]]
        gradient = gradient.sum([*range(added), *stretched], keepdim=not added)
        if added and stretched:
            gradient = gradient.view(spec.shape)
    if gradient._ef_memory.spec.dtype is spec.dtype and gradient._ef_memory.spec.device is spec.device:
        return gradient
    if isinstance(gradient._ef_memory, Unstrided):
        return gradient.to(spec.device, spec.dtype)
    layout = gradient._ef_memory.contents[1].compact(spec.dtype).on(spec.device)
    return copy(gradient, layout)  # of complex, the real part


def accumulate(tensor: Tensor, box: list[Any]) -> None:
    """Add to `tensor.grad`. A first gradient that nobody else can see is kept, not copied."""
    spec, recording = tensor._ef_memory.spec, current_mode().grad_enabled
    box[0] = conform(box[0], spec)
    with _grad_locks[id(tensor) % len(_grad_locks)]:
        total = tensor._grad
        if isinstance(box[0]._ef_memory, Unstrided):
            tensor._grad = box[0]._ef_memory.answer("accumulate", total, box.pop())
        elif total is not None and isinstance(total._ef_memory, Unstrided):
            tensor._grad = total + box.pop()
        elif total is None:
            layout, unseen = spec if spec.dense else spec.like(), is_unseen(box, 0)
            gradient = box.pop()
            array, found = contents_of(gradient._ef_memory)
            if unseen and found.laid_out_as(layout):
                tensor._grad = wrap(array, layout, layout, history(gradient) if recording else None)
            else:
                tensor._grad = copy(gradient, layout)
        elif recording:
            tensor._grad = bind(_ADD, [total, box.pop()])
        else:
            call_into(_ADD, total, [total, box.pop()])
    if type(tensor._ef_node) is Leaf and tensor._ef_node._hooks is not None:
        for hook in list(tensor._ef_node._hooks.after_accumulate.values()):
            hook(tensor)
