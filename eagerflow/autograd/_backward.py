"""The entry points of backward, and Tensor's autograd methods."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from eagerflow._core.dispatch.api import public, tensor_attribute
from eagerflow._core.dispatch.declaration import function_op
from eagerflow._core.dispatch.registry import Kind
from eagerflow._core.dispatch.writes import copy
from eagerflow._core.handle import RemovableHandle, add_hook
from eagerflow._core.mode import local, switched
from eagerflow._core.tape import Hooks, Node
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._anomaly import CheckedPass
from eagerflow.autograd._engine import Pass, accumulate
from eagerflow.autograd._node_hooks import GradientEdge

Tensors = Tensor | Sequence[Tensor]
# At most one: what every `backward()` runs inside, once there is a `DistributedDataParallel`.
SUPERVISORS: list[Callable[[Pass, Sequence[Node]], AbstractContextManager[None]]] = []
REFINEMENTS: list[Callable[[Any], Any]] = []  # each may give a subclass of the class of a pass
_UNSUPERVISED = nullcontext()


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, (Tensor, GradientEdge)) else list(values)


def _node_of(tensor: Tensor | GradientEdge, what: str) -> Node:
    if type(tensor) is GradientEdge:
        return tensor.node
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{what} must be a Tensor, not {type(tensor).__name__}")
    node = tensor._ef_history()
    if node is None:
        raise RuntimeError(f"{what} does not require grad and does not have a grad_fn")
    return node


@function_op(Kind.HOST)
def _hooks(node: Node) -> Hooks:
    return node._hooked()


def _hooks_of(tensor: Tensor) -> Hooks:
    return _hooks(_node_of(tensor, "a tensor with a hook"))


def _first_gradient(output: Spec, given: Any) -> Tensor:
    if given is None:
        if output.numel != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, got shape {output.shape}; "
                "reduce the output, or pass a gradient"
            )
        if output.dtype.is_complex:
            raise RuntimeError(
                "grad can be implicitly created only for real scalar outputs; use .real or .abs()"
            )
        return copy(1.0, output.like())
    if not isinstance(given, Tensor):
        raise TypeError(f"a gradient must be a Tensor or None, not {type(given).__name__}")
    if given.shape != output.shape:
        raise RuntimeError(f"the gradient has shape {tuple(given.shape)}, but its output has {output.shape}")
    return given


def new_pass(roots: Sequence[Node], targets: list[Node] | None, retain: bool, create: bool) -> Pass:
    kind = CheckedPass if "anomaly" in local.mode.entered else Pass
    for refine in REFINEMENTS:
        kind = refine(kind)
    return kind(roots, None if targets is None else set(targets), retain, create)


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
    run = new_pass(roots, targets, create if retain is None else retain, bool(create))
    with switched(grad_enabled=run.create, autocast=None):
        for root, output, given in zip(roots, outputs, gradients, strict=True):
            spec = output._ef_memory.spec if isinstance(output, Tensor) else root._spec
            run.send(root, [_first_gradient(spec, given)])
        with SUPERVISORS[0](run, roots) if SUPERVISORS and owners is not None else _UNSUPERVISED:
            run.run()
            if owners:
                for node in list(run.collected):
                    owner = (
                        owners[node] if isinstance(owners[node], Tensor) else getattr(node, "variable", None)
                    )
                    if owner is not None:
                        accumulate(owner, [run.collected.pop(node)])
        for finish in run.endings.values():
            finish()
    return run


def backward(
    tensors: Tensors,
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
    *,
    grad_variables: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf behind them, or of just `inputs`."""
    if grad_variables is not None:
        if grad_tensors is not None:
            raise RuntimeError("backward: pass grad_tensors or grad_variables, its older name, but not both")
        grad_tensors = grad_variables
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
    """The gradient of `outputs` for each of `inputs`. No leaf's `.grad` changes.

    Args:
        outputs, inputs: Each a tensor or a sequence. The result is a tuple, in the shapes of `inputs`.
        grad_outputs: The weights of each output's elements; needed unless it has only one.
        retain_graph: Keeps what the graph saved, for another pass. By default it is `create_graph`.
        create_graph: Records this pass too, so that the result can be differentiated.
        only_inputs: Deprecated; leave it alone.
        allow_unused: Gives None for an input that the outputs do not depend on, in place of an error.
        is_grads_batched: The first dimension of `grad_outputs` is a batch of weights, and of the results.
        materialize_grads: Gives zeros for such an unused input.

    >>> x = torch.tensor(2.0, requires_grad=True)
    >>> (slope,) = torch.autograd.grad(x**3, x, create_graph=True)
    >>> torch.autograd.grad(slope, x)
    (tensor(12.),)
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward()")
    if is_grads_batched:
        from eagerflow.autograd._jacobians import for_each_vector

        options = retain_graph, create_graph, True, allow_unused, False, materialize_grads
        return for_each_vector(lambda *each: grad(outputs, inputs, each, *options), grad_outputs)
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
    """Add this tensor's gradient to the `.grad` of every leaf behind it, or of just `inputs`.

    Gradients add up from call to call, so clear them between steps, as `Optimizer.zero_grad` does.

    Args:
        gradient: The weights of this tensor's elements, in its shape; needed unless it has only one.
        retain_graph: Keeps what the graph saved, for another pass. By default it is `create_graph`.
        create_graph: Records this pass too, so that the gradients can be differentiated.

    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> (x**2).sum().backward()
    >>> x.grad
    tensor([2., 4.])
    """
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
    node = input._ef_history()
    return bool(node and node._hooks and node._hooks.retained)


tensor_attribute("retains_grad", property(_retains_grad, doc="Whether `retain_grad()` was called."))
