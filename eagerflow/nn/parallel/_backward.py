"""Finding, as backward starts, which models it concerns and when each of their gradients will be whole."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

from eagerflow._core.tape import Leaf, Node
from eagerflow.autograd._backward import SUPERVISORS
from eagerflow.autograd._engine import CustomNode, Pass, enqueue
from eagerflow.autograd._node_hooks import run_between_hooks


class _Pause(CustomNode):
    """Calls `action` once the node of this order has run."""

    __slots__ = ("_action", "_turn")
    _turns = itertools.count()

    def __init__(self, order: float, action: Callable[[], None]) -> None:
        super().__init__(None, ())  # type: ignore[arg-type]
        self._action, self._turn = action, next(self._turns)
        self._order = order + 0.5

    def __lt__(self, other: _Pause) -> bool:
        return self._turn < other._turn

    def _backward(self, gradient: Any, run: Pass) -> Sequence[Any]:
        self._action()
        return ()


class Survey:
    """One pass's graph. `last_use` gives each leaf in it the order of the last node that adds to it."""

    def __init__(self, run: Pass, roots: Sequence[Node]) -> None:
        self.run = run
        self.last_use: dict[Node, float] = {root: root._order for root in roots if type(root) is Leaf}
        last_use, seen, stack = self.last_use, set(roots), list(roots)
        while stack:
            node = stack.pop()
            for edge in node._edges:
                if type(edge) is Leaf:
                    last_use[edge] = max(node._order, last_use.get(edge, node._order))
                elif edge is not None and edge not in seen:
                    seen.add(edge)
                    stack.append(edge)
        self.orders = sorted(node._order for node in seen)

    def pause_after(self, order: float, action: Callable[[], None]) -> None:
        pause = _Pause(order, action)
        self.run.pending[pause] = None
        enqueue(self.run.ready, pause)

    def accumulate_now(self, leaves: Sequence[Node | None]) -> None:
        """Leaves are the oldest nodes, so by themselves they would all run at the very end."""
        run = self.run
        waiting = [leaf for leaf in leaves if leaf is not None and leaf in run.pending]
        taken = set(waiting)
        others, run.ready[:] = [node for node in run.ready if node not in taken], []
        for node in others:
            enqueue(run.ready, node)
        for leaf in waiting:
            if leaf._hooks is not None:
                run._observe(leaf)
            run_between_hooks(run, leaf)


class Follower(Protocol):
    def follow(self, survey: Survey) -> AbstractContextManager[None]: ...


_followers: weakref.WeakValueDictionary[int, Follower] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@contextmanager
def _supervise(run: Pass, roots: Sequence[Node]) -> Iterator[None]:
    with ExitStack() as stack:
        if followers := list(_followers.values()):
            survey = Survey(run, roots)
            for follower in followers:
                stack.enter_context(follower.follow(survey))
        yield


def follow_backward(follower: Follower) -> None:
    """Run every `backward()` inside `follower.follow`, for as long as it lives."""
    _followers[next(_numbers)] = follower
    SUPERVISORS[:] = [_supervise]
