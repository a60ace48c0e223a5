"""Convolution, pooling and resampling."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from eagerflow._core.values.dtype import float32, float64, int64
from eagerflow._core.values.spec import Ints
from eagerflow._geometry.pooling import Axis, Windows, pooling_names
from eagerflow._geometry.taps import AxisMaps, Patches
from eagerflow.onnx._nodes import CHOICE, Graph, Seen, Untranslatable, Value
from eagerflow.onnx._rules.moves import positions, put
from eagerflow.onnx._rules.reductions import extremum
from eagerflow.onnx._rules.table import rule


@rule(*pooling_names("conv{}d"))
def _conv(
    graph: Graph, x: Value, weight: Value, bias: Any, stride: Ints, padding: Any, dilation: Ints, groups: int
) -> Value:
    before, after = zip(*padding)
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "dilations": dilation}
    return x.op("Conv", weight, bias, pads=before + after, group=groups, **window)


@rule(*pooling_names("conv_transpose{}d", "conv_transpose{}d_unrounded"))
def _conv_transpose(
    graph: Graph, x: Value, weight: Value, size: Ints, stride: Ints, padding: Any, dilation: Ints, groups: int
) -> Value:
    pads = tuple(before for before, _ in padding)
    extra = tuple(
        wanted - ((length - 1) * step - 2 * pad + (kernel - 1) * gap + 1)
        for wanted, length, kernel, step, pad, gap in zip(
            size, x.shape[2:], weight.shape[2:], stride, pads, dilation
        )
    )
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "dilations": dilation}
    return x.op("ConvTranspose", weight, pads=pads * 2, output_padding=extra, group=groups, **window)


def _sliding(windows: Windows) -> dict[str, Any]:
    return {
        "kernel_shape": tuple(axis.kernel for axis in windows),
        "strides": tuple(axis.stride for axis in windows),
        "pads": tuple(axis.padding for axis in windows) * 2,
        "ceil_mode": Seen(any(axis.overhang > axis.padding for axis in windows)),
    }


@rule(*pooling_names("max_pool{}d"))
def _max_pool(graph: Graph, x: Value, windows: Windows, keep_choices: bool) -> tuple[Value, ...]:
    """The choices are already places in the image."""
    attributes = _sliding(windows) | {"dilations": tuple(axis.dilation for axis in windows)}
    x = x if x.dtype.is_floating_point else x.to(float32)
    if not keep_choices:
        return (x.op("MaxPool", **attributes),)
    output, places = graph.several("MaxPool", [x], [x.dtype, int64], **attributes)
    return output, places % math.prod(x.shape[2:])


@rule()
def _max_pool_indices(graph: Graph, choices: Value, windows: Windows) -> Value | None:
    """From before their cast to the choices' dtype, which is too narrow for places."""
    return choices.node.inputs[0] if choices.node.kind == "Cast" else choices


@rule(*pooling_names("avg_pool{}d"))
def _avg_pool(graph: Graph, x: Value, windows: Windows) -> Value:
    if not x.dtype.is_floating_point:
        raise Untranslatable(f"takes no {x.dtype} in ONNX; convert with .float()")
    if not any(axis.divisor for axis in windows):
        return x.op("AveragePool", count_include_pad=int(windows[0].counts_padding), **_sliding(windows))
    for dim, axis in enumerate(windows, 2):
        first = graph.count_to(axis.windows).unsqueeze(1) * axis.stride - axis.padding
        places = first + graph.count_to(axis.kernel)
        x = _in_windows(x, dim, windows, places, (places >= 0) & (places < axis.size), 0)
        x = x.reduce("Sum", [dim + 1], False) / (axis.divisor or 1)
    return x


def _in_windows(x: Value, dim: int, windows: Windows, places: Value, inside: Value, fill: float) -> Value:
    """The elements at `places`, a matrix that stands for one dimension."""
    spread = inside.unsqueeze(*range(2, len(windows) + 3 - dim))
    return spread.where(x.take(inside.where(places, 0), dim), fill)


def _adaptive_places(graph: Graph, axis: Axis) -> tuple[Value, Value]:
    steps, size = graph.count_to(axis.windows).unsqueeze(1), graph.numbers(axis.size)
    count = graph.numbers(axis.windows)
    places = steps * size / count + graph.add("Range", 0, size / count + 2, 1)
    return places, places * count < (steps + 1) * size


def _adaptive(mean: bool, graph: Graph, x: Value, windows: Windows, keep_choices: bool = False) -> Value:
    if all(axis.windows == 1 for axis in windows):
        return x.op("GlobalAveragePool" if mean else "GlobalMaxPool")
    for dim, axis in enumerate(windows, 2):
        places, inside = _adaptive_places(graph, axis)
        x = _in_windows(x, dim, windows, places, inside, 0 if mean else -math.inf)
        if mean:
            counts = inside.to(x.dtype).reduce("Sum", [1], False)
            x = x.reduce("Sum", [dim + 1], False) / counts.unsqueeze(*range(1, len(windows) + 2 - dim))
        else:
            x = extremum(x, (dim + 1,), False, True)
    return x


rule(*pooling_names("adaptive_avg_pool{}d"))(partial(_adaptive, True))
rule(*pooling_names("adaptive_max_pool{}d"))(partial(_adaptive, False))

