"""Activations and copies between layouts, for installs that lack the native kernels.

Left out are those that oneDNN gets wrong: its ReLU, clip and exp lose NaN, its ELU and softplus lose
small values, and its ReLU gradient passes a NaN gradient on where the input was negative.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from eagerflow._backends.reference.elementwise import FORMULAS
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import Array
from eagerflow._core.values.spec import Spec

from .api import MAX_NDIMS, Alg, Arg, Prop
from .backend import accepts, onednn
from .memory import plain, strided
from .primitive import Primitive, reorder

# Below this many elements, NumPy is done before a primitive has started.
_SMALL = 1 << 14
_HUGE = 1e9

# The algorithm, its alpha, and what its gradient reads.
_ACTIVATIONS = {
    "tanh": (Alg.eltwise_tanh_use_dst_for_bwd, 0.0, Arg.DST),
    "sigmoid": (Alg.eltwise_logistic_use_dst_for_bwd, 0.0, Arg.DST),
    "gelu": (Alg.eltwise_gelu_erf, 0.0, Arg.SRC),
    "gelu_tanh": (Alg.eltwise_gelu_tanh, 0.0, Arg.SRC),
    "silu": (Alg.eltwise_swish, 1.0, Arg.SRC),
}


def _activation(name: str, algorithm: Alg, alpha: float, saved: Arg, *specs: Spec) -> Run | None:
    """Forward for (input, output), and backward for (grad, saved value, output)."""
    output = specs[-1]
    alike = output.dense and all(each.laid_out_as(output) for each in specs)
    if output.numel < _SMALL or not alike or not accepts(*specs):
        return None
    flat = plain((output.numel,))
    primitive = Primitive(
        "eltwise_forward", Prop.forward_training, algorithm, flat, flat, alpha, 0.0,
        inputs={Arg.SRC: flat}, outputs={Arg.DST: flat},
    )  # fmt: skip
    if len(specs) == 3:
        primitive = Primitive(
            "eltwise_backward", algorithm, flat, flat, flat, alpha, 0.0, primitive,
            inputs={Arg.DIFF_DST: flat, saved: flat}, outputs={Arg.DIFF_SRC: flat},
        )  # fmt: skip
    if not primitive.is_optimized():
        return None
    if saved is Arg.DST:
        return primitive
    return partial(_unless_huge, primitive, FORMULAS[name])


def _unless_huge(primitive: Primitive, formula: Callable[..., Array], *arrays: Array) -> None:
    """oneDNN's gated activations overflow on the way, and multiply infinity by zero."""
    if arrays[-2].min() > -_HUGE and arrays[-2].max() < _HUGE:
        primitive(*arrays)
    else:
        arrays[-1][...] = formula(*arrays[:-1])


for _name, _parameters in _ACTIVATIONS.items():
    for _op in (_name, f"{_name}_backward"):
        onednn.planner(_op)(partial(_activation, _op, *_parameters))


@onednn.planner("copy")
def _copy(input: Spec, layout: Spec, output: Spec) -> Run | None:
    permutes = input.shape == output.shape and input.dense and output.dense and not input.laid_out_as(output)
    if output.numel < _SMALL or not permutes or output.ndim > MAX_NDIMS or not accepts(input, output):
        return None
    primitive = reorder(strided(input.shape, input.strides), strided(output.shape, output.strides))
    if not primitive.is_optimized():
        return None
    return lambda input, layout, output: primitive(input, output)
