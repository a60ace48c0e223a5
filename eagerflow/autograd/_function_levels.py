"""A `Function` under transforms. Its forward runs once, beneath them, and each level adds its own part."""

from __future__ import annotations

import copy as copying
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagerflow._core.dispatch.writes import copy
from eagerflow._core.memory.exchange import is_differentiated
from eagerflow._core.mode import current_mode, switched
from eagerflow._core.values.tensor import Tensor
from eagerflow._interpreters.batch import Samples, VmapInfo, over_samples
from eagerflow._interpreters.jvp import Duals
from eagerflow._interpreters.levels import Level, innermost, lies_as
from eagerflow.autograd._engine import conform
from eagerflow.autograd._function import Function, FunctionCtx, _among, recorded, run_forward


def _outputs(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _like(result: Any, outputs: Sequence[Any]) -> Any:
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _translated(context: FunctionCtx, pairs: Iterable[tuple[Any, Any]]) -> FunctionCtx:
    """A copy of a context that is not yet recorded, which names other tensors."""
    result, new = copying.copy(context), {id(old): each for old, each in pairs}
    for field in ("_ef_to_save", "_ef_for_forward", "_ef_dirty", "_ef_constant"):
        setattr(result, field, [new.get(id(each), each) for each in getattr(context, field)])
    return result


def _showing(context: FunctionCtx, saved: Sequence[Any]) -> FunctionCtx:
    """A copy whose `saved_tensors` are these."""
    result = copying.copy(context)
    result._ef_saved = [(each, None if each is None else each._ef_history) for each in saved]
    return result


def _pushed(cls: type[Function], context: FunctionCtx, tangents: Sequence[Any]) -> Any:
    return cls.jvp(_showing(context, context._ef_for_forward or context._ef_to_save), *tangents)


def applied(cls: type[Function], inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    needs = tuple(isinstance(each, Tensor) and is_differentiated(each) for each in inputs)
    return _applied(cls, inputs, keywords, needs)[0]


def _applied(
    cls: type[Function], inputs: Sequence[Any], keywords: dict[str, Any], needs: tuple[bool, ...]
) -> tuple[Any, FunctionCtx]:
    """The result, and the context in terms of it and of these inputs."""
    level = innermost(inputs)
    if level is None:
        context = FunctionCtx(cls.__name__, needs)
        result = run_forward(cls, context, inputs, keywords)
        edges = tuple(each._ef_history() if isinstance(each, Tensor) else None for each in inputs)
    else:
        if isinstance(level, Samples) and any(map(level.is_mapped, inputs)):
            result, context = _mapped(level, cls, inputs, keywords, needs)
        else:
            result, context = _lowered(level, cls, inputs, keywords, needs)
        if not any(edges := tuple(map(level.edge, inputs))):
            return result, context
        owned = [
            level.own(_dense(each)) if isinstance(each, Tensor) and level.held(each) is None else each
            for each in _outputs(result)
        ]
        result, context = _like(result, owned), _translated(context, zip(_outputs(result), owned))
    own = copying.copy(context)
    own.needs_input_grad = tuple(edge is not None for edge in edges)
    final = recorded(cls, own, inputs, inputs, edges, result)
    changes = zip(_outputs(result), _outputs(final))
    return final, _translated(context, (pair for pair in changes if not _among(pair[0], inputs)))


def _dense(tensor: Tensor) -> Tensor:
    spec = tensor._ef_memory.spec.compact()
    return tensor if lies_as(tensor, spec) else copy(tensor, spec)


def _lowered(
    level: Level,
    cls: type[Function],
    inputs: Sequence[Any],
    keywords: dict[str, Any],
    needs: tuple[bool, ...],
) -> tuple[Any, FunctionCtx]:
    lowered = list(map(level.lower, inputs))
    with level.beneath():
        result, context = _applied(cls, lowered, keywords, needs)
        outputs = list(_outputs(result))
        for at, each in enumerate(outputs):
            if _among(each, context._ef_dirty):
                outputs[at] = next(input for input, lower in zip(inputs, lowered) if lower is each)
        if isinstance(level, Duals) and any(map(level.adds_to, inputs)):
            outputs = _with_tangents(level, cls, context, inputs, lowered, outputs)
    pairs = [*zip(_outputs(result), outputs), *zip(lowered, inputs)]
    return _like(result, outputs), _translated(context, pairs)


def _with_tangents(
    level: Duals,
    cls: type[Function],
    context: FunctionCtx,
    inputs: Sequence[Any],
    lowered: Sequence[Any],
    outputs: Sequence[Any],
) -> list[Any]:
    name, tangents = cls.__name__, []
    for input, lower in zip(inputs, lowered):
        tangent = level.tangent(input)
        if tangent is None and isinstance(input, Tensor) and input.dtype._inexact:
            if _among(lower, context._ef_dirty):
                if level.held(input) is None:
                    level.adopt(name, input, current_mode())
                tangent = level.give_tangent(input)
            elif context._ef_materialize:
                tangent = lower.new_zeros(lower.shape)
        tangents.append(tangent)
    if cls._ef_only_watches:  # it returns its tensors
        found = tuple(tangent for tangent, input in zip(tangents, inputs) if isinstance(input, Tensor))
    else:
        found = _outputs(_pushed(cls, context, tangents))
    if len(found) != len(outputs):
        raise RuntimeError(f"{name}.jvp returned {len(found)} tangents for {len(outputs)} outputs")
    results, given = list(outputs), [each for each in tangents if each is not None]
    for at, (output, tangent) in enumerate(zip(outputs, found)):
        if tangent is None or not isinstance(output, Tensor) or not output.dtype._inexact:
            continue
        if not isinstance(tangent, Tensor) or tangent.shape != output.shape:
            got = f"shape {tuple(tangent.shape)}" if isinstance(tangent, Tensor) else type(tangent).__name__
            raise RuntimeError(f"{name}.jvp: expected a tangent of shape {tuple(output.shape)}, got {got}")
        if level.held(output) is not None:  # it was written in place
            level.give_tangent(output).copy_(tangent)
        elif not _among(output, context._ef_constant):
            results[at] = level.joined(_dense(output), tangent, given)
    return results


def _mapped(
    level: Samples,
    cls: type[Function],
    inputs: Sequence[Any],
    keywords: dict[str, Any],
    needs: tuple[bool, ...],
) -> tuple[Any, FunctionCtx]:
    name, lowered = cls.__name__, list(map(level.lower, inputs))
    context, has_rule = FunctionCtx(name, needs), cls.vmap is not Function.vmap
    differentiated = any(isinstance(each, Tensor) and is_differentiated(each) for each in lowered)
    if cls._ef_only_watches or not (has_rule or differentiated):
        return run_forward(cls, context, inputs, keywords), context
    if cls.setup_context is Function.setup_context or has_rule == bool(cls.generate_vmap_rule):
        raise RuntimeError(
            f"vmap: the autograd.Function {name} needs a static setup_context(), and either "
            "generate_vmap_rule = True or a static vmap()"
        )
    in_dims = tuple(0 if level.is_mapped(each) else None for each in inputs)
    with level.beneath():
        if has_rule:
            returned = cls.vmap(VmapInfo(level.size, level.randomness), in_dims, *lowered, **keywords)
            if not isinstance(returned, tuple) or len(returned) != 2:
                raise RuntimeError(
                    f"{name}.vmap must return (output, out_dims), got {type(returned).__name__}"
                )
            result, out_dims = returned
        else:
            result, out_dims = _generated(cls, level, in_dims, keywords).apply(*lowered), 0
        count = len(_outputs(result))
        dims = out_dims if isinstance(out_dims, tuple) else (out_dims,) * count
        if len(dims) != count:
            raise RuntimeError(f"{name}.vmap returned {len(dims)} out_dims for {count} outputs")
        outputs = list(map(level.mapped_if_tensor, _outputs(result), dims))
    result = _like(result, outputs)
    with switched(grad_enabled=False):
        cls.setup_context(context, tuple(inputs), result)
    return result, context


def _generated(cls: type[Function], level: Samples, in_dims: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The `Function` that is `cls` for each sample."""

    def for_each(ctx: Any, function: Callable[..., Any], more: Sequence[Any], dims: Sequence[Any]) -> Any:
        """`function(context, inputs, outputs, *more)`, with a context that `cls` has set up."""
        count, saved = len(in_dims), iter(ctx.saved_tensors)
        values = [next(saved) if each is Tensor else each for each in ctx.outline]

        def one(*sample: Any) -> Any:
            context, outputs = FunctionCtx(cls.__name__, ctx.needs_input_grad), sample[count : len(values)]
            with switched(grad_enabled=False):
                cls.setup_context(context, sample[:count], outputs if ctx.several else outputs[0])
            return function(context, sample[:count], outputs, *sample[len(values) :])

        all_dims = [*in_dims, *[0] * (len(values) - count), *dims]
        return over_samples(one, [*values, *more], all_dims, level.size, level.randomness)

    def backward_of_one(context: FunctionCtx, inputs: Any, outputs: Any, *grads: Any) -> Any:
        found = _outputs(cls.backward(_showing(context, context._ef_to_save), *grads))
        return tuple(
            None if each is None else conform(each, input._ef_memory.spec)
            for each, input in zip(found, inputs)
        )

    def jvp_of_one(context: FunctionCtx, inputs: Any, outputs: Any, *tangents: Any) -> Any:
        return _pushed(cls, context, tangents)

    class Generated(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*inputs: Any) -> Any:
            return over_samples(
                lambda *sample: cls.forward(*sample, **keywords),
                inputs,
                in_dims,
                level.size,
                level.randomness,
            )

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            values = (*inputs, *_outputs(output))
            ctx.outline = [Tensor if isinstance(each, Tensor) else each for each in values]
            ctx.several = isinstance(output, tuple)
            constant: list[int] = []
            ctx.save_for_backward(*[each for each in values if isinstance(each, Tensor)])

            def look(context: FunctionCtx, inputs: Any, outputs: Any) -> tuple[()]:
                constant.extend(at for at, each in enumerate(outputs) if _among(each, context._ef_constant))
                ctx.set_materialize_grads(context._ef_materialize)
                return ()

            for_each(_showing(ctx, ctx._ef_to_save), look, (), ())
            ctx.mark_non_differentiable(*[_outputs(output)[at] for at in constant])

        @staticmethod
        def backward(ctx: Any, *grads: Any) -> Any:
            found = for_each(ctx, backward_of_one, grads, [0] * len(grads))
            return tuple(
                each.sum(0) if each is not None and dim is None else each for each, dim in zip(found, in_dims)
            )

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            return for_each(ctx, jvp_of_one, tangents, in_dims)

    Generated.__name__ = f"{cls.__name__}Generated"
    return Generated
