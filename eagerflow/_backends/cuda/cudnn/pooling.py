"""Average pooling, in the layout that the input has.

cuDNN's max pooling does not say which element it chose, and the op must, so it is not used.
"""

from __future__ import annotations

from typing import Any

from eagerflow._backends.cuda import vendor
from eagerflow._backends.cuda.runtime import pointer
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.switches import switches
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.pooling import Axis, Windows, pooling_names

from .api import Constant
from .library import arranged, ints, is_channels_last, library, planar, planner, readable, tensor, tried


def _sliding(axis: Axis) -> Axis:
    """The same windows as cuDNN has them: evenly spaced, rounded down, and with the usual divisor."""
    if not axis.kernel and axis.size % axis.windows == 0:
        axis = axis._replace(kernel=axis.size // axis.windows, stride=axis.size // axis.windows)
    if not axis.has_usual_divisor or axis.overhang > axis.padding:
        raise vendor.Unsupported
    return axis


def _describe(input: Spec, windows: Windows) -> tuple[bool, Any, Any, Any]:
    """Whether the images are channels-last, and descriptors of the pooling, its input and its output."""
    axes, last = [_sliding(axis) for axis in windows], is_channels_last(input)
    source = tensor(planar(input.shape), input.dtype, last)
    result = tensor(planar((*input.shape[:2], *(axis.windows for axis in axes))), input.dtype, last)
    kernel, padding, stride = zip(*((axis.kernel, axis.padding, axis.stride) for axis in axes))
    mode = Constant.POOLING_AVERAGE_COUNT_INCLUDE_PADDING
    if any(padding) and not axes[0].counts_padding:
        mode = Constant.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
    pooling, window = (
        library().create("PoolingDescriptor"),
        (planar(kernel, 0), planar(padding, 0, 0), planar(stride, 0)),
    )
    library().SetPoolingNdDescriptor(
        pooling, mode, Constant.PROPAGATE_NAN, len(window[0]), *map(ints, window)
    )
    return last, pooling, source, result


@planner(*pooling_names("avg_pool{}d", "adaptive_avg_pool{}d"))
def _forward(input: Spec, windows: Windows, output: Spec) -> Kernel:
    last, pooling, source, result = _describe(input, windows)
    cudnn, (zero, one) = library(), vendor.zero_and_one(input.dtype)

    def run(input: Any, windows: Windows, output: Any) -> None:
        input = readable(input)
        cudnn.PoolingForward(
            cudnn.handle(), pooling, one, source, pointer(input), zero, result, pointer(output)
        )

    input, output = arranged(input, last), arranged(output, last)
    return tried(Kernel(run, {"input": input}, [output]), input, windows, output)


@planner(*pooling_names("avg_pool{}d_backward", "adaptive_avg_pool{}d_backward"))
def _backward(grad_output: Spec, like: Spec, windows: Windows, output: Spec) -> Kernel | None:
    if (switches.cudnn_deterministic or switches.deterministic) and any(
        axis.kernel > axis.stride for axis in windows
    ):
        return None  # cuDNN does not promise an order for the sum over windows that overlap
    last, pooling, source, result = _describe(like, windows)
    cudnn, (zero, one) = library(), vendor.zero_and_one(like.dtype)

    def run(grad: Any, like: Any, windows: Any, output: Any) -> None:
        grad = readable(grad)
        # An average's gradient reads neither its input nor its output, so their gradients stand in.
        pooled, image = (result, pointer(grad)), (source, pointer(output))
        cudnn.PoolingBackward(cudnn.handle(), pooling, one, *pooled, *pooled, *image, zero, *image)

    grad_output, output = arranged(grad_output, last), arranged(output, last)
    return tried(Kernel(run, {"grad_output": grad_output}, [output]), grad_output, None, windows, output)
