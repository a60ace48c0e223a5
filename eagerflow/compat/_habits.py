"""Private helpers of PyTorch's that models copied between repositories import. `_table.py` places them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import eagerflow
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.nn.loss import chosen_reduction


def _addindent(s_: str, numSpaces: int) -> str:
    """With every line but the first indented."""
    return s_.replace("\n", "\n" + " " * numSpaces)


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].reshape(-1) if len(tensors) == 1 else eagerflow.cat([t.reshape(-1) for t in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    sizes = [each.numel() for each in tensors]
    return tuple(part.view_as(like) for part, like in zip(flat[: sum(sizes)].split(sizes), tensors))


def _shape_as_tensor(input: Tensor) -> Tensor:
    return eagerflow.tensor(input.shape, dtype=eagerflow.int64, device="cpu")


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / eagerflow.norm_except_dim(v, 2, dim))


def _no_grad_trunc_normal_(
    tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
) -> Tensor:
    return eagerflow.nn.init.trunc_normal_(tensor, mean, std, a, b, generator)


def _get_tracing_state() -> bool | None:
    """Programs only ask whether there is one."""
    return eagerflow.jit.is_tracing() or None


def legacy_get_string(size_average: bool | None, reduce: bool | None) -> str:
    return chosen_reduction("loss", size_average, reduce, "mean")


def get_enum(reduction: str) -> int:
    return ("none", "mean", "sum").index(chosen_reduction("loss", None, None, reduction))
