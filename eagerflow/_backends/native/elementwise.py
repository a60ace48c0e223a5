"""Elementwise ops on float32, fills, and copies of any dtype."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from eagerflow._backends.bounds import check_probabilities
from eagerflow._backends.float8 import cast_table
from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.launch import GIVEN, THREADS
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import bfloat16, float32
from eagerflow._core.values.spec import Spec, broadcast_strides
from eagerflow._geometry import loops

_STRIDED_COPY, _PLAIN_COPY = 1024, 65536
_ARITHMETIC = "neg", "abs", "add", "sub", "mul", "div", "sqrt", "reciprocal", "exp", "log", "log1p"
_ACTIVATIONS = (
    "tanh", "sigmoid", "relu", "leaky_relu", "gelu", "gelu_tanh", "silu", "hardsigmoid", "hardswish", "elu",
    "softplus", "mish",
)  # fmt: skip
_OTHERS = (
    "rsqrt", "erf", "sign", "maximum", "minimum", "add_scaled", "weighted", "lerp", "clamp_between",
    "hardtanh_backward",
)  # fmt: skip
FUNCTORS = {
    **{name: name for name in (*_ARITHMETIC, *_ACTIVATIONS, *_OTHERS)},
    **{f"{name}_backward": f"{name}_backward" for name in _ACTIVATIONS},
    "hardtanh": "clamp_between",
}


@native.planner("add")
def _plan_rowwise_add(matrix: Spec, row: Spec, out: Spec) -> Run | None:
    if not all(each.dtype is float32 and each.contiguous for each in (matrix, row, out)):
        return None
    if matrix.shape != out.shape or row.ndim != 1 or not loops.SHORT <= row.numel < out.numel:
        return None
    add, rows, columns = library.function("rowwise_add"), out.numel // row.numel, row.numel
    return lambda matrix, row, out: add(
        address(out), address(matrix), address(row), rows, columns, team_size()
    )


def _are_float32(*specs: Spec) -> bool:
    return all(each.is_number or each.dtype is float32 for each in specs)


def _plan_elementwise(name: str, *specs: Spec) -> Run | None:
    return _loop(FUNCTORS[name], specs) if _are_float32(*specs) else None


def _loop(functor: str, specs: Sequence[Spec]) -> Run | None:
    *inputs, out = specs
    strides = [None if each.is_number else broadcast_strides(each, out.shape) for each in (out, *inputs)]
    operands = GIVEN[len(inputs)], *GIVEN[: len(inputs)]
    return library.function(functor).bound(loops.elementwise_layout(out.shape, strides), *operands, THREADS)


for _name in FUNCTORS:
    native.planner(_name)(partial(_plan_elementwise, _name))


@native.planner("select_where")
def _plan_select(mask: Spec, *values: Spec) -> Run | None:
    if mask.is_number or not _are_float32(*values):
        return None
    return _loop("select_where", (mask, *values))


@native.planner("binary_cross_entropy")
def _plan_binary_cross_entropy(*specs: Spec) -> Run | None:
    if not _are_float32(*specs) or (loop := _loop("binary_cross_entropy", specs)) is None:
        return None

    def run(input: Array, target: Array, out: Array) -> None:
        check_probabilities(input, target)
        loop(input, target, out)

    return run


@native.planner("copy")
def _plan_set_constant(value: Spec, layout: Spec, out: Spec) -> Run | None:
    if not value.is_number or out.dtype is not float32 or not out.dense or out.numel < _STRIDED_COPY:
        return None
    fill, size = library.function("set_constant"), out.numel
    return lambda value, layout, out: fill(address(out), size, value, team_size())


@native.planner("copy")
def _plan_copy(input: Spec, layout: Spec, out: Spec) -> Run | None:
    if input.is_number or input.dtype is not out.dtype or out.dtype.itemsize > 8:
        return None
    if out.numel < (_PLAIN_COPY if out.dense and input.laid_out_as(out) else _STRIDED_COPY):
        return None
    loop = library.function("copy")
    dims = loops.copy_layout(out.shape, out.strides, broadcast_strides(input, out.shape), out.dtype.itemsize)

    def run(input: Array, layout: Spec, out: Array) -> None:
        loop(dims, address(out), address(input), team_size())

    return run


_CASTS = {(bfloat16, float32): "from_bfloat16", (float32, bfloat16): "to_bfloat16"}


@native.planner("copy")
def _plan_cast(input: Spec, layout: Spec, out: Spec) -> Run | None:
    name = _CASTS.get((input.dtype, out.dtype))
    if name is None or out.numel < _STRIDED_COPY or not (out.dense and input.laid_out_as(out)):
        return None
    cast, size = library.function(name), out.numel
    return lambda input, layout, out: cast(address(out), address(input), size, team_size())


@native.planner("copy")
def _plan_float8_cast(input: Spec, layout: Spec, out: Spec) -> Run | None:
    table = None if input.is_number else cast_table(input.dtype, out.dtype)
    if table is None or out.dtype.itemsize > 4 or not (out.dense and input.laid_out_as(out)):
        return None
    cast, sizes = (
        library.function("look_up"),
        (out.numel, out.dtype.itemsize, input.dtype.itemsize),
    )
    return lambda input, layout, out: cast(address(out), address(input), address(table), *sizes, team_size())
