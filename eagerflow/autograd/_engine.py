"""The backward pass: newest node first, with no recursion."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from sys import getrefcount
from typing import Any

from eagerflow._core.dispatch.op import unchanged
from eagerflow._core.dispatch.writes import call_into, copy
from eagerflow._core.memory.gate import forget_derived, notice_pointer_writes
from eagerflow._core.memory.reuse import GONE, SOLE, move, owns_memory
from eagerflow._core.mode import local
from eagerflow._core.tape import Leaf, MirrorNode, Node, OpNode, Unsummed, ViewNode, WriteNode
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor, on_memory, wrap
from eagerflow._ops.pointwise.arithmetic import _add
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.autograd._regions import (
    CARRY_COUNTS,
    Partial,
    add_directly,
    carried_if_due,
    view_gradient,
    write_gradients,
)

FREED = (
    "trying to backward through the graph a second time, but {} has let go of its saved tensors; "
    "pass retain_graph=True to the earlier backward() or grad()"
)

# Threads that accumulate into one .grad take turns; different leaves rarely share a lock.
_grad_locks: list[threading.RLock] = []


def _renew_locks() -> None:
    _grad_locks[:] = [threading.RLock() for _ in range(61)]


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
        self.direct = not create and not local.mode.watched
        self.targets: Collection[Node] = targets or ()
        self.needed = None if targets is None else _leading_to(roots, targets)
        self.collected: dict[Node, Tensor] = {}
        self.pending: dict[Node, Any] = {}
        self.counts: dict[int, int] = {}  # how many gradients have met at a node, if several
        self.ready: list[tuple[int, Node]] = []

    def send(self, edge: Any, gradient: Any) -> None:
        """Add a gradient to what `edge` will run on."""
        pending = self.pending
        if isinstance(gradient, Tensor):
            if gradient._memory.spec is not edge._spec:
                gradient = conform(gradient, edge._spec)
        elif gradient is None:
            return
        elif type(gradient) is Unsummed:
            if type(edge) is ViewNode and edge._hooks is None and edge not in self.targets:
                return self.send(*view_gradient(edge, gradient, self.targets))
            return self.send(edge, gradient.over(()))
        total = pending.get(edge)
        if total is None:
            pending[edge] = gradient
            heappush(self.ready, (edge._order, edge))
            return
        if isinstance(total, Tensor) or not total.takes_apart(gradient):
            count = self.counts[edge._order] = self.counts.get(edge._order, 1) + 1
            if count in CARRY_COUNTS:
                total = carried_if_due(edge._spec, total, count)
        if not isinstance(total, Tensor):
            pending[edge] = total.plus(gradient)
        elif not isinstance(gradient, Tensor):
            pending[edge] = gradient.plus(total)
        elif self.direct and getrefcount(total) == SOLE + 1 and owns_memory(total):
            add_directly(total._memory, gradient)
            if total._memory.storage.ties is not None:
                forget_derived(total._memory.storage)
        else:
            del total
            pending[edge] = _add(pending.pop(edge), move(gradient, gradient := GONE))

    def run(self) -> None:
        pending, ready, needed, targets = self.pending, self.ready, self.needed, self.targets
        while ready:
            node: Any = heappop(ready)[1]
            if needed is None and type(node) is OpNode and node._hooks is None:
                self._run_op(node, pending.pop(node))
                continue
            if node._hooks is not None or node in targets:
                self._observe(node)
            if needed is not None and needed.isdisjoint(node._edges):
                del pending[node]
            elif type(node) is OpNode:
                self._run_op(node, pending.pop(node))
            else:
                self._run_other(node)

    def _observe(self, node: Node) -> None:
        gradient, hooks = self.pending[node], node._hooks
        if isinstance(gradient, Partial):
            gradient = gradient.whole()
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
        self.pending[node] = gradient
        if node in self.targets:
            self.collected[node] = gradient
        elif hooks and hooks.retained and (tensor := hooks.retained()) is not None:
            accumulate(tensor, gradient)

    def _run_op(self, node: OpNode, grad: Any) -> None:
        recipe, saved, edges, needed = node._recipe, node._saved, node._edges, self.needed
        if type(saved) is not list:
            if saved is None:
                raise RuntimeError(FREED.format(recipe.name))
            saved = saved(node)
        if not isinstance(grad, Tensor):
            grad = grad.whole()
        if recipe.saves_tensors and not self.retain:
            node._saved = None
        if self.create and recipe.outputs:
            saved = saved.copy()
            for slot, position in recipe.outputs:
                if position == 0:
                    saved[slot] = on_memory(saved[slot]._memory, node)
        for function, served, slots, last in recipe.steps:
            if type(served) is not int:
                chosen = list(map(edges.__getitem__, served))
                if needed is None or not needed.isdisjoint(chosen):
                    self._send_all(chosen, function(grad, *map(saved.__getitem__, slots)))
            elif needed is not None and edges[served] not in needed:
                pass
            # The last use hands `grad` over, which a starred call cannot.
            elif len(slots) == 1:
                self.send(
                    edges[served], function(move(grad, grad := GONE) if last else grad, saved[slots[0]])
                )
            elif function is unchanged:
                self.send(edges[served], move(grad, grad := GONE) if last else grad)
            elif not slots:
                self.send(edges[served], function(move(grad, grad := GONE) if last else grad))
            elif last and len(slots) == 2:
                self.send(edges[served], function(move(grad, grad := GONE), saved[slots[0]], saved[slots[1]]))
            elif last and len(slots) == 3:
                first, second, third = map(saved.__getitem__, slots)
                self.send(edges[served], function(move(grad, grad := GONE), first, second, third))
            else:
                self.send(edges[served], function(grad, *map(saved.__getitem__, slots)))

    def _send_all(self, edges: Sequence[Node | None], gradients: Sequence[Any]) -> None:
        for edge, gradient in zip(edges, gradients, strict=True):
            if edge is not None and (self.needed is None or edge in self.needed):
                self.send(edge, gradient)

    def _run_other(self, node: Node) -> None:
        gradient = self.pending.pop(node)
        if type(node) is WriteNode:
            if node._picked is not None and not node._picked[2]:
                raise RuntimeError(FREED.format("index_put_"))
            self._send_all(node._edges, write_gradients(node, gradient))
            if node._picked is not None and not self.retain:
                node._picked[2].clear()
            return
        if isinstance(node, CustomNode):
            self._send_all(node._edges, node._backward(gradient, self))
            return
        if isinstance(gradient, Partial):
            gradient = gradient.whole()
        if type(node) is ViewNode:
            self.send(*view_gradient(node, gradient, self.targets))
        elif type(node) is MirrorNode:
            self.send(node._edges[0], gradient.conj_physical() if node._spec.dtype.is_complex else -gradient)
        elif type(node) is not Leaf:
            self.send(node._edges[0], gradient)
        elif (tensor := node._tensor()) is not None and tensor._node is not None:
            accumulate(tensor, move(gradient, gradient := GONE))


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


def conform(gradient: Tensor, spec: Spec) -> Tensor:
    """Undo the broadcast, cast and move that lay between a value of `spec` and its use."""
    shape = gradient._memory.spec.shape
    if shape != spec.shape:
        added = len(shape) - spec.ndim
        if added < 0 or any(
            size not in (1, given) for size, given in zip(spec.shape, shape[added:], strict=True)
        ):
            raise RuntimeError(f"backward got a gradient of shape {shape} for a value of shape {spec.shape}")
        stretched = [added + dim for dim, size in enumerate(spec.shape) if size != shape[added + dim]]
        gradient = gradient.sum([*range(added), *stretched], keepdim=not added)
        if added and stretched:
            gradient = gradient.view(spec.shape)
    if gradient._memory.spec.dtype is spec.dtype and gradient._memory.spec.device is spec.device:
        return gradient
    layout = gradient._memory.contents[1].compact(spec.dtype).on(spec.device)
    return copy(gradient, layout)  # of complex, the real part


def accumulate(tensor: Tensor, gradient: Tensor) -> None:
    """Add to `tensor.grad`. A first gradient that nobody else can see is kept, not copied."""
    spec = tensor._memory.spec
    if gradient._memory.spec is not spec:
        gradient = conform(gradient, spec)
    with _grad_locks[id(tensor) % len(_grad_locks)]:
        total = tensor._grad
        if total is None:
            layout = spec if spec.dense else spec.like()
            unseen = getrefcount(gradient) == SOLE and owns_memory(gradient)
            keep = unseen and gradient._memory.contents[1].laid_out_as(layout)
            tensor._grad = _plain(gradient, layout) if keep else copy(gradient, layout)
        elif local.mode.grad_enabled:
            tensor._grad = total + gradient
        else:
            call_into(_add.op, total, [total, gradient])
    if type(tensor._node) is Leaf and tensor._node._hooks is not None:
        for hook in list(tensor._node._hooks.after_accumulate.values()):
            hook(tensor)


def _plain(gradient: Tensor, layout: Spec) -> Tensor:
    """A gradient's buffer, which already has the strides of `layout`, as a tensor that shows them."""
    node = gradient._history() if local.mode.grad_enabled else None
    return wrap(gradient._memory.contents[0], layout, layout, node)
