"""Products of matrices that are stored in a narrow dtype, with scales."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from eagerflow._core.dispatch.precision import autocasting
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.dtype import dtype as DType
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow._ops.linalg.matmul import mm


class ScalingType(enum.Enum):
    """What one scale covers: a whole matrix, or a row of the left factor or a column of the right one."""

    TensorWise = 0
    RowWise = 1


def _only(value: Any) -> Any:
    return value[0] if isinstance(value, (list, tuple)) and len(value) == 1 else value


def _checked(scale: Any, recipe: Any, row_wise: tuple[int, int]) -> Tensor:
    require_tensor("scaled_mm", scale := _only(scale), "scale")
    if not isinstance(recipe := _only(recipe), ScalingType):
        raise TypeError(f"scaled_mm: expected one ScalingType for each factor, got {recipe!r}")
    shape = row_wise if recipe is ScalingType.RowWise else (1, 1)
    if scale.numel() != shape[0] * shape[1]:
        raise ValueError(
            f"scaled_mm: expected {recipe.name} scales of shape {shape}, got {tuple(scale.shape)}"
        )
    return scale.reshape(shape)


@autocasting()
def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: None = None,
    swizzle_b: None = None,
    bias: Tensor | None = None,
    output_dtype: DType | None = dtypes.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """`(mat_a * scale_a) @ (mat_b * scale_b) + bias`, in float32, which satisfies either `use_fast_accum`."""
    require_tensor("scaled_mm", mat_a, "mat_a")
    require_tensor("scaled_mm", mat_b, "mat_b")
    if swizzle_a or swizzle_b or tuple(contraction_dim) not in ((), (1, 0)):
        raise NotImplementedError("scaled_mm: expected no swizzle, and the product of rows with columns")
    product = mm(mat_a.float(), mat_b.float())
    rows, columns = product.shape
    product = (
        product
        * _checked(scale_a, scale_recipe_a, (rows, 1))
        * _checked(scale_b, scale_recipe_b, (1, columns))
    )
    return (product if bias is None else product + bias).to(output_dtype or mat_a.dtype)
