"""Tensors from one rank to another, through the host. Each message begins with what it holds."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from eagerflow._core.locks import if_free, new_lock
from eagerflow._core.values.device import CPU
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.arguments import require_tensor
from eagerflow.distributed._channel import Channel
from eagerflow.distributed._communicator import Array, Deserted, Undelivered
from eagerflow.distributed._group import Group, ProcessGroup, member_of
from eagerflow.distributed._job import DistError
from eagerflow.distributed._staging import write
from eagerflow.distributed._transport import array_of
from eagerflow.distributed._work import Work, poll

_LABEL = 64  # bytes
_LARGEST_TAG = 32766  # MPI promises one more, and collectives use 0
_GRACE = 2.0  # seconds that an exited rank's last message may still be on its way


class _Message(Work):
    """`peers` are the positions that can complete it. Its value is the sender's position."""

    def __init__(
        self, description: str, channel: Channel, request: Any, peers: list[int], deliver: Callable[..., Any]
    ) -> None:
        super().__init__(description, deliver)
        self._channel, self._request = channel, request
        self._peers = {channel.members[peer] for peer in peers}
        self._deserted_at: float | None = None
        self._deserted = False  # whether the network knows that for certain
        self._lock = new_lock()
        channel.job.messages.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        with self._lock:
            return super().wait(timeout)

    def is_completed(self) -> bool:
        """As `Work`'s, but False while another thread waits for it."""
        return if_free(self._lock, super().is_completed)

    def collect(self) -> bool:
        """Whether it is over. A failure is raised only if `wait` has not raised it."""
        return self._deliver is None or self.is_completed()

    def _test(self) -> bool:
        if self._request is not None and self._error is None:
            try:
                if (sender := self._channel.comm.outcome(self._request)) is None:
                    return False
                self._value = sender
            except Deserted:  # an error only for one who waits
                self._deserted = True
                return False
            except Undelivered as error:
                self._error = DistError(f"{self._description}: {error}")
            self._request = None
        return True

    def _check(self, waited: float) -> None:
        job, reason = self._channel.job, None
        if self._deserted or self._peers <= job.exited():
            self._deserted_at = self._deserted_at or time.monotonic()
            if self._deserted or time.monotonic() > self._deserted_at + _GRACE:
                reason = f"waits, but rank {', '.join(map(str, self._peers))} has exited"
        if waited > self._channel.timeout:
            reason = f"timed out after {self._channel.timeout:g} s"
        if reason:
            job.abandoned.append(self._request)
            self._error = DistError(f"{self._description}: rank {job.rank} {reason}")

    def _arrived(self, limit: float | None) -> bool:
        deadline = time.monotonic() + (float("inf") if limit is None else limit)
        poll(
            lambda: self._test() or time.monotonic() >= deadline,
            self._check,
            self._channel.job.idle,
            spin=2e-3,
        )
        return self._test()


def _prepare(name: str, found: ProcessGroup, tensor: Tensor, peer: int | None, tag: int) -> tuple[str, Array]:
    require_tensor(name, tensor)
    if peer == found.rank() or found.size() == 1:
        raise ValueError(f"{name}: a rank cannot send to itself")
    if not 0 <= operator.index(tag) <= _LARGEST_TAG:
        raise ValueError(f"{name}: expected a tag from 0 to {_LARGEST_TAG}, got {tag}")
    return f"{tensor.numel()} of {tensor.dtype._numpy.name}", np.empty(_LABEL + tensor.nbytes, np.uint8)


def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Start sending the tensor's present values to rank `dst`."""
    if (found := member_of("send", group, async_op=True)) is None:
        return None
    channel, peer = found._channel, found._position("send", "dst", dst, group_dst)
    label, buffer = _prepare("send", found, tensor, peer, tag)
    buffer[:_LABEL] = np.frombuffer(label.ljust(_LABEL).encode(), np.uint8)
    buffer[_LABEL:] = array_of(found._transports[CPU].stage(tensor)).reshape(-1).view(np.uint8)
    request = channel.comm.send(buffer, peer, tag + 1)
    return _Message(f"send({label}, dst={channel.members[peer]})", channel, request, [peer], lambda _: None)


def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Start receiving into `tensor`, from rank `src` or else from any."""
    if (found := member_of("recv", group, async_op=True)) is None:
        return None
    channel = found._channel
    peer = None if src is group_src is None else found._position("recv", "src", src, group_src)
    label, buffer = _prepare("recv", found, tensor, peer, tag)

    def deliver(sender: int) -> int:
        sender = channel.members[sender]
        if (sent := buffer[:_LABEL].tobytes().decode().rstrip()) != label:
            raise DistError(f"recv({label}): the ranks disagree: rank {sender} sent {sent}")
        staged = found._transports[CPU].empty(tensor.shape, tensor.dtype)
        array_of(staged).reshape(-1).view(np.uint8)[:] = buffer[_LABEL:]
        write("recv", [(tensor, staged)])
        return sender

    request = channel.comm.receive(buffer, peer, tag + 1)
    peers = [each for each in range(channel.size) if each != channel.rank] if peer is None else [peer]
    return _Message(f"recv({label})", channel, request, peers, deliver)


def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Send a tensor to rank `dst`."""
    if work := isend(tensor, dst, group, tag, group_dst):
        work.wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Receive into `tensor`, from rank `src` or else from any, and return the sender."""
    work = irecv(tensor, src, group, tag, group_src)
    return work._value if work and work.wait() else -1


@dataclass
class P2POp:
    """One call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Work | None]
    tensor: Tensor
    peer: int | None = None
    group: Group = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError(f"P2POp: op must be isend or irecv, got {self.op!r}")


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Start them all."""
    started = (each.op(each.tensor, each.peer, each.group, each.tag, each.group_peer) for each in p2p_op_list)
    return [work for work in started if work is not None]