_RESIZING: dict[str, dict[str, Any]] = {
    "nearest": {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
    "linear": {"mode": "linear"},
    "cubic": {"mode": "cubic"},
}


def _nearest(graph: Graph, x: Value, axes: AxisMaps, by_scales: Seen) -> Value:
    """`Resize` rounds its coordinates otherwise, and so takes other pixels."""
    for dim, axis in enumerate(axes, 2):
        size = graph.numbers(axis.size)
        scaled = (size.to(float64) * round(1 / (axis.step or 1), 12)).op("Floor").to(int64)
        length = graph.add(CHOICE, scaled, graph.numbers(axis.length), first=by_scales)
        ratio = size.to(float32) / length.to(float32)
        step = graph.add(CHOICE, graph.numbers(axis.step, float32), ratio, first=by_scales)
        targets = graph.add("Range", 0, length, 1)
        if axis.kind == "nearest":
            step = length.equals(size).where(1, length.equals(size * 2).where(0.5, step))
        places = (targets.to(float32) + 0.5 * (axis.kind == "nearest-exact")) * step
        x = x.take(places.op("Floor").op("Min", (size - 1).to(float32)).to(int64), dim)
    return x


@rule()
def _resample(graph: Graph, x: Value, axes: AxisMaps, transposed: bool) -> Value:
    """It has both scales and sizes until all sizes of input have told which it needs."""
    first = axes[0]
    by_scales = not first.align_corners and any(axis.step != axis.size / axis.length for axis in axes)
    if first.kind == "nearest-exact" and not transposed:
        return _nearest(graph, x, axes, Seen(by_scales))
    if (
        transposed
        or first.kind not in _RESIZING
        or (not x.dtype.is_floating_point and first.kind != "nearest")
    ):
        raise Untranslatable(f"has no {first.kind} mode for {x.dtype} in ONNX")
    attributes = dict(_RESIZING[first.kind])
    if first.align_corners:
        attributes["coordinate_transformation_mode"] = "align_corners"
    if first.antialias:
        graph.require(18)
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    scales = graph.numbers([1, 1, *(1 / (axis.step or 1) for axis in axes)], float32)
    sizes = graph.numbers([*x.shape[:2], *(axis.length for axis in axes)])
    resized = x.op("Resize", None, scales, sizes, by_scales=Seen(by_scales), **attributes)
    if first.kind != "nearest":
        return resized
    rounds = any(axis.step not in (1, 1 / 2, 1 / 4, 1 / 8) for axis in axes)
    return graph.add(CHOICE, _nearest(graph, x, axes, Seen(by_scales)), resized, first=Seen(rounds))


def _patches_of(graph: Graph, x: Value, axes: tuple[Patches, ...], fill: int) -> Value:
    leading = x.ndim - 2
    pads = ([0] * leading + [axis.padding for axis in axes]) * 2
    patches = x.op("Pad", graph.numbers(pads), fill)
    for dim, axis in zip((leading, leading + 2), axes):
        last = graph.numbers(axis.size) + (2 * axis.padding - (axis.kernel - 1) * axis.dilation)
        starts = graph.add("Range", 0, last, axis.stride)
        patches = patches.take(graph.count_to(axis.kernel).unsqueeze(1) * axis.dilation + starts, dim)
    patches = patches.permute([*range(leading + 1), leading + 2, leading + 1, leading + 3])
    return patches.reshape(
        [*x.shape[:-3], x.shape[-3] * axes[0].kernel * axes[1].kernel, axes[0].windows * axes[1].windows]
    )


rule("unfold_patches")(lambda graph, x, axes: _patches_of(graph, x, axes, 0))


@rule()
def _fold_patches(graph: Graph, x: Value, axes: tuple[Patches, ...]) -> Value:
    """What fell on the padding is added to one more element, at the end."""
    down, across = axes
    shape = (*x.shape[:-2], x.shape[-2] // (down.kernel * across.kernel), down.size, across.size)
    places = _patches_of(graph, positions(graph, shape), axes, -1)
    total = put(graph.numbers(0, x.dtype).expand([math.prod(shape) + 1]), places, x, "sum")
    return total.cut([0], [0], [-1], [1]).reshape(shape)


@rule()
def _grid_sample(graph: Graph, x: Value, grid: Value, how: tuple[str, str, bool]) -> Value:
    mode, padding, aligned = how
    graph.require(16 if x.ndim == 4 else 20)
    mode = mode.removeprefix("bi") if graph.opset >= 20 else mode
    images = x.expand([grid.shape[0], *x.shape[1:]])
    return images.op("GridSample", grid, mode=mode, padding_mode=padding, align_corners=int(aligned))


@rule()
def _affine_grid(graph: Graph, theta: Value, size: Ints, aligned: bool, transposed: bool) -> Value:
    if transposed:
        raise Untranslatable("has no gradient in ONNX")
    columns = theta.unsqueeze(*range(1, len(size) + 1))
    grid = columns.take(-1, -1)
    for column, length in enumerate(reversed(size)):
        count = graph.numbers(length, theta.dtype)
        centres = (graph.count_to(length).to(theta.dtype) * 2 - count + 1) / (count - int(aligned)).op(
            "Max", 1
        )
        grid = grid + columns.take(column, -1) * centres.unsqueeze(*range(1, column + 2))
    return grid
