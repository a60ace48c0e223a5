"""The backend that this package's planners register with."""

from eagerflow._core.dispatch.backends import Backend
from eagerflow._core.values.dtype import bfloat16, float32
from eagerflow._core.values.spec import Spec

from .api import Constant, DataType
from .library import dnnl, usable
from .primitive import Primitive

onednn = Backend("onednn", rank=20)


def accepts(*specs: Spec | None) -> bool:
    """Whether these are float32 and there is a library. Ask last, since the first yes loads it."""
    return all(each is None or each.dtype is float32 for each in specs) and usable()


def _has_bfloat16() -> bool:
    """Without these instructions oneDNN may emulate them, which is slower than computing in float32."""
    isa = dnnl().get_effective_cpu_isa()
    return any(
        isa & each == each for each in (Constant.cpu_isa_avx512_core_bf16, Constant.cpu_isa_avx2_vnni_2)
    )


def accepts_product(factor: Spec) -> bool:
    """`accepts`, for a product or a convolution. These also take bfloat16 where the processor does."""
    return usable() and _has_bfloat16() if factor.dtype is bfloat16 else accepts(factor)


def in_dtype_of(factor: Spec, primitive: Primitive, output: Spec | None = None) -> Primitive:
    """A product that was described in float32, for factors of a dtype that `accepts_product`.

    Its result stays in float32 if `output` is.
    """
    if factor.dtype is not bfloat16:
        return primitive
    (result,) = primitive.outputs.values()
    return primitive.retyped(DataType.bf16, result if output and output.dtype is float32 else None)
