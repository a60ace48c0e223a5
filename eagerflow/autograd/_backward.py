"""The entry points of backward, and Tensor's autograd methods."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.declaration import function_op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.mode import local, switched
from eagerflow._core.tape import Hooks, Node
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._anomaly import CheckedPass
from eagerflow.autograd._engine import Pass, accumulate

Tensors = Tensor | Sequence[Tensor]
# At most one: what every `backward()` runs inside, once there is a `DistributedDataParallel`.
SUPERVISORS: list[Callable[[Pass, Sequence[Node]], AbstractContextManager[None]]] = []
_UNSUPERVISED = nullcontext()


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


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, Tensor) else list(values)


def _node_of(tensor: Tensor, what: str) -> Node:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{what} must be a Tensor, not {type(tensor).__name__}")
    node = tensor._history()
    if node is None:
        raise RuntimeError(f"{what} does not require grad and does not have a grad_fn")
    return node


@function_op(Kind.HOST)
def _hooks(node: Node) -> Hooks:
    return node._hooked()


def _hooks_of(tensor: Tensor) -> Hooks:
    return _hooks(_node_of(tensor, "a tensor with a hook"))


def _first_gradient(output: Tensor, given: Any) -> Tensor:
    if given is None:
        if output.numel() != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, got shape {tuple(output.shape)}; "
                "reduce the output, or pass a gradient"
            )
        if output._memory.spec.dtype.is_complex:
            raise RuntimeError(
                "grad can be implicitly created only for real scalar outputs; use .real or .abs()"
            )
        return copy(1.0, output._memory.spec.like())
    if not isinstance(given, Tensor):
        raise TypeError(f"a gradient must be a Tensor or None, not {type(given).__name__}")
    if given.shape != output.shape:
        raise RuntimeError(
            f"the gradient has shape {tuple(given.shape)}, but its output has {tuple(output.shape)}"
        )
    return given


def _run(
    outputs: Any,
    gradients: Any,
    targets: list[Node] | None,
    retain: bool | None,
    create: bool,
    owners: dict[Node, Tensor] | None = None,
) -> Pass:
    """`owners`, given by `backward` alone, are the tensors whose `.grad` gets what the targets collect."""
    outputs = _as_list(outputs)
    gradients = [None] * len(outputs) if gradients is None else _as_list(gradients)
    if len(gradients) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} outputs and {len(gradients)} gradients")
    if targets == []:
        raise RuntimeError("inputs must not be empty")
    roots = [_node_of(output, f"element {index} of tensors") for index, output in enumerate(outputs)]
    kind = CheckedPass if "anomaly" in local.mode.entered else Pass
    run = kind(roots, targets and set(targets), create if retain is None else retain, bool(create))
    with switched(grad_enabled=run.create, autocast=None):
        for root, output, given in zip(roots, outputs, gradients, strict=True):
            run.send(root, [_first_gradient(output, given)])
        with SUPERVISORS[0](run, roots) if SUPERVISORS and owners is not None else _UNSUPERVISED:
            run.run()
            if owners:
                for node in list(run.collected):
                    accumulate(owners[node], [run.collected.pop(node)])
    return run


def backward(
    tensors: Tensors,
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf behind them, or of just `inputs`."""
    if inputs is None:
        _run(tensors, grad_tensors, None, retain_graph, create_graph, {})
        return
    owners = {_node_of(each, "one of the inputs"): each for each in _as_list(inputs)}
    _run(tensors, grad_tensors, list(owners), retain_graph, create_graph, owners)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` for each of `inputs`. No leaf's `.grad` changes."""
    if is_grads_batched or not only_inputs:
        raise NotImplementedError("grad: is_grads_batched=True and only_inputs=False are not supported")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or left out")
    targets = [_node_of(each, "one of the differentiated tensors") for each in _as_list(inputs)]
    collected = _run(outputs, grad_outputs, targets, retain_graph, create_graph).collected
    for index, node in enumerate(targets):
        if node not in collected and materialize_grads:
            collected[node] = copy(0, node._spec.like()).requires_grad_(bool(create_graph))
        elif node not in collected and not allow_unused:
            raise RuntimeError(
                f"grad: input {index} appears to not have been used in the graph; "
                "pass allow_unused=True to get None"
            )
    return tuple(map(collected.get, targets))


@public(function=False)
def _backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf behind it, or of just `inputs`."""
    backward((input,), (gradient,), retain_graph, create_graph, inputs)


@public(function=False)
def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` with the gradient of the current value. What it returns replaces that gradient."""
    return add_hook(_hooks_of(input).on_gradient, hook)


@public(function=False)
def register_post_accumulate_grad_hook(input: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook` with this leaf each time backward has added to its `.grad`."""
    if not input.is_leaf:
        raise RuntimeError("register_post_accumulate_grad_hook: expected a leaf tensor; use register_hook")
    return add_hook(_hooks_of(input).after_accumulate, hook)


@public(function=False)
def retain_grad(input: Tensor) -> None:
    """Have backward fill this tensor's `.grad` although it is no leaf."""
    node = _node_of(input, "a tensor that retains its grad")
    if not input.is_leaf:
        node._hooked().retained = weakref.ref(input)


def _retains_grad(input: Tensor) -> bool:
    node = input._history()
    return bool(node and node._hooks and node._hooks.retained)


tensor_attribute("retains_grad", property(_retains_grad, doc="Whether `retain_grad()` was called."))
