"""`_foreach_add_` and its kin, with which programs write moving averages and their own optimizers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.dispatch.api import FUNCTIONS
from eagerflow._core.values.tensor import Tensor

_WITH_INPLACE = (
    "abs", "acos", "add", "addcdiv", "addcmul", "asin", "atan", "ceil", "clamp_max", "clamp_min", "cos",
    "cosh", "div", "erf", "erfc", "exp", "expm1", "floor", "frac", "lerp", "lgamma", "log", "log10", "log1p",
    "log2", "maximum", "minimum", "mul", "neg", "pow", "reciprocal", "round", "rsqrt", "sigmoid", "sign",
    "sin", "sinh", "sqrt", "sub", "tan", "tanh", "trunc",
)  # fmt: skip
_OTHERS = ("clone", "copy_", "max", "mm", "norm", "zero_")
_OPERANDS = (
    "other", "src", "exponent", "tensor1", "tensor2", "tensors1", "weight", "weights",
    "scalar", "scalars", "ord",
)  # fmt: skip
# The methods that take numbers too, and can write in place.
_METHODS = {
    "maximum": "clamp_min",
    "maximum_": "clamp_min_",
    "minimum": "clamp_max",
    "minimum_": "clamp_max_",
}


def _for_each(name: str) -> Callable[..., Any]:
    method = _METHODS.get(name, name)

    def call(tensor: Any, arguments: list[Any], keywords: dict[str, Any]) -> Tensor:
        if method.startswith("addc") and len(arguments) == 3:  # the method takes it only by name
            keywords = {**keywords, "value": arguments.pop()}
        if method == "pow" and not isinstance(tensor, Tensor):
            return tensor ** arguments[0]
        return getattr(tensor, method)(*arguments, **keywords)

    def apply(tensors: Any, *arguments: Any, **keywords: Any) -> Sequence[Tensor]:
        arguments += tuple(keywords.pop(each) for each in _OPERANDS if each in keywords)
        if method.startswith("addc") and len(arguments) == 3 and isinstance(arguments[2], Tensor):
            arguments = (*arguments[:2], arguments[2].tolist())
        if method == "pow" and not isinstance(tensors, (list, tuple)):
            tensors = [tensors] * len(arguments[0])
        columns = [each if isinstance(each, (list, tuple)) else [each] * len(tensors) for each in arguments]
        if wrong := [len(each) for each in columns if len(each) != len(tensors)]:
            raise RuntimeError(
                f"_foreach_{name}: expected lists of one length, got {len(tensors)} and {wrong[0]}"
            )
        results = tuple([call(tensor, row, keywords) for tensor, *row in zip(tensors, *columns)])
        return tensors if method.endswith("_") else results

    apply.__name__ = apply.__qualname__ = f"_foreach_{name}"
    apply.__doc__ = f"`Tensor.{method}` of each tensor. An argument that is a list has one item for each."
    return apply


for _method in (*_WITH_INPLACE, *(f"{each}_" for each in _WITH_INPLACE), *_OTHERS):
    FUNCTIONS[f"_foreach_{_method}"] = _for_each(_method)
