"""Gradients that users write themselves."""

from __future__ import annotations

import inspect
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.writes import check_not_leaf, copy, rewrite_history
from eagerflow._core.memory.exchange import as_ops_see
from eagerflow._core.memory.gate import save
from eagerflow._core.mode import local, switched
from eagerflow._core.tape import Edges, Node, Port
from eagerflow._core.values.spec import Spec
from eagerflow._core.values.storage import Storage
from eagerflow._core.values.tensor import Tensor, on_memory
from eagerflow._interop.pickling import attributes_of
from eagerflow._ops.shape.aliases import multi_out
from eagerflow.autograd._engine import FREED, CustomNode, Pass
from eagerflow.autograd._twins import Family, attach


def _only_tensors(name: str, tensors: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
    for tensor in tensors:
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"{name} takes tensors, not {type(tensor).__name__}; set it on ctx")
    return tensors


class FunctionCtx:
    """What `forward` leaves for `backward`. Other attributes may be set freely."""

    def __init__(self, name: str, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._ef_name = name
        self._ef_to_save: Sequence[Tensor | None] = ()
        self._ef_for_forward: Sequence[Tensor | None] = ()
        # Each is an alias, and what gives its node (for an output, without making a cycle).
        self._ef_saved: list[tuple[Any, Any]] | None = []
        self._ef_unpack: Callable[[Any], Tensor] | None = None  # with it, `_saved` holds what a hook packed
        self._ef_dirty: Sequence[Tensor] = ()
        self._ef_constant: Sequence[Tensor] = ()
        self._ef_materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, safe from later writes."""
        self._ef_to_save = _only_tensors("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors` in `jvp`."""
        self._ef_for_forward = _only_tensors("save_for_forward", tensors)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._ef_saved is None:
            raise RuntimeError(FREED.format(self._ef_name))
        saved = self._ef_saved
        if self._ef_unpack is not None:
            saved = [(packed and self._ef_unpack(packed), node) for packed, node in saved]
        return tuple(
            None if alias is None else on_memory(alias._ef_memory, node() if node else alias._ef_node)
            for alias, node in saved
        )

    saved_variables = saved_tensors  # its older name

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` wrote; it must return them too."""
        self._ef_dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name outputs that need no gradient."""
        self._ef_constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, or None, for an output that got no gradient."""
        self._ef_materialize = value


class _Call(CustomNode):
    __slots__ = ("__weakref__", "_label", "context", "function", "is_tensor", "outputs")

    def __init__(
        self, function: type[Function], context: FunctionCtx, inputs: Sequence[Any], edges: Edges
    ) -> None:
        super().__init__(None, edges)  # type: ignore[arg-type]
        self.function, self.context, self._label = function, context, function.__name__
        self.is_tensor = [isinstance(each, Tensor) for each in inputs]
        self.outputs: list[Spec | None] = []

    def name(self) -> str:
        return f"{self._label}Backward"

    def _backward(self, gradient: Any, run: Pass) -> Sequence[Any]:
        context, name = self.context, self.function.__name__
        grads = [gradient.gradients.pop(index, None) for index in range(len(self.outputs))]
        for index, spec in enumerate(self.outputs):
            if grads[index] is not None:  # the user's backward may write what other nodes are waiting for too
                grads[index] = multi_out(grads[index], 1)[0]
            elif spec is not None and context._ef_materialize:
                grads[index] = copy(0, spec.like())
        result = self.function.backward(context, *grads)
        if context._ef_saved and not run.retain:
            context._ef_saved = None
        results = list(result) if isinstance(result, (tuple, list)) else [result]
        count = len(self._edges)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(f"{name}.backward returned {len(results)} gradients for {count} inputs")
        for index, value in enumerate(results[:count]):
            if value is not None and not self.is_tensor[index]:
                raise RuntimeError(
                    f"{name}.backward returned a gradient for input {index}, which is no tensor"
                )
            if value is not None and not isinstance(value, Tensor):
                raise TypeError(f"{name}.backward must return tensors or None, not {type(value).__name__}")
        return results[:count]

    def adopt(self, outputs: Sequence[Any], inputs: Sequence[Any], seen: Sequence[Any]) -> list[Any]:
        """Make this call the history of its outputs, and save what `forward` asked for.

        `seen` are the inputs as ops saw them: a checkpoint's second run replaces those from outside.
        """
        context = self.context
        for each in context._ef_dirty:
            if not _among(each, inputs) or not _among(each, outputs):
                raise RuntimeError(
                    f"{context._ef_name}: a tensor marked dirty must be an input and be returned"
                )
        results, ports = list(outputs), {}
        families: dict[Storage, Family] = {}
        for index, output in enumerate(outputs):
            self.outputs.append(output._ef_memory.spec if isinstance(output, Tensor) else None)
            if not isinstance(output, Tensor):
                continue
            dirty = _among(output, context._ef_dirty)
            constant = not output.dtype._inexact or _among(output, context._ef_constant)
            port = None if constant else Port(output._ef_memory.spec, self, index)
            if dirty and _among(output, seen) and (port is not None or output.requires_grad):
                base = output if output._base is None else output._base
                check_not_leaf(context._ef_name, base, base is not output)
                rewrite_history(output, base, port)
            if port is None:
                results[index] = _constant(output)
                continue
            if not dirty:
                results[index] = _with_history(output, port)
                sources = [output] if _among(output, inputs) else inputs
                self._tie(results[index], sources, outputs, families)
            if dirty or not _among(output, inputs):
                ports[id(output)] = self._port_getter(port)
        context._ef_saved = [
            (None, None)
            if each is None
            else (
                save(each, context._ef_name, None if id(each) in ports else each._ef_history()),
                ports.get(id(each)),
            )
            for each in context._ef_to_save
        ]
        context._ef_to_save = context._ef_for_forward = context._ef_dirty = context._ef_constant = ()
        for interpreter in local.mode.interpreters:
            interpreter.recorded(self, results)
        return results

    def _tie(
        self, result: Tensor, sources: Sequence[Any], outputs: Sequence[Any], families: dict[Storage, Family]
    ) -> None:
        """Have a result learn of the writes to whatever else lies on its memory."""
        storage = result._ef_memory.storage
        sharing = [each for each in sources if _lies_on(each, storage)]
        source = max(sharing, key=lambda each: each.requires_grad, default=None)
        if source is not None or sum(_lies_on(each, storage) for each in outputs) > 1:
            call = {} if self.function._ef_only_watches else {self._order: self._label}
            attach(result, source, families.setdefault(storage, Family()), call)

    def _port_getter(self, port: Port) -> Any:
        call, existing, index, spec = weakref.ref(self), weakref.ref(port), port._index, port._spec

        def get() -> Node | None:
            node = call()
            return existing() or (node and Port(spec, node, index))

        return get


def _among(tensor: Tensor, values: Sequence[Any]) -> bool:
    return any(tensor is each for each in values)


def _lies_on(value: Any, storage: Storage) -> bool:
    return isinstance(value, Tensor) and value._ef_memory.storage is storage


def _constant(output: Any) -> Any:
    return output.detach() if isinstance(output, Tensor) and output.requires_grad else output


def _with_history(output: Tensor, port: Node) -> Tensor:
    """A tensor on the output's memory, with its class and attributes unless it is a parameter."""
    if output._ef_is_parameter:
        return on_memory(output._ef_memory, port)
    result = on_memory(output._ef_memory, port, type(output))
    vars(result).update(attributes_of(output))
    return result


class Function:
    """Subclass it with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `apply`.

    With a static `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`. Forward mode needs a static
    `jvp`. `vmap` needs a static `vmap`, or `generate_vmap_rule = True` if the methods only call tensors' ops.

    `backward` gets a gradient for each output, and returns one for each input, in its shape, or None.

    >>> class Cube(torch.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x**3
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         (x,) = ctx.saved_tensors
    ...         return grad * 3 * x**2
    >>> x = torch.tensor(2.0, requires_grad=True)
    >>> Cube.apply(x).backward()
    >>> x.grad
    tensor(12.)
    """

    generate_vmap_rule = False
    _ef_only_watches = False  # whether its backward may be left out where a write makes that necessary

    @staticmethod
    def forward(*arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("a Function must define a static forward()")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError("this Function has no setup_context(); its forward() takes ctx")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define a static backward() to be differentiated")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """The outputs' tangents, from those of the inputs."""
        raise NotImplementedError(f"{ctx._ef_name} must define a static jvp() to be used in forward mode")

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> Any:
        """`(output, out_dims)` for all samples at once. `info` has `batch_size` and `randomness`."""
        raise NotImplementedError("a Function must define a static vmap(), or set generate_vmap_rule = True")

    @classmethod
    def apply(cls, *inputs: Any, **keywords: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        takes_context = cls.setup_context is Function.setup_context
        if keywords or not takes_context:
            bound = inspect.signature(cls.forward).bind(*(None,) * takes_context, *inputs, **keywords)
            bound.apply_defaults()
            inputs, keywords = bound.args[takes_context:], bound.kwargs
        if "transform" in local.mode.entered:
            from eagerflow.autograd._function_levels import applied

            return applied(cls, inputs, keywords)
        seen = inputs if cls._ef_only_watches else as_ops_see(*inputs)
        edges = tuple(each._ef_history() if isinstance(each, Tensor) else None for each in seen)
        context = FunctionCtx(cls.__name__, tuple(edge is not None for edge in edges))
        return recorded(cls, context, inputs, seen, edges, run_forward(cls, context, inputs, keywords))


def run_forward(cls: type[Function], context: FunctionCtx, inputs: Sequence[Any], keywords: Any) -> Any:
    takes_context = cls.setup_context is Function.setup_context
    with switched(grad_enabled=False):
        result = cls.forward(*(context,) * takes_context, *inputs, **keywords)
        if not takes_context:
            cls.setup_context(context, tuple(inputs), result)
    return result


def recorded(
    cls: type[Function],
    context: FunctionCtx,
    inputs: Sequence[Any],
    seen: Sequence[Any],
    edges: Edges,
    result: Any,
) -> Any:
    """The result of `forward`, with this call as its history if it needs one."""
    outputs = result if isinstance(result, tuple) else (result,)
    if local.mode.grad_enabled and any(edges):
        results = _Call(cls, context, inputs, edges).adopt(outputs, inputs, seen)
    else:
        results = [each if _among(each, context._ef_dirty) else _constant(each) for each in outputs]
        if all(map(operator.is_, results, outputs)):
            return result
    return tuple(results) if isinstance(result, tuple) else results[0]
