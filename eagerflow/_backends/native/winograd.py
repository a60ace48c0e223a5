"""3x3 stride-1 convolution by Winograd's method, where a count of operations says that it pays."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from eagerflow._backends.native import library
from eagerflow._backends.native.epilogues import Convolution
from eagerflow._backends.native.paneled import convolution_by_panels, filters_in_order, kernel_of
from eagerflow._core.dispatch.backends import Backend, Kernel, Run, row_major, second_choice
from eagerflow._core.launch import GIVEN, THREADS, Native, Scratch, launch
from eagerflow._core.memory.derived import Held, Prepared
from eagerflow._core.memory.pool import Array, allocate
from eagerflow._core.mode import local
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Ints, Spec, contiguous_spec

# A backend of its own only so that it can be turned off alone.
winograd = Backend("native", rank=5, available=library.available)
winograd.enabled = os.environ.get("EAGERFLOW_WINOGRAD") != "0"

_FEWEST_CHANNELS = 16
_TRANSFORM_CHANNELS = 16  # transforming a tile costs about as much as multiplying it by this many channels
_FILTER_TILES = 10  # and transforming or fetching a filter, as multiplying it by this many tiles
_WORTHWHILE = 0.85  # of the direct method's cost
_CACHE_LINE = 64


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _floats(count: int) -> Spec:
    return contiguous_spec((max(count, 1),), float32)


class _Split(NamedTuple):
    """How some number of threads share a convolution."""

    scratch: Scratch
    tile_parts: int
    has_blocks: bool


def _split(problem: bytes, threads: int) -> _Split:
    facts = "worker_bytes", "tile_parts", "has_blocks"
    each, parts, has_blocks = (library.constant(f"winograd_{fact}", problem, threads) for fact in facts)
    workers = min(threads, library.constant("winograd_workers", problem))
    return _Split(Scratch(_CACHE_LINE + each * workers), parts, bool(has_blocks))


class _Convolution:
    """`image` convolved into `output`. `weight` has the strides of (out, in, row, column) and an offset."""

    def __init__(self, image: Spec, output: Spec, weight: Ints, top: int, left: int) -> None:
        batch, self.channels, height, width = image.shape
        _, self.out_channels, out_height, out_width = output.shape
        self.geometry = dict(
            zip(("out_stride", "in_stride", "row_stride", "column_stride", "first_tap"), weight),
            batch=batch, height=height, width=width, channels=self.channels, top=top, left=left,
            out_height=out_height, out_width=out_width, out_channels=self.out_channels,
        )  # fmt: skip
        self.panel = library.constant("WINOGRAD_PANEL")
        self.panels = _ceil_div(self.out_channels, self.panel)
        overhead = self.panels * self.panel / self.out_channels
        overhead += _TRANSFORM_CHANNELS / self.channels + _TRANSFORM_CHANNELS / self.out_channels
        tiles = {m: batch * _ceil_div(out_height, m) * _ceil_div(out_width, m) for m in (4, 2)}
        cost, self.tile = min(((m + 2) ** 2 * (tiles[m] * overhead + _FILTER_TILES), m) for m in tiles)
        self.pays = cost < _WORTHWHILE * 9 * (batch * out_height * out_width + _FILTER_TILES)

    def problem(self, of_weight: bool = False) -> bytes:
        return library.record("winograd", "Problem")(
            **self.geometry, tile=self.tile, of_weight=of_weight, block=0, tile_parts=0, panel_parts=0
        )


def _suits(image: Spec, output: Spec, weight: Spec, stride: Ints, dilation: Ints, groups: int) -> bool:
    if image.dtype is not float32 or not library.can("fuse_multiply_add"):  # oneDNN's vectors are wider
        return False
    plain = weight.shape[2:] == (3, 3) and stride == dilation == (1, 1) and groups == 1
    return plain and min(image.shape[1], output.shape[1]) >= _FEWEST_CHANNELS


def _or_direct(name: str, attempt: Callable[..., bool], tensors: str, *arguments: Any) -> Run:
    """The kernels decline masks and counts, and whatever else their guard cannot put right quickly."""
    direct = cache(lambda: second_choice(name, winograd, tensors.split(), arguments))

    def run(*values: Any) -> None:
        if not attempt(*values):
            direct()(*values)

    return run


def _runner(convolution: _Convolution, keeps_filters: bool) -> Callable[..., bool]:
    convolve = library.function("winograd")
    transform = library.function("winograd_filters")
    problem = convolution.problem()
    shared_by = lru_cache(8)(partial(_split, problem))
    filters_spec = _floats(library.constant("winograd_filters_size", problem))
    form = "winograd", convolution.tile

    def transformed(weight: Array) -> Array:
        """Empty, if they are declined."""
        filters = allocate(filters_spec)
        return np.empty(0) if transform(problem, filters, weight, team_size()) else filters

    def attempt(image: Array, weight: Held, bias: Array | None, output: Array) -> bool:
        threads = team_size()
        split = shared_by(threads)
        filters = None  # where one block has all of a worker's tiles, it transforms each filter as it goes
        if split.has_blocks:
            keeps = keeps_filters and not local.mode.grad_enabled  # in training they would only take memory
            filters = weight.derive(form, transformed) if keeps else transformed(weight.array)
        if filters is not None and not filters.size:
            return False
        return not convolve(problem, split.scratch, output, image, weight.array, filters, bias, threads)

    return attempt


@winograd.planner("conv2d")
def _forward(input: Spec, weight: Spec, bias: Spec | None, *rest: Any) -> Kernel | None:
    stride, padding, dilation, groups, output = rest
    if not _suits(input, output, weight, stride, dilation, groups):
        return None
    convolution = _Convolution(input, output, (*weight.strides, 0), padding[0][0], padding[1][0])
    if not convolution.pays:
        return None
    attempt = _runner(convolution, keeps_filters=True)
    input, bias, output = input.channels_last(), bias and bias.like(), output.channels_last()
    run = _or_direct(
        "conv2d", lambda *all: attempt(*all[:3], all[-1]), "input weight bias",
        input, weight, bias, *rest[:-1], output
    )  # fmt: skip
    return Kernel(run, {"input": input, **row_major(bias=bias)}, [output], held=["weight"])


@winograd.planner("finished_conv2d")
def _finished(*arguments: Any) -> Kernel | None:
    if (call := Convolution.of(*arguments)) is None:
        return None
    input, weight, output, stride, padding, dilation, groups, ending = call
    if not _suits(input, output, weight, stride, dilation, groups):
        return None
    input, weight = input.channels_last(), filters_in_order(weight)
    convolution = _Convolution(input, output, (*weight.strides, 0), padding[0][0], padding[1][0])
    if not convolution.pays or not (
        direct := convolution_by_panels(call._replace(input=input, weight=weight))
    ):
        return None
    problem = convolution.problem()
    size = library.constant("winograd_filters_size", problem)
    has_blocks = library.constant("winograd_has_blocks", problem, 1)
    each = library.constant("winograd_worker_bytes", problem, 0)
    scratch = Scratch(_CACHE_LINE, each, library.constant("winograd_workers", problem))

    def transformed(array: Array) -> Array:
        """The guard and the direct method read the weight too, so it follows its filters."""
        filters = allocate(_floats(size + weight.numel))
        library.function("winograd_filters")(problem, filters, array, team_size())
        filters[size:] = array.ravel("K")
        return filters

    def bound(is_transformed: bool) -> Native:
        def refuse(_: int, image: Array, filters: Array, *rest: Any) -> None:
            launch(direct.otherwise, [image, filters[size:] if is_transformed else filters, *rest])

        room = Scratch(_CACHE_LINE + 4 * size) if has_blocks and not is_transformed else None
        operands = problem, scratch, room, *GIVEN[:2], is_transformed, *ending.arguments
        return library.function("finished_winograd").bound(*operands, THREADS, refuse=refuse)

    inputs = {"input": input, "weight": weight, **ending.inputs}
    run = Prepared(bound(True), bound(False), 1, ("winograd with weight", convolution.tile), transformed)
    return kernel_of(run, arguments[1], inputs)


@winograd.planner("conv2d_backward_input", "conv_transpose2d")
def _backward_input(input: Spec, weight: Spec, *rest: Any) -> Kernel | None:
    """The convolution with the filters turned round, and their two kinds of channel swapped."""
    _, stride, padding, dilation, groups, output = rest
    if not _suits(input, output, weight, stride, dilation, groups):
        return None
    outer, inner, row, column = weight.strides
    flipped = inner, outer, -row, -column, 2 * (row + column)
    convolution = _Convolution(input, output, flipped, 2 - padding[0][0], 2 - padding[1][0])
    if not convolution.pays:
        return None
    attempt = _runner(convolution, keeps_filters=False)
    input, output = input.channels_last(), output.channels_last()
    run = _or_direct(
        "conv2d_backward_input", lambda *all: attempt(*all[:2], None, all[-1]), "input weight",
        input, weight, *rest[:-1], output,
    )  # fmt: skip
    return Kernel(run, {"input": input}, [output], held=["weight"])


@winograd.planner("conv2d_backward_weight")
def _backward_weight(grad: Spec, input: Spec, *rest: Any) -> Kernel | None:
    _, stride, padding, dilation, groups, output = rest
    if not _suits(input, grad, output, stride, dilation, groups):
        return None
    convolution = _Convolution(input, grad, (*output.strides, 0), padding[0][0], padding[1][0])
    if not convolution.pays:
        return None
    differentiate = library.function("winograd_backward_weight")
    problem = convolution.problem(of_weight=True)
    shared_by = lru_cache(8)(partial(_split, problem))
    padded = 9 * convolution.channels * convolution.panels * convolution.panel

    def attempt(grad: Array, image: Array, *rest: Any) -> bool:
        threads = team_size()
        scratch, parts, has_blocks = shared_by(threads)
        partials = allocate(_floats((parts - 1) * output.numel))
        sums = allocate(_floats(parts * padded if has_blocks else 0))
        return not differentiate(problem, scratch, partials, sums, rest[-1], image, grad, threads)

    grad, input = grad.channels_last(), input.channels_last()
    run = _or_direct("conv2d_backward_weight", attempt, "grad_output input", grad, input, *rest)
    return Kernel(run, {"grad_output": grad, "input": input})
