"""Many tensors that travel as one."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import eagerflow as ef
from eagerflow._core.values.tensor import Tensor
from eagerflow.distributed._channel import digest
from eagerflow.distributed._group import ProcessGroup
from eagerflow.distributed._reductions import WIDER
from eagerflow.distributed._staging import run, write
from eagerflow.distributed._work import Work

NAME = "DistributedDataParallel"


def batches(tensors: Sequence[Tensor], first_limit: float, limit: float) -> Iterator[list[Tensor]]:
    """Runs of one dtype and device, each ended by the tensor that takes it to its limit in bytes."""
    filling: dict[object, list[Tensor]] = {}
    room: dict[object, float] = {}
    for tensor in tensors:
        kind = tensor.dtype, tensor.device
        filling.setdefault(kind, []).append(tensor)
        room[kind] = room.get(kind, first_limit) - tensor.nbytes
        if room[kind] <= 0:
            room[kind] = limit
            yield filling.pop(kind)
    yield from filling.values()


def broadcast_together(group: ProcessGroup, tensors: list[Tensor], what: str, root: int) -> Work | None:
    """Start giving tensors of one dtype and device the values that they have on `root`."""
    transport, sizes = group._transport(NAME, tensors), [each.numel() for each in tensors]
    is_root = group.rank() == root
    if is_root:
        flat = transport.stage(ef.cat([each.detach().reshape(-1) for each in tensors]))
    else:
        flat = transport.empty((sum(sizes),), tensors[0].dtype)

    def task() -> None:
        transport.channel.agree()
        transport.broadcast(flat, root)

    def deliver(_: None) -> None:
        if not is_root:
            write(NAME, zip(tensors, flat.split(sizes)))

    description = f"{NAME}'s broadcast of {what} ({sum(sizes)} of {flat.dtype._numpy.name})"
    return run(transport, description, task, deliver, async_op=True)


def copy_from(root: int, group: ProcessGroup, tensors: list[Tensor], batch_bytes: int) -> None:
    for batch in batches(tensors, batch_bytes, batch_bytes):
        broadcast_together(group, batch, "the model", root)
        group._channel.settle()


def copy_module_state(
    module: Any, group: ProcessGroup, batch_bytes: int, src: int, params_and_buffers_to_ignore: Container[str]
) -> None:
    """PyTorch's `_sync_module_states`."""
    named = (*module.named_parameters(), *module.named_buffers())
    copy_from(
        src, group, [each for name, each in named if name not in params_and_buffers_to_ignore], batch_bytes
    )


class Bucket:
    """A block with a place for each of some parameters' gradients."""

    def __init__(self, group: ProcessGroup, parameters: list[Tensor], names: list[str], label: str) -> None:
        self.parameters, self._transport = parameters, group._transport(NAME, parameters)
        dtype, total = parameters[0].dtype, sum(each.numel() for each in parameters)
        self._block = self._transport.empty((total,), WIDER.get(dtype, dtype))
        self._places, start = [], 0
        for parameter in parameters:
            spec = parameter._ef_memory.spec
            strides = (spec if spec.dense else spec.like()).strides  # those of its gradient
            self._places.append(self._block.as_strided(spec.shape, strides, start))
            start += spec.numel
        self._converts = (self._block.dtype, self._block.device) != (dtype, parameters[0].device)
        layout = digest([(name, place.shape, place.stride()) for name, place in zip(names, self._places)])
        self._description = f"{NAME}'s backward ({label}: {total} of {dtype._numpy.name}, layout {layout})"

    def start(self, share: float | None, hook: Callable[..., Any] | None = None) -> Work | None:
        """Start summing `share` of each rank's gradients. With None, add nothing and take nothing.

        A `hook` gets the block with the whole gradients, and gives the future of what replaces it.
        """
        present, share = 0, share and (1.0 if hook else share)
        for index, (parameter, place) in enumerate(zip(self.parameters, self._places)):
            if share is None or parameter.grad is None:
                place.zero_()
                continue
            present |= 1 << (index + len(self.parameters) * parameter.grad.sparse_dim())
            if parameter.grad.is_sparse:
                place.zero_().add_(parameter.grad, alpha=share)
            elif self._converts:
                place.copy_(parameter.grad).mul_(share)
            else:
                ef.mul(parameter.grad, share, out=place)

        if hook is not None:  # awaited now, so that its callbacks' calls have one order on all ranks
            result = hook(self._block, self._places, self.parameters).wait()
            write(NAME, [(self._block, result[0] if isinstance(result, list) else result)])

        def task() -> int:
            anywhere = 0
            for each in self._transport.channel.agree(present):
                anywhere |= each
            if anywhere and hook is None:
                self._transport.all_reduce(self._block, "SUM")
            return anywhere

        return run(self._transport, self._description, task, int, async_op=True)

    def hand_out(self, anywhere: int, as_views: bool) -> None:
        """Set the gradients whose bits are in `anywhere`. One that no rank has stays None.

        A gradient has a bit for each number of sparse dimensions, and gets the least that any rank's has.
        """
        count = len(self.parameters)
        for index, (parameter, place) in enumerate(zip(self.parameters, self._places)):
            depth = next((at for at in range(place.ndim + 1) if anywhere >> (index + count * at) & 1), None)
            if depth is None:
                continue
            if depth:
                parameter.grad = place.to_sparse(depth).to(parameter.device, parameter.dtype)
            elif as_views and not self._converts:
                parameter.grad = place
            elif parameter.grad is None or parameter.grad.is_sparse:
                parameter.grad = place.to(parameter.device, parameter.dtype, copy=True)
            elif parameter.grad is not place:
                parameter.grad.copy_(place)
