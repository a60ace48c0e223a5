"""Limiting gradients before an optimizer step."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import eagerflow as ef
from eagerflow._core.dispatch.precision import widened
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow._ops.reduce.joint import by_device, confine_each, norm_of_each


def _specified(grad: Tensor) -> Tensor:
    """A gradient's elements, to read and write: of a sparse one, those that it specifies, each once."""
    if type(grad) is Tensor or grad.layout is ef.strided:
        return grad
    if grad.is_sparse and not grad.is_coalesced():
        grad.detach().copy_(grad.detach().coalesce())
    return grad._values()


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [_specified(grad) for parameter in listed if (grad := parameter.grad) is not None]


def _wide_norm(caller: str, tensors: list[Tensor], order: float, must_be_finite: bool) -> Tensor:
    if not tensors:
        return tensor(0.0)
    order = float(order)
    total: Tensor = norm_of_each(order, *tensors).norm(order)
    if must_be_finite and not math.isfinite(total.item()):
        raise RuntimeError(
            f"{caller}: the total norm of order {order} is non-finite ({total.item()}), so the "
            "gradients cannot be clipped; pass error_if_nonfinite=False to scale them anyway"
        )
    return total


def _in_dtype_of(tensors: list[Tensor], total: Tensor) -> Tensor:
    return total.to(functools.reduce(ef.promote_types, {each.dtype for each in tensors or [total]}))


def _scale(grads: list[Tensor], max_norm: float, total: Tensor) -> None:
    if total.is_cuda:  # reading it would make the host wait
        scale = (float(max_norm) / (widened(total.detach()).reshape(()) + 1e-6)).clamp_max(1.0)
        for together in by_device(grads):
            there = scale.to(together[0].device)
            confine_each(there if there.is_cuda else there.item(), -math.inf, math.inf, *together)
    elif not total.is_meta and not (factor := float(max_norm) / (total.item() + 1e-6)) >= 1:
        for together in by_device(grads):
            confine_each(factor, -math.inf, math.inf, *together)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their norm, as one vector, is at most `max_norm`. Returns the norm before.

    `foreach` is a hint about speed, and there is one implementation.

    Call it between `backward` and the optimizer's `step`.

    Args:
        parameters: A tensor or an iterable of them. Those without a gradient are skipped.
        norm_type: The p of the p-norm, which may be infinite.
        error_if_nonfinite: Raises if the norm is NaN or infinite.

    >>> x = torch.zeros(2, requires_grad=True)
    >>> x.grad = torch.tensor([3.0, 4.0])
    >>> nn.utils.clip_grad_norm_([x], max_norm=1.0), x.grad
    (tensor(5.), tensor([0.6000, 0.8000]))
    """
    grads = _gradients(parameters)
    total = _wide_norm("clip_grad_norm_", grads, norm_type, error_if_nonfinite)
    _scale(grads, max_norm, total)
    return _in_dtype_of(grads, total)


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors as one vector: the first half of `clip_grad_norm_`."""
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    listed = [_specified(each.clone()) if each.sparse_dim() else each for each in listed]
    return _in_dtype_of(listed, _wide_norm("get_total_norm", listed, norm_type, error_if_nonfinite))


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale gradients whose norm is `total_norm` to at most `max_norm`: the second half."""
    _scale(_gradients(parameters), max_norm, total_norm)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limit each element of the gradients to `[-clip_value, clip_value]`.

    `foreach` is a hint about speed, and there is one implementation.
    """
    for together in by_device(_gradients(parameters)):
        confine_each(1.0, -float(clip_value), float(clip_value), *together)
