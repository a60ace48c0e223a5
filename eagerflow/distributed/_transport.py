"""Moving tensors. Transports work on staged tensors: contiguous copies that nobody else sees."""

from __future__ import annotations

from typing import Any

import numpy as np

from eagerflow._core.dispatch.writes import copy
from eagerflow._core.values.device import CPU, device
from eagerflow._core.values.dtype import dtype
from eagerflow._core.values.spec import contiguous_spec
from eagerflow._core.values.tensor import Tensor, uninitialised
from eagerflow.distributed._channel import Channel, pieces


def array_of(staged: Tensor) -> Any:
    return staged._ef_memory.contents[0]


class Transport:
    """The four movements that all collectives are made of. They run in a task of the channel."""

    threaded = True  # whether they may run on the channel's thread

    def __init__(self, channel: Channel, device: device = CPU) -> None:
        self.channel, self.device = channel, device

    def stage(self, tensor: Tensor, dtype: dtype | None = None) -> Tensor:
        return copy(tensor.detach(), contiguous_spec(tuple(tensor.shape), dtype or tensor.dtype, self.device))

    def empty(self, shape: tuple[int, ...], dtype: dtype) -> Tensor:
        return uninitialised(contiguous_spec(tuple(shape), dtype, self.device))

    def all_reduce(self, staged: Tensor, op: str) -> None:
        for piece in pieces(array_of(staged)):
            self.channel.comm.all_reduce(piece, op, self.channel.wait_for)

    def reduce(self, staged: Tensor, op: str, root: int) -> None:
        for piece in pieces(array_of(staged)):
            self.channel.comm.reduce(piece, op, root, self.channel.wait_for)

    def broadcast(self, staged: Tensor, root: int) -> None:
        for piece in pieces(array_of(staged).reshape(-1).view(np.uint8)):
            self.channel.comm.broadcast(piece, root, self.channel.wait_for)

    def exchange(self, sends: dict[int, Tensor], receives: dict[int, Tensor]) -> None:
        self.channel.exchange(
            *({peer: array_of(staged) for peer, staged in each.items()} for each in (sends, receives))
        )

    def close(self) -> None:
        """Free what the transport holds besides its channel."""
