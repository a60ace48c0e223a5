"""Convolutions that are small or have few channels in a group.

In float32, oneDNN is asked first for all but the 3-d depthwise ones.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import fallback, native
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.values.dtype import float32, float64
from eagerflow._core.values.spec import Ints, Spec

_RANKS = (1, 2, 3)
_LONGEST_STEP = 1 << 10
_MOST_COLUMNS = 7  # that a group makes, of which the gathered product would fill too few lanes


def _has_no_rival(result: str, input: Spec, output: Spec, groups: int) -> bool:
    return input.dtype is float64 or (
        input.dtype is float32 and input.ndim == 5 and input.shape[1] == groups > 1
    )


def _is_narrow(result: str, input: Spec, output: Spec, groups: int) -> bool:
    return (
        input.dtype is float32 and (input if result == "input" else output).shape[1] <= _MOST_COLUMNS * groups
    )


def _plan(
    suits: Callable[..., bool],
    result: str,
    input: Spec,
    weight: Spec,
    output: Spec,
    stride: Ints,
    padding: tuple[Ints, ...],
    dilation: Ints,
    groups: int,
) -> bytes | None:
    """The specs are the convolution's, and `result` names the one to be found."""
    if not input.dtype is weight.dtype is output.dtype or not suits(result, input, output, groups):
        return None
    before = tuple([pair[0] for pair in padding])
    if max(*stride, *before, *dilation) > _LONGEST_STEP:
        return None
    which = library.members("direct_convolution", "Result")[result]
    plan: bytes = library.planner("direct_convolution")(
        which, input, weight, output, stride, before, dilation
    )
    return plan


def _kernel(
    plan: bytes | None, operands: tuple[Any, ...], output: Spec, **inputs: Spec | None
) -> Kernel | None:
    if not plan:
        return None
    parts = ("shared_bytes", "worker_bytes", "workers")
    scratch = Scratch(*[library.constant(f"direct_convolution_{part}", plan) for part in parts])
    run = library.function("direct_convolution").bound(plan, scratch, GIVEN[7], *operands, THREADS)
    return Kernel(run, row_major(**inputs), [output.row_major()])


def _forward(suits: Any, input: Spec, weight: Spec, bias: Spec | None, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    plan = _plan(suits, "output", input, weight, output, *geometry)
    return _kernel(plan, (GIVEN[0], GIVEN[1], GIVEN[2]), output, input=input, weight=weight, bias=bias)


def _backward_input(suits: Any, input: Spec, weight: Spec, size: Ints, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    plan = _plan(suits, "input", output, weight, input, *geometry)
    return _kernel(plan, (GIVEN[1], GIVEN[0], None), output, input=input, weight=weight)


def _backward_weight(suits: Any, grad: Spec, input: Spec, like: Spec, *rest: Any) -> Kernel | None:
    *geometry, output = rest
    plan = _plan(suits, "weight", input, output, grad, *geometry)
    return _kernel(plan, (GIVEN[1], GIVEN[0], None), output, grad_output=grad, input=input)


for _backend, _suits in ((native, _has_no_rival), (fallback, _is_narrow)):
    for _rank in _RANKS:
        _name, _transposed = f"conv{_rank}d", f"conv_transpose{_rank}d"
        _backend.planner(_name)(partial(_forward, _suits))
        _backend.planner(f"{_name}_backward_input", _transposed)(partial(_backward_input, _suits))
        _backend.planner(f"{_name}_backward_weight")(partial(_backward_weight, _suits))
