"""Convolutions: channels-last in half precision or if an operand is, and otherwise row-major."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, NamedTuple

from eagerflow._backends.cuda import vendor
from eagerflow._backends.cuda.runtime import pointer, workspace
from eagerflow._core.dispatch.backends import Kernel, choose, copy_kernel
from eagerflow._core.memory.pool import allocate
from eagerflow._core.mode import warn
from eagerflow._core.switches import switches
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import OutOfMemoryError
from eagerflow._core.values.spec import CACHE_SIZE, Ints, Spec

from .api import DECLINES, Constant, Performance
from .library import (
    arranged,
    computing_dtype,
    data_type,
    ints,
    is_channels_last,
    library,
    math_type,
    planar,
    planner,
    readable,
    tensor,
    zeros,
)  # fmt: skip

_RANKS = (1, 2, 3)
# Of input, weight and output: the two that each direction reads, and the one that it writes.
_ROLES = {"Forward": (0, 1, 2), "BackwardData": (1, 2, 0), "BackwardFilter": (0, 2, 1)}
_MOST_CANDIDATES = 32
# An algorithm may ask for this many bytes, or for twice its tensors' if that is more.
_WORKSPACE = 2**30


class _Problem(NamedTuple):
    """A convolution with symmetric padding, and all else that the choice of an algorithm depends on."""

    direction: str
    shapes: tuple[Ints, Ints, Ints]
    dtype: dtypes.dtype
    device: Any
    channels_last: bool
    padding: Ints
    stride: Ints
    dilation: Ints
    groups: int
    tf32: bool
    deterministic: bool
    benchmark: bool


class _Call:
    """One direction of a convolution, with its descriptors and its algorithm."""

    def __init__(self, problem: _Problem) -> None:
        self.problem, self.library = problem, library()
        input, weight, output = map(planar, problem.shapes)
        dtype, last = problem.dtype, problem.channels_last
        if math.prod(weight) > vendor.INT_MAX:
            raise vendor.Unsupported
        filter = self.library.create("FilterDescriptor")
        format = Constant.TENSOR_NHWC if last else Constant.TENSOR_NCHW
        self.library.SetFilterNdDescriptor(filter, data_type(dtype), format, len(weight), ints(weight))
        described = tensor(input, dtype, last), filter, tensor(output, dtype, last)
        self.first, self.second, self.result = (described[role] for role in _ROLES[problem.direction])
        self.convolution = self.library.create("ConvolutionDescriptor")
        window = planar(problem.padding, 0, 0), planar(problem.stride, 0), planar(problem.dilation, 0)
        self.library.SetConvolutionNdDescriptor(
            self.convolution, len(input) - 2, *map(ints, window),
            Constant.CROSS_CORRELATION, data_type(computing_dtype(dtype)),
        )  # fmt: skip
        self.library.SetConvolutionGroupCount(self.convolution, problem.groups)
        self.zero, self.one = vendor.zero_and_one(dtype)
        self.execute = self._function("Convolution{}")
        self.algorithm, self.nbytes = self._choose()

    def _function(self, pattern: str) -> Any:
        return getattr(self.library, pattern.format(self.problem.direction))

    def _choose(self) -> tuple[int, int]:
        """The best algorithm that the switches allow, and its workspace. It sets the math type."""
        problem, preferred = self.problem, math_type(self.problem.dtype, self.problem.tf32)
        sizes = [math.prod(shape) * problem.dtype.itemsize for shape in problem.shapes]
        limit = max(_WORKSPACE, 2 * sum(sizes))
        self.library.SetConvolutionMathType(self.convolution, preferred)
        candidates = self._ranked("GetConvolution{}Algorithm_v7", self._descriptors())
        if problem.benchmark:
            nbytes = max((each.memory for each in candidates if each.memory <= limit), default=0)
            candidates = (
                self._measured([sizes[role] for role in _ROLES[problem.direction]], nbytes) + candidates
            )
        for candidate in candidates:
            # The list has entries for other math types too, which for float32 would overrule the switch.
            mode = candidate.mathType if problem.dtype in dtypes.HALVES else preferred
            self.library.SetConvolutionMathType(self.convolution, mode)
            needed = ctypes.c_size_t()
            try:
                query = self._function("GetConvolution{}WorkspaceSize")
                query(self.library.handle(), *self._descriptors(), candidate.algo, ctypes.byref(needed))
            except vendor.Unsupported:
                continue
            if needed.value <= limit:
                return candidate.algo, needed.value
        raise vendor.Unsupported

    def _descriptors(self) -> tuple[Any, ...]:
        return self.first, self.second, self.convolution, self.result

    def _ranked(self, pattern: str, operands: tuple[Any, ...], *scratch: int) -> list[Performance]:
        found, count = (Performance * _MOST_CANDIDATES)(), ctypes.c_int()
        query = self._function(pattern)
        query(self.library.handle(), *operands, len(found), ctypes.byref(count), found, *scratch)
        statuses = {each.status for each in found[: count.value]}
        if 0 not in statuses and (failures := statuses - DECLINES):
            raise self.library.error("cudnn" + pattern.format(self.problem.direction), max(failures))
        return [
            each
            for each in found[: count.value]
            if not each.status
            and (each.determinism == Constant.DETERMINISTIC or not self.problem.deterministic)
        ]

    def _measured(self, sizes: list[int], nbytes: int) -> list[Performance]:
        """The algorithms as timed on scratch tensors, or none if there is no room to try them."""
        try:
            buffers = [workspace(size) for size in (*sizes, nbytes)]
            for buffer in buffers[:2]:
                buffer[...] = 0
            first, second, result, scratch = map(pointer, buffers)
            operands = self.first, first, self.second, second, self.convolution, self.result, result
            return self._ranked("FindConvolution{}AlgorithmEx", operands, scratch, nbytes)
        except (OutOfMemoryError, vendor.Unsupported):
            return []

    def __call__(self, first: Any, second: Any, result: Any) -> None:
        first, second = readable(first), readable(second)
        scratch = workspace(self.nbytes) if self.nbytes else None
        self.execute(
            self.library.handle(), self.one, self.first, pointer(first), self.second, pointer(second),
            self.convolution, self.algorithm, pointer(scratch), self.nbytes,
            self.zero, self.result, pointer(result),
        )  # fmt: skip


_call = functools.lru_cache(CACHE_SIZE)(_Call)


def _supported(problem: _Problem) -> _Call:
    for attempt in (problem, problem._replace(channels_last=False)):
        try:
            return _call(attempt)
        except vendor.Unsupported:
            continue
    if problem.dtype not in dtypes.HALVES:  # which is tried again in float32
        warn(
            f"cuDNN does not support a convolution of shape {problem.shapes[0]} by {problem.shapes[1]} in "
            f"{problem.dtype}, so it runs as a product for each of the kernel's taps, which is slow"
        )
    raise vendor.Unsupported


class _Convolution:
    """cuDNN pads both ends alike. Where that would give other windows, the input is `staged` in a frame."""

    def __init__(
        self,
        direction: str,
        input: Spec,
        weight: Spec,
        output: Spec,
        stride: Ints,
        padding: tuple[tuple[int, int], ...],
        dilation: Ints,
        groups: int,
    ) -> None:
        data_type(input.dtype)
        shape, pads, inside, kept = list(input.shape), [], [], []
        for dim, (step, (before, _), gap) in enumerate(zip(stride, padding, dilation), 2):
            size, pad = input.shape[dim], before
            reach = (output.shape[dim] - 1) * step + (weight.shape[dim] - 1) * gap + 1
            if not 0 <= size + 2 * before - reach < step:
                pad = max(min(before, reach - before - size), 0)
                shape[dim] = reach - 2 * pad
            length = max(min(size, shape[dim] - (before - pad)), 0)
            pads.append(pad)
            inside.append(slice(before - pad, before - pad + length))
            kept.append(slice(length))
        self.inside: Any = (..., *inside)
        self.kept: Any = (..., *kept)
        last = input.dtype in dtypes.HALVES or any(map(is_channels_last, (input, weight, output)))
        problem = _Problem(
            direction, (tuple(shape), weight.shape, output.shape), input.dtype, input.device,
            last and input.dtype is not dtypes.float64, tuple(pads), stride, dilation, groups,
            switches.cudnn_tf32, switches.cudnn_deterministic or switches.deterministic,
            switches.cudnn_benchmark,
        )  # fmt: skip
        self.call = _supported(problem)
        framed = tuple(shape) != input.shape or pads != [before for before, _ in padding]
        self.frame = self.layout(input.like(shape)) if framed else None

    def layout(self, spec: Spec) -> Spec:
        return arranged(spec, self.call.problem.channels_last)

    def layouts(self, **specs: Spec) -> dict[str, Spec]:
        return {name: self.layout(spec) for name, spec in specs.items()}

    def staged(self, input: Any) -> Any:
        if self.frame is None:
            return input
        frame = zeros(self.frame)
        frame[self.inside] = input[self.kept]
        return frame


@planner(*(f"conv{rank}d" for rank in _RANKS))
def _forward(input: Spec, weight: Spec, bias: Spec | None, *rest: Any) -> Kernel:
    *geometry, output = rest
    convolution = _Convolution("Forward", input, weight, output, *geometry)
    output, inputs, add = convolution.layout(output), convolution.layouts(input=input, weight=weight), None
    column = weight.shape[0], *(1,) * (input.ndim - 2)
    if bias is not None:
        inputs["bias"], add = bias.like(), choose("add", (output, bias.like(column), output))

    def run(input: Any, weight: Any, bias: Any, *rest: Any) -> None:
        convolution.call(convolution.staged(input), weight, rest[-1])
        if add is not None:
            add[1].run(rest[-1], bias.reshape(column), rest[-1])

    assert (add is None) == (bias is None)
    return Kernel(run, inputs, [output])


@planner(*(name for rank in _RANKS for name in (f"conv{rank}d_backward_input", f"conv_transpose{rank}d")))
def _backward_input(input: Spec, weight: Spec, size: Ints, *rest: Any) -> Kernel:
    *geometry, output = rest
    convolution = _Convolution("BackwardData", output, weight, input, *geometry)

    def run(grad: Any, weight: Any, *rest: Any) -> None:
        result = rest[-1]
        frame = result if convolution.frame is None else allocate(convolution.frame)
        convolution.call(weight, grad, frame)
        if frame is not result:
            result[...] = 0
            result[convolution.kept] = frame[convolution.inside]

    return Kernel(run, convolution.layouts(input=input, weight=weight), [convolution.layout(output)])


@planner(*(f"conv{rank}d_backward_weight" for rank in _RANKS))
def _backward_weight(grad_output: Spec, input: Spec, like: Spec, *rest: Any) -> Kernel:
    *geometry, output = rest
    convolution = _Convolution("BackwardFilter", input, output, grad_output, *geometry)
    written = convolution.layout(output)
    # The fused optimizer steps want a gradient that is laid out as its parameter is.
    reorder = None if written.laid_out_as(output) else copy_kernel(written, output)[1]

    def run(grad: Any, input: Any, *rest: Any) -> None:
        result = rest[-1] if reorder is None else allocate(written)
        convolution.call(convolution.staged(input), grad, result)
        if reorder is not None:
            reorder(result, output, rest[-1])

    return Kernel(run, convolution.layouts(grad_output=grad_output, input=input))
