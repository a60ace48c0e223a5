"""The gradients of convolutions as functions, for the `backward` of a `Function` of one's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import as_ints, per_dimension, require_tensor
from eagerflow._ops.nn.conv import FAMILIES

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _geometry(name: str, rank: int, shapes: Sequence[Any], grad_output: Tensor, *settings: Any) -> Any:
    """The settings as the ops take them, if operands of those shapes give an output like this gradient."""
    require_tensor(name, grad_output, "grad_output")
    stride, padding, dilation = (
        per_dimension(name, parameter, value, rank)
        for parameter, value in zip(("stride", "padding", "dilation"), settings)
    )
    operands = [grad_output.new_empty(as_ints(name, each), device="meta") for each in shapes]
    if any(each.ndim != rank + 2 for each in operands):
        raise RuntimeError(f"{name}: expected an input and a weight of {rank + 2} dimensions, got {shapes}")
    geometry = stride, tuple(zip(padding, padding)), dilation, settings[-1]
    if (shape := FAMILIES[rank].forward(*operands, None, *geometry).shape) != grad_output.shape:
        raise RuntimeError(
            f"{name}: expected a grad_output of shape {tuple(shape)}, got {tuple(grad_output.shape)}"
        )
    return geometry


def _declare(rank: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def of_input(
        input_size: Sequence[int], weight: Tensor, grad_output: Tensor, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1,
    ) -> Tensor:  # fmt: skip
        """The gradient of a convolution's input, given its shape, the weight and the output's gradient."""
        require_tensor(name := of_input.__name__, weight, "weight")
        geometry = _geometry(
            name, rank, (input_size, weight.shape), grad_output, stride, padding, dilation, groups
        )
        return FAMILIES[rank].backward_input(grad_output, weight, as_ints(name, input_size)[2:], *geometry)

    def of_weight(
        input: Tensor, weight_size: Sequence[int], grad_output: Tensor, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1,
    ) -> Tensor:  # fmt: skip
        """The gradient of a convolution's weight, given the input, its shape and the output's gradient."""
        require_tensor(name := of_weight.__name__, input)
        geometry = _geometry(
            name, rank, (input.shape, weight_size), grad_output, stride, padding, dilation, groups
        )
        like = input._ef_memory.spec.like(as_ints(name, weight_size))
        return FAMILIES[rank].backward_weight(grad_output.to(input), input, like, *geometry)

    for function, operand in (of_input, "input"), (of_weight, "weight"):
        function.__name__ = function.__qualname__ = f"conv{rank}d_{operand}"
    return of_input, of_weight


conv1d_input, conv1d_weight = _declare(1)
conv2d_input, conv2d_weight = _declare(2)
conv3d_input, conv3d_weight = _declare(3)
