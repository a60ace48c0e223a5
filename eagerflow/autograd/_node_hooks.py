"""Running a node between the hooks of its `register_prehook` and `register_hook`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from eagerflow._core.tape import Node, OpNode
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.autograd._regions import Partial, PerOutput, travelling


class GradientEdge(NamedTuple):
    """Where a tensor's gradient arrives. `backward` and `grad` take it in the tensor's place."""

    node: Node
    output_nr: int


def _shown(gradients: Sequence[Any]) -> tuple[Any, ...]:
    """A hook may write what it gets, which other nodes may hold too."""
    whole = (each.shown() if isinstance(each, Partial) else each for each in gradients)
    return tuple(None if each is None else multi_out(each, 1)[0] for each in whole)


def _kept(node: Node, given: tuple[Any, ...], returned: Any) -> tuple[Any, ...]:
    if returned is None:
        return given
    if not isinstance(returned, (tuple, list)) or len(returned) != len(given):
        raise RuntimeError(f"a hook of {node.name()} must return None or a tuple of {len(given)} gradients")
    return tuple(returned)


def _check_alike(node: Node, given: Sequence[Any], returned: Sequence[Any]) -> None:
    """Kernels trust that a gradient is like the output that it is for."""

    def described(value: Any) -> str:
        if isinstance(value, Tensor):
            return f"shape {tuple(value.shape)} and {value.dtype} on {value.device}"
        return type(value).__name__

    for before, after in zip(given, returned):
        if after is not None and described(after) != described(before):
            raise RuntimeError(
                f"a hook of {node.name()} changed a gradient from {described(before)} to {described(after)}"
            )


def _outputs(node: Any, gradient: Any) -> list[Any]:
    if type(gradient) is not PerOutput:
        return [gradient]
    count = max(node._recipe.ports) + 1 if type(node) is OpNode else len(node.outputs)
    return [gradient.gradients.get(index) for index in range(count)]


def _run(run: Any, node: Node) -> None:
    (run._run_op if type(node) is OpNode else run._run_other)(node)


def _gradients_of_inputs(run: Any, node: Any) -> list[Any]:
    """Run a node in a pass of its own, with a stop put on each edge."""
    edges = node._edges
    stops = [edge and Node(edge._spec, (edge,)) for edge in edges]
    own = type(run)((), None, run.retain, run.create)
    if run.needed is not None:
        own.needed = {stop for stop, edge in zip(stops, edges) if edge in run.needed}
    own.pending[node], node._edges = run.pending.pop(node), tuple(stops)
    try:
        _run(own, node)
    finally:
        node._edges = edges
    return [own.pending.get(stop) for stop in stops]


def run_between_hooks(run: Any, node: Node) -> None:
    hooks = node._hooks
    if hooks is None or not (hooks.before or hooks.after):
        return _run(run, node)
    gradient = run.pending[node]
    outputs = _shown(_outputs(node, gradient))
    for hook in list(hooks.before.values()):
        given, outputs = outputs, _kept(node, outputs, hook(outputs))
        _check_alike(node, given, outputs)
    if type(gradient) is PerOutput:
        gradient.gradients = {index: each for index, each in enumerate(outputs) if each is not None}
    else:
        run.pending[node] = travelling(outputs[0])
    if all(each is None for each in outputs):
        del run.pending[node]
        return None
    found, positions = _gradients_of_inputs(run, node), node._shown_positions()
    inputs = _shown([found[at] for at in positions])
    for hook in list(hooks.after.values()):
        inputs = _kept(node, inputs, hook(inputs, outputs))
    for edge, each in zip([node._edges[at] for at in positions], inputs):
        if edge is not None and (run.needed is None or edge in run.needed):
            run.send(edge, [each])
    return None
