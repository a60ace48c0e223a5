"""What every call on tensors shares: naming it, running it, and writing its results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagerflow._core.memory.gate import refuse_protected
from eagerflow._core.mode import switched
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._transport import Transport
from eagerflow.distributed._work import Work


def describe(tensor: Tensor) -> str:
    return f"{tensor.dtype._numpy.name}{list(tensor.shape)}"


def check_list(name: str, what: str, tensors: Any, length: int) -> list[Tensor]:
    """One tensor for each rank; or with a `length` of 0, on a rank that is not the root, none."""
    if tensors is None and not length:
        return []
    if not isinstance(tensors, Sequence) or len(tensors) != length:
        got = len(tensors) if isinstance(tensors, Sequence) else type(tensors).__name__
        raise ValueError(f"{name}: on this rank {what} must be a list of {length} tensors, got {got}")
    return list(tensors)


def write(name: str, results: Iterable[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """Copy each value into its target, through the write gate and unseen by autograd. Gives the targets."""
    results = list(results)
    with switched(grad_enabled=False):
        for target, value in results:
            refuse_protected(name, (target,))
            target.copy_(value if value.shape == target.shape else value.view(target.shape))
    return [target for target, _ in results]


def run(
    transport: Transport,
    description: str,
    task: Callable[[], Any],
    deliver: Callable[[Any], Any],
    async_op: bool,
) -> Work | None:
    if not transport.threaded:
        description += " on NCCL"
    work = transport.channel.submit(description, task, deliver, async_op and transport.threaded)
    return work if async_op else None
