"""A model's parameters as one vector, and back."""

from collections.abc import Iterable

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters flattened and joined; gradients flow back to them."""
    return ef.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make consecutive slices of `vec` the parameters' data. They then share its memory."""
    require_tensor("vector_to_parameters", vec, "vec")
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if vec.ndim != 1 or len(vec) < sum(sizes):
        raise RuntimeError(
            f"vector_to_parameters: expected a vector of {sum(sizes)} elements, got shape {tuple(vec.shape)}"
        )
    for parameter, part in zip(parameters, vec.detach()[: sum(sizes)].split(sizes)):
        parameter.data = part.view(parameter.shape)
