"""What a product or a convolution does to its sums on their way out; see kernels/cpu/gemm/epilogue.h."""

from __future__ import annotations

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._backends.native.elements import element_types
from eagerflow._core.dispatch.backends import Kernel, row_major
from eagerflow._core.launch import GIVEN
from eagerflow._core.values.spec import Spec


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
