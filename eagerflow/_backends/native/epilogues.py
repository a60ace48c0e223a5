"""What a product or a convolution does to its sums on their way out; see kernels/cpu/gemm/epilogue.h."""

from __future__ import annotations

from typing import Any, NamedTuple

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.elements import element_types
from eagerflow._backends.native.elementwise import ROWS
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN
from eagerflow._core.memory.pool import Array, allocate
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec, contiguous_spec

_LINE_FLOATS = 16
_BOUNDS = {"relu": 1, "hardtanh": 2}  # as the `Bounds` there


def aligned_floats(count: int) -> Array:
    """Room for a packed weight. Each load of a vector that straddled two cache lines would cost two."""
    room = allocate(contiguous_spec((count + _LINE_FLOATS,), float32))
    return room[-room.ctypes.data // 4 % _LINE_FLOATS :][:count]


def _epilogue(output: Spec, numbers: tuple[Spec, ...], combine: str, activation: str | None) -> bytes | None:
    loop, sums = None, output.like((1,), float32)
    if activation is not None and not (
        activation in ROWS and (loop := library.planner(ROWS[activation])((sums, sums)))
    ):
        return None
    if not all(each.is_number for each in numbers):
        return None
    plan: bytes = library.planner("epilogue")(
        output, loop, _BOUNDS.get(activation or "", 0), combine == "mul"
    )
    return plan


def bias_alone(output: Spec, at: int, bias: Any) -> tuple[Any, ...]:
    """The `EF_ENDING_PARAMETERS` of an op with no more epilogue, whose output is `at` a position."""
    return _epilogue(output, (), "add", None), GIVEN[at], None, None, bias, None, 0.0, 0.0


class Ending(NamedTuple):
    """A kernel's `EF_ENDING_PARAMETERS`, and the layouts in which it wants their arrays."""

    arguments: tuple[Any, ...]
    inputs: dict[str, Spec]


def linear_ending(bias: Spec | None, other: Spec | None, *rest: Any) -> Ending | None:
    """From the arguments of `finished_linear` that follow the weight."""
    first, second, combine, activation, _, output = rest
    if not output.contiguous or (bias is not None and bias.shape != output.shape[-1:]):
        return None
    if not (plan := _epilogue(output, (first, second), combine, activation)):
        return None
    return Ending((plan, GIVEN[9], None, None, *GIVEN[2:6]), row_major(bias=bias, other=other))


class Convolution(NamedTuple):
    """A call of `finished_conv1d` or `finished_conv2d`, whose output is channels-last."""

    input: Spec
    weight: Spec
    output: Spec
    stride: Ints
    padding: tuple[Ints, ...]
    dilation: Ints
    groups: int
    ending: Ending

    @staticmethod
    def of(
        input: Spec, weight: Spec, scale: Spec | None, shift: Spec | None, *rest: Any
    ) -> Convolution | None:
        other, first, second, stride, padding, dilation, groups, combine, activation, _, output = rest
        if not output.laid_out_as(output.channels_last()):
            return None
        if not (plan := _epilogue(output, (first, second), combine, activation)):
            return None
        inputs = row_major(scale=scale, shift=shift) | ({"other": other.channels_last()} if other else {})
        ending = Ending((plan, GIVEN[14], *GIVEN[2:4], None, *GIVEN[4:7]), inputs)
        return Convolution(input, weight, output, stride, padding, dilation, groups, ending)


@native.planner("batch_norm_factors")
def _(
    mean: Spec,
    variance: Spec,
    weight: Spec | None,
    bias: Spec | None,
    conv_bias: Spec | None,
    eps: float,
    scale: Spec,
    shift: Spec,
) -> Kernel | None:
    if mean.itemsize > 4 or (types := element_types(mean, variance, weight, bias, conv_bias)) is None:
        return None
    run = library.function("batch_norm_factors").bound(types, *GIVEN[6:8], *GIVEN[:5], mean.numel, eps)
    return Kernel(run, row_major(mean=mean, variance=variance, weight=weight, bias=bias, conv_bias=conv_bias))
