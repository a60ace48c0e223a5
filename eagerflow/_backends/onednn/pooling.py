"""Average pooling, in the layout that the input has. oneDNN's max pooling swallows NaN, and is not used."""

from __future__ import annotations

import math

from eagerflow._backends.sums import has_long_sums
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.values.spec import Spec
from eagerflow._geometry.pooling import Windows, pooling_names

from .api import Alg, Arg, Prop
from .backend import accepts, onednn
from .memory import channels_last, plain
from .primitive import Primitive

# The generated code addresses one image with 32-bit byte offsets.
_MAX_ELEMENTS = 2**29


def _primitive(input: Spec, windows: Windows, last: bool, backward: bool) -> Primitive | None:
    reach = math.prod(axis.size + axis.kernel + axis.stride for axis in windows) * input.shape[1]
    if not all(axis.has_usual_divisor for axis in windows) or reach >= _MAX_ELEMENTS or not accepts(input):
        return None
    arrange = channels_last if last else plain
    source, result = arrange(input.shape), arrange((*input.shape[:2], *(axis.windows for axis in windows)))
    padded = windows[0].counts_padding
    algorithm = Alg.pooling_avg_include_padding if padded else Alg.pooling_avg_exclude_padding
    # Strides, kernel, dilation less one, and padding before and after.
    geometry = tuple(
        zip(*((axis.stride, axis.kernel, 0, axis.padding, max(axis.overhang, 0)) for axis in windows))
    )
    primitive = Primitive(
        "pooling_forward", Prop.forward_training, algorithm, source, result, *geometry,
        inputs={Arg.SRC: source}, outputs={Arg.DST: result},
    )  # fmt: skip
    if backward and primitive.is_optimized():
        primitive = Primitive(
            "pooling_backward", algorithm, source, result, *geometry, primitive,
            inputs={Arg.DIFF_DST: result}, outputs={Arg.DIFF_SRC: source},
        )  # fmt: skip
    return primitive if primitive.is_optimized() else None


def _kernel(name: str, given: Spec, input: Spec, windows: Windows, output: Spec) -> Kernel | None:
    last = input.laid_out_as(input.channels_last()) and not input.contiguous
    backward = name == "grad_output"
    if has_long_sums(windows, backward) or (primitive := _primitive(input, windows, last, backward)) is None:
        return None
    arrange = Spec.channels_last if last else Spec.row_major
    return Kernel(
        lambda *arguments: primitive(arguments[0], arguments[-1]), {name: arrange(given)}, [arrange(output)]
    )


@onednn.planner(*pooling_names("avg_pool{}d"))
def _forward(input: Spec, windows: Windows, output: Spec) -> Kernel | None:
    return _kernel("input", input, input, windows, output)


@onednn.planner(*pooling_names("avg_pool{}d_backward"))
def _backward(grad_output: Spec, like: Spec, windows: Windows, output: Spec) -> Kernel | None:
    return _kernel("grad_output", grad_output, like, windows, output)
