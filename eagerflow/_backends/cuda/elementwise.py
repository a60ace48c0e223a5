"""Elementwise ops on float32 and half precision; fills, copies and casts of real dtypes; embedding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eagerflow._backends.bounds import bad_probability, bad_row
from eagerflow._backends.cuda import faults
from eagerflow._backends.cuda.compiler import (
    FLOATS,
    THREADS,
    blocks_for,
    flat,
    index_type,
    kernels,
    launcher,
    merged,
)
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Kernel, Run, copy_kernel
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU
from eagerflow._core.values.spec import Spec, broadcast_strides, contiguous_spec

_PER_THREAD = 4
_ACTIVATIONS = "tanh sigmoid relu leaky_relu gelu gelu_tanh silu hardsigmoid hardswish elu softplus mish"
_OTHERS = """
    neg abs exp log log1p sqrt rsqrt reciprocal erf add sub mul div maximum minimum add_scaled clamp_between
    weighted lerp hardtanh_backward scaled_product addcmul addcdiv fmax fmin copysign frac nan_to_num
    exp2 expm1 log2 log10 sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh hypot logit sinc
    selu celu softsign tanhshrink softshrink gated alpha_dropped
"""
_NAMES = [*_OTHERS.split(), *(name + way for name in _ACTIVATIONS.split() for way in ("", "_backward"))]
FUNCTORS = {name: name.title().replace("_", "") for name in _NAMES} | {"hardtanh": "ClampBetween"}
BITS = {1: "unsigned char", 2: "unsigned short", 4: "u32", 8: "u64"}
TYPES = FLOATS | {
    dtypes.float64: "double", dtypes.bool_: "bool", dtypes.uint8: "unsigned char", dtypes.int8: "signed char",
    dtypes.int16: "short", dtypes.int32: "i32", dtypes.int64: "i64",
}  # fmt: skip


def _loop(functor: str, specs: Sequence[Spec], types: Sequence[str]) -> Callable[..., None]:
    """What launches with a pointer or a number for each spec. The output is last."""
    out = specs[-1]
    dims = merged(zip(out.shape, *(broadcast_strides(each, out.shape) for each in specs)), len(specs))
    inputs = ", ".join(f"Input<{position}, {name}>" for position, name in enumerate(types[:-1]))
    kernel = f"Map<{functor}, {index_type(out.numel)}, {len(dims)}, {types[-1]}, {inputs}>"
    fields = "".join("d" if name == "Number" else "Q" for name in types)
    launch = launcher("elementwise", kernel, fields, [out.numel, *flat(dims)])
    return partial(launch, blocks_for(out.numel, THREADS * _PER_THREAD), THREADS)


def _plan_elementwise(name: str, *specs: Spec) -> Run | None:
    if any(not each.is_number and each.dtype not in FLOATS for each in specs):
        return None
    adds_row = name == "add" and specs[1].ndim == 1 < specs[0].ndim
    types = ["Number" if each.is_number else FLOATS[each.dtype] for each in specs]
    loop = _loop("RowwiseAdd" if adds_row else FUNCTORS[name], specs, types)
    numbers = [each.is_number for each in specs]
    return lambda *values: loop(*[each if number else pointer(each) for each, number in zip(values, numbers)])


for _name in FUNCTORS:
    kernels.planner(_name)(partial(_plan_elementwise, _name))


def _bad_bits(bits: int, limit: int, name: str) -> Exception:
    return bad_probability(np.uint32(bits).view(np.float32), name)


def _probability_check(spec: Spec, name: str) -> Callable[[Any], None]:
    launch = launcher("elementwise", f"CheckProbabilities<{FLOATS[spec.dtype]}>", "2Q", [spec.numel])
    fault = faults.slot(_bad_bits, name)
    return lambda array: launch(blocks_for(spec.numel), THREADS, pointer(array), fault)


@kernels.planner("binary_cross_entropy")
def _plan_binary_cross_entropy(input: Spec, other: Spec, out: Spec) -> Kernel | None:
    specs = input.compact(), other.compact(), out
    if any(each.dtype not in FLOATS for each in specs):
        return None
    check_input, check_target = _probability_check(input, "input"), _probability_check(other, "target")
    loop = _loop("BinaryCrossEntropy", specs, [FLOATS[each.dtype] for each in specs])

    def run(input: Any, other: Any, out: Any) -> None:
        check_input(input)
        check_target(other)
        loop(pointer(input), pointer(other), pointer(out))

    return Kernel(run, {"input": specs[0], "other": specs[1]})


@kernels.planner("copy")
def _plan_set_constant(value: Spec, layout: Spec, out: Spec) -> Run | None:
    if not value.is_number or out.dtype.itemsize not in BITS:
        return None
    loop = _loop("SetConstant", (value, out), ("Bits", BITS[out.dtype.itemsize]))
    element = contiguous_spec((), out.dtype, CPU)
    convert = copy_kernel(value, element)[1]  # with the CPU's rounding and its checks of range

    def run(value: Any, layout: Spec, out: Any) -> None:
        converted = np.empty((), element.dtype._numpy)
        convert(value, element, converted)
        loop(int.from_bytes(converted.tobytes(), "little"), pointer(out))

    return run


@kernels.planner("copy")
def _plan_copy(input: Spec, layout: Spec, out: Spec) -> Run | None:
    if input.is_number or input.device is not out.device:
        return None
    if input.dtype is out.dtype and out.dtype.itemsize in BITS:
        types = [BITS[out.dtype.itemsize]] * 2
    elif input.dtype in TYPES and out.dtype in TYPES:
        types = [TYPES[input.dtype], TYPES[out.dtype]]
    else:
        return None
    loop = _loop("SetConstant", (input, out), types)  # the functor gives back what it gets
    return lambda input, layout, out: loop(pointer(input), pointer(out))


@kernels.planner("embedding")
def _plan_embedding(input: Spec, weight: Spec, padding: int | None, scaled: bool, out: Spec) -> Kernel | None:
    if out.dtype not in FLOATS and out.dtype is not dtypes.float64:
        return None
    launch = launcher("elementwise", f"Embedding<{TYPES[out.dtype]}>", "4Q", [*weight.shape, out.numel])
    blocks, fault = blocks_for(out.numel), faults.slot(bad_row)

    def run(input: Any, weight: Any, padding: int | None, scaled: bool, out: Any) -> None:
        launch(blocks, THREADS, pointer(out), pointer(weight), pointer(input), fault)

    return Kernel(run, {"input": input.like(dtype=dtypes.int64), "weight": weight.like()})
