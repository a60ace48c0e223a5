"""`_foreach_add_` and its kin, with which programs write moving averages and their own optimizers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS
from eagerflow._core.values.tensor import Tensor

_WITH_INPLACE = (
    "abs", "add", "addcdiv", "addcmul", "clamp_max", "clamp_min", "div", "lerp", "mul", "neg", "pow",
    "reciprocal", "sign", "sqrt", "sub",
)  # fmt: skip


def _for_each(method: str) -> Callable[..., Any]:
    def call(tensor: Tensor, arguments: list[Any], keywords: dict[str, Any]) -> Tensor:
        if method.startswith("addc") and len(arguments) == 3:  # the method takes it only by name
            keywords = {**keywords, "value": arguments.pop()}
        return getattr(tensor, method)(*arguments, **keywords)

    def apply(tensors: Sequence[Tensor], *arguments: Any, **keywords: Any) -> Sequence[Tensor]:
        columns = [each if isinstance(each, (list, tuple)) else [each] * len(tensors) for each in arguments]
        if wrong := [len(each) for each in columns if len(each) != len(tensors)]:
            raise RuntimeError(
                f"_foreach_{method}: expected lists of one length, got {len(tensors)} and {wrong[0]}"
            )
        results = tuple([call(tensor, row, keywords) for tensor, *row in zip(tensors, *columns)])
        return tensors if method.endswith("_") else results

    apply.__name__ = apply.__qualname__ = f"_foreach_{method}"
    apply.__doc__ = f"`Tensor.{method}` of each tensor. An argument that is a list has one item for each."
    return apply


for _method in (*_WITH_INPLACE, *(f"{each}_" for each in _WITH_INPLACE), "copy_", "norm", "zero_"):
    FUNCTIONS[f"_foreach_{_method}"] = _for_each(_method)
