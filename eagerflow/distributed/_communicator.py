"""What a network gives some ranks: messages between them. The collectives here are built of those."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Wait = Callable[[list[Any]], None]  # returns once all the requests are done
TOO_LONG = "the ranks disagree: a larger tensor was sent"
_COMBINE = {
    "SUM": np.add, "PROD": np.multiply, "MIN": np.minimum, "MAX": np.maximum, "BAND": np.bitwise_and,
    "BOR": np.bitwise_or, "BXOR": np.bitwise_xor,
}  # fmt: skip
_SMALL = 1 << 15  # bytes, up to which every rank combines the whole array, to save a round


class Undelivered(Exception):
    """Why a request failed."""


class Deserted(Undelivered):
    """All who could have completed it have exited."""


class Communicator:
    """Peers are positions among its members. Arrays are flat, and belong to a request until it is done."""

    rank: int
    size: int

    def send(self, data: Array, peer: int, tag: int) -> Any:
        raise NotImplementedError

    def receive(self, data: Array, peer: int | None, tag: int) -> Any:
        """Without a `peer`, from any."""
        raise NotImplementedError

    def outcome(self, request: Any) -> int | None:
        """The sender once it is done, and None until then. It raises `Undelivered`."""
        raise NotImplementedError

    def done(self, requests: list[Any]) -> bool:
        """Whether all are. It raises `Undelivered`."""
        raise NotImplementedError

    def split(self, key: Hashable, positions: Sequence[int]) -> Communicator | None:
        """All members call it, with a `key` that no other call has. Those left out get None."""
        raise NotImplementedError

    def free(self) -> None:
        """Give back what it holds."""

    def start_exchange(self, sends: dict[int, Array], receives: dict[int, Array]) -> list[Any]:
        return [
            start(data.view(np.uint8), peer, 0)
            for start, plan in ((self.receive, receives), (self.send, sends))
            for peer, data in plan.items()
        ]

    def _others(self, parts: Sequence[Array]) -> dict[int, Array]:
        return {peer: part for peer, part in enumerate(parts) if peer != self.rank}

    def all_gather(self, own: Array, slots: Array, wait: Wait) -> None:
        slots[self.rank] = own
        wait(self.start_exchange(self._others([own] * self.size), self._others(list(slots))))

    def broadcast(self, data: Array, root: int, wait: Wait) -> None:
        plans = (self._others([data] * self.size), {}) if self.rank == root else ({}, {root: data})
        wait(self.start_exchange(*plans))

    def _combine(self, own: Array, sends: dict[int, Array], op: str, wait: Wait) -> None:
        """In the order of the ranks, so that all get the same bits."""
        parts = [own if peer == self.rank else np.empty_like(own) for peer in range(self.size)]
        wait(self.start_exchange(sends, self._others(parts)))
        total = parts[0]
        with np.errstate(all="ignore"):
            for peer in range(1, self.size):
                total = _COMBINE[op](total, parts[peer], out=own if peer >= self.rank else total)

    def reduce(self, data: Array, op: str, root: int, wait: Wait) -> None:
        if self.rank == root:
            self._combine(data, {}, op, wait)
        else:
            wait(self.start_exchange({root: data}, {}))

    def all_reduce(self, data: Array, op: str, wait: Wait) -> None:
        if data.nbytes <= _SMALL:
            return self._combine(data, self._others([data] * self.size), op, wait)
        shares = np.array_split(data, self.size)
        self._combine(shares[self.rank], self._others(shares), op, wait)
        return wait(self.start_exchange(self._others([shares[self.rank]] * self.size), self._others(shares)))
