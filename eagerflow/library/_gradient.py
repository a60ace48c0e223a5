"""Recording a call of an operator, whose arguments and results may be lists, as one `Function`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow.autograd._function import Function


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, Tensor) for each in value)


def leaves(values: Iterable[Any]) -> list[Any]:
    """The values, with each list of tensors spread out."""
    return [leaf for each in values for leaf in (each if _holds_tensors(each) else (each,))]


def _lengths(values: Iterable[Any]) -> list[int | None]:
    return [len(each) if _holds_tensors(each) else None for each in values]


def _regrouped(flat: Iterable[Any], lengths: Sequence[int | None]) -> tuple[Any, ...]:
    rest: Iterator[Any] = iter(flat)
    return tuple(next(rest) if length is None else [next(rest) for _ in range(length)] for length in lengths)


def record(
    name: str,
    kernel: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    written: Sequence[Tensor],
    backward: Callable[..., Any] | None,
    setup_context: Callable[..., Any] | None,
) -> Any:
    """`kernel(*args, **kwargs)`. Without a `backward`, differentiating it or what it has `written` raises."""
    inputs, outputs, several = _lengths(args), list[int | None](), False
    # A gradient may be left out for what follows the last tensor, such as arguments with defaults.
    needed = max((at for at, each in enumerate(args, 1) if _holds_tensors(leaves([each]))), default=0)
    dirty = [each for each in written if not each.is_leaf]

    def forward(ctx: Any, *flat: Any) -> tuple[Any, ...]:
        nonlocal several
        ctx.needs_input_grad = _regrouped(ctx.needs_input_grad, inputs)
        given = _regrouped(flat, inputs)
        result = kernel(*given, **kwargs)
        if setup_context is not None:
            keywords = {"keyword_only_inputs": kwargs} if kwargs else {}
            setup_context(ctx=ctx, inputs=given, output=result, **keywords)
        several = isinstance(result, tuple)
        results = result if several else (result,)
        outputs.extend(_lengths(results))
        ctx.mark_dirty(*dirty)
        return (*leaves(results), *dirty)

    def differentiate(ctx: Any, *grads: Any) -> list[Any]:
        if backward is None:
            raise RuntimeError(
                f"Trying to backward through {name}, but no autograd formula was registered; "
                "give it one with register_autograd"
            )
        found = backward(ctx, *_regrouped(grads, outputs))
        found = found if isinstance(found, tuple) else (found,)
        flat: list[Any] = []
        if len(found) < needed or any(each is not None for each in found[len(inputs) :]):
            raise RuntimeError(
                f"{name}: backward must answer for each of {len(inputs)} arguments, got {len(found)}"
            )
        for gradient, length in zip((*found, *(None,) * len(inputs)), inputs):
            if length is None:
                flat.append(None if isinstance(gradient, list) else gradient)
            elif gradient is None or (isinstance(gradient, (list, tuple)) and len(gradient) == length):
                flat += gradient or [None] * length
            else:
                raise RuntimeError(
                    f"{name}: backward must give a list of {length} for a list of so many tensors"
                )
        return flat

    methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(name.replace("::", "_"), (Function,), methods)
    flat = function.apply(*leaves(args))
    # The node keeps `differentiate`, and with it this class; it must not keep the arguments.
    del function.forward
    results = _regrouped(flat, outputs)
    return results if several else results[0]
