"""How a node shows itself: under PyTorch's name for the same step, and with its edges in PyTorch's order.

Both follow from an op's name and its signature.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_LOSSES = {
    "absolute": "Mean", "binary_cross_entropy": "BinaryCrossEntropy", "huber": "SmoothL1Loss",
    "logistic_cross_entropy": "BinaryCrossEntropyWithLogits", "squared": "MseLoss",
}  # fmt: skip
_PRODUCTS = {(1, 1): "Dot", (2, 1): "Mv", (2, 2): "Mm", (3, 3): "Bmm"}
_RENAMED = {
    "add_scaled": "Add", "batch_norm": "NativeBatchNorm", "clamp_between": "ClampBackward1",
    "compress": "Index", "cross_entropy": "NllLoss", "flatten": "View", "group_norm": "NativeGroupNorm",
    "invert": "LinalgInvEx", "layer_norm": "NativeLayerNorm", "reshape": "View", "select_where": "Where",
    "write": "CopySlices",
    **{f"conv{kind}{rank}d": "Convolution" for kind in ("", "_transpose") for rank in "123"},
    **{f"max_pool{rank}d": f"MaxPool{rank}DWithIndices" for rank in "23"},
}  # fmt: skip


def _is_whole(input: Any, dims: Sequence[int], *rest: Any) -> bool:
    return len(dims) >= input.ndim


def _linear(input: Any, weight: Any, bias: Any) -> str:
    if bias is None:
        return "Mm" if input.ndim == 2 else "UnsafeView"
    return "Addmm" if input.ndim == 2 else "View"


_BY_ARGUMENTS: dict[str, Any] = {
    "amax": lambda *given: "MaxBackward1" if _is_whole(*given) else None,
    "amin": lambda *given: "MinBackward1" if _is_whole(*given) else None,
    "copy": lambda input, layout: "Clone" if input.like(()) is layout.like(()) else "ToCopy",
    "elementwise_loss": lambda *given: _LOSSES.get(given[0][0].__name__),
    "extreme": lambda *given: "Max" if given[-1] else "Min",
    "gather": lambda *given: given[-1].name.title().replace("_", ""),
    "linear": _linear,
    "matmul": lambda input, other: _PRODUCTS.get((input.ndim, other.ndim), "UnsafeView"),
    "mean": lambda *given: None if _is_whole(*given) else "MeanBackward1",
    "pow": lambda base, power: None if power.is_number else f"PowBackward{1 + base.is_number}",
    "prod": lambda *given: None if _is_whole(*given) else "ProdBackward1",
    "sort": lambda *given: None if given[-1] is None else "Topk",
    "square_sum": lambda *given: "LinalgVectorNorm" if given[-1] else None,
    "sub": lambda input, other: "RsubBackward1" if input.is_number else None,
    "sum": lambda *given: None if _is_whole(*given) else "SumBackward1",
    "triangle": lambda input, diagonal, upper: "Triu" if upper else "Tril",
    "variance": lambda *given: "Std" if given[-1] else "Var",
}


def name_of(label: str, arguments: Sequence[Any] | None = None) -> str:
    """`arguments` are the signature of an op's call."""
    name = _BY_ARGUMENTS[label](*arguments) if arguments is not None and label in _BY_ARGUMENTS else None
    name = name or _RENAMED.get(label) or label.title().replace("_", "")
    return name if name[:-1].endswith("Backward") or label == "write" else f"{name}Backward0"


def shown_positions(op: Any, arguments: Sequence[Any]) -> list[int]:
    """Those of the arguments that could have a gradient. Arithmetic lists a number too, after its tensor."""
    if op.name in ("add", "mul", "div") or (op.name == "sub" and not arguments[0].is_number):
        return [1, 0] if arguments[0].is_number and op.name != "div" else [0, 1]
    if op.name == "linear":
        return [0, 1] if arguments[2] is None else [2, 0, 1]
    served = {name for names, _, _ in op.rules for name in names}
    return [
        at
        for at, each in enumerate(arguments)
        if op.parameter(at) in served
        and (op.name != "elementwise_loss" if each is None else not each.is_number)
    ]
