"""A communicator whose calls run in order, each only after the ranks have agreed on it."""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from eagerflow._core.locks import new_lock
from eagerflow.distributed._communicator import Array, Communicator, Undelivered
from eagerflow.distributed._debug import log_call
from eagerflow.distributed._job import Call, DistBackendError, DistError, Job
from eagerflow.distributed._work import Work, poll

_SLOT = 256  # bytes that a rank can share in one round
_TRANSFER_SPIN = 0.05  # seconds: data moves only while both ends poll
PIECE = 1 << 22  # bytes a message, which keeps counts small and temporaries in cache
LAST_TAG = 32768  # MPICH and Open MPI have millions
_UNEVEN = (
    "Every rank must make the same calls; if they have uneven numbers of batches, "
    "train inside `with model.join():`"
)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def pieces(array: Array) -> list[Array]:
    flat, step = array.reshape(-1), PIECE // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def _unchanged(value: Any) -> Any:
    return value


class _Queued(Work):
    def __init__(
        self, channel: Channel, call: Call, task: Callable[[], Any], deliver: Callable[[Any], Any]
    ) -> None:
        super().__init__(call.description, deliver)
        self._channel, self._call, self._done = channel, call, threading.Event()
        self._task: Callable[[], Any] | None = task

    def _run(self) -> None:
        task, self._task, self._channel.current = self._task, None, self._call
        try:
            self._channel.check_usable(self._description)
            self._value = task and task()
        except BaseException as error:
            self._error = error
        self._done.set()

    def _arrived(self, limit: float | None) -> bool:
        if limit is None:
            self._channel.awaited = self._call.number
        try:
            return self._done.wait(limit)
        finally:
            self._channel.awaited = -1


class Channel:
    """`members` are ranks of the job; every other rank named here is a position among them."""

    def __init__(
        self, job: Job, comm: Communicator, members: list[int], key: Hashable, timeout: float
    ) -> None:
        self.job, self.comm, self.members, self.key, self.timeout = job, comm, members, key, timeout
        self.rank, self.size = members.index(job.rank), len(members)
        self.current = Call(key, -1, "")
        self.awaited = -1  # the number of the call that the program is blocked in
        self._undelivered: deque[_Queued] = deque()
        self._queue: SimpleQueue[_Queued | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._unusable: str | None = None
        self._lock = new_lock()
        job.calls_made.setdefault(key, 0)
        job.channels.append(self)

    def check_usable(self, description: str) -> None:
        if self._unusable is not None:
            raise DistBackendError(f"{description}: the process group cannot be used, since {self._unusable}")

    def submit(
        self,
        description: str,
        task: Callable[[], Any],
        deliver: Callable[[Any], Any] = _unchanged,
        background: bool = False,
    ) -> Work:
        """Run `task` after the earlier ones: now, or on the channel's thread. `deliver` gets its value."""
        with self._lock:
            self.check_usable(description)
            log_call(self.job.rank, description)
            self.settle(wait=not background)
            work = _Queued(self, Call(self.key, self.job.calls_made[self.key], description), task, deliver)
            self.job.calling_threads.add(threading.get_ident())
            self.job.calls_made[self.key] += 1
            if not background:
                self.awaited = work._call.number
                work._run()
                work.wait()
                self.job.collect_messages()
                return work
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="eagerflow-comm", daemon=True)
                self._thread.start()
            self._undelivered.append(work)
            self._queue.put(work)
            return work

    def _serve(self) -> None:
        while work := self._queue.get():
            work._run()
            del work

    def settle(self, wait: bool = True) -> None:
        """Deliver the results of background calls: all, or those that have arrived."""
        with self._lock:
            while self._undelivered and self._undelivered[0]._arrived(None if wait else 0):
                if (work := self._undelivered.popleft())._deliver is not None:
                    work._complete()

    def discard(self) -> None:
        """Deliver neither the results nor the errors of the background calls made so far."""
        for work in self._undelivered:
            work._deliver = None
        self.settle(wait=False)

    def gathered(self, description: str, note: Any = None) -> list[Any]:
        """A whole call that does nothing but `agree`."""
        return self.submit(description, lambda: self.agree(note))._value

    def derive(self, description: str, positions: Sequence[int], timeout: float) -> Channel | None:
        """A new channel of some members, or None on the others. All members call this."""

        def split() -> Channel | None:
            self.agree()
            key, members = self.current[:2], [self.members[each] for each in positions]
            comm = self.comm.split(key, positions)
            return None if comm is None else Channel(self.job, comm, members, key, timeout)

        return self.submit(description, split)._value

    def close(self) -> None:
        """Let the calls that were made run out, and free the thread and the communicator."""
        if self not in self.job.channels:
            return
        self.job.channels.remove(self)
        if self._thread is not None:
            self._queue.put(None)
            self._thread.join()
        self._undelivered.clear()
        if self._unusable is None and self.comm is not self.job.world:
            self.comm.free()
        self._unusable = self._unusable or "it has been destroyed"

    # The rest is for tasks.

    def wait_for(self, requests: list[Any], arrived: bool = True) -> None:
        """`arrived`: every member is known to be in this call."""
        call = self.current

        def stuck(reason: object) -> DistError:
            return DistBackendError(
                f"rank {self.job.rank} waits in {call.description}, but {reason}. {_UNEVEN}"
            )

        def done() -> bool:
            try:
                return self.comm.done(requests)
            except Undelivered as error:
                raise stuck(error) from None

        def check(waited: float) -> None:
            if reason := self.job.obstacle(call, self.members, self.awaited >= call.number):
                raise stuck(reason)
            if waited > self.timeout:
                raise DistError(
                    f"{call.description}: rank {self.job.rank} timed out after {self.timeout:g} s; "
                    "if another rank is merely slow, give init_process_group a longer timeout"
                )

        try:
            spin = {"spin": _TRANSFER_SPIN} if arrived else {}
            poll(done, check, self.job.idle, **spin)
        except BaseException:
            self.job.abandoned += requests
            self._unusable = f"{call.description} never completed"
            raise

    def exchange(self, sends: dict[int, Array], receives: dict[int, Array]) -> None:
        """Contiguous arrays, to and from other ranks and this one."""
        outgoing, incoming = (
            {peer: pieces(array.reshape(-1).view(np.uint8)) for peer, array in arrays.items()}
            for arrays in (sends, receives)
        )
        for turn in range(max(map(len, (*outgoing.values(), *incoming.values())), default=0)):
            plans = (
                {peer: parts[turn] for peer, parts in plan.items() if turn < len(parts)}
                for plan in (outgoing, incoming)
            )
            self.wait_for(self.comm.start_exchange(*plans))

    def roll_call(self, limit: float, names_all: bool) -> None:
        """A barrier that knows who is late. It has a tag of its own, so that it matches no other call."""
        others, word = set(range(self.size)) - {self.rank}, np.zeros(1, np.uint8)
        sent = [self.comm.send(word, peer, LAST_TAG) for peer in others]
        heard = {peer: self.comm.receive(word.copy(), peer, LAST_TAG) for peer in sorted(others)}
        before, self.timeout = self.timeout, limit
        try:
            self.wait_for([*sent, *heard.values()], arrived=False)
        except DistError as error:
            with suppress(Undelivered):
                late = [self.members[peer] for peer, each in heard.items() if not self.comm.done([each])]
                error.args = (f"{error}. The ranks {late[: None if names_all else 1]} did not come",)
            raise
        finally:
            self.timeout = before

    def _share(self, data: bytes) -> list[bytes]:
        """Every rank's bytes. The first round is the same in all calls, so it matches whatever they are."""
        own = (len(data).to_bytes(8, "little") + data[: _SLOT - 8]).ljust(_SLOT)
        slots = np.empty((self.size, _SLOT), np.uint8)
        self.comm.all_gather(np.frombuffer(own, np.uint8), slots, partial(self.wait_for, arrived=False))
        lengths = slots[:, :8].copy().view("<i8").ravel().tolist()
        if max(lengths) <= _SLOT - 8:
            return [slot[8 : 8 + length].tobytes() for slot, length in zip(slots, lengths)]
        whole = {peer: np.empty(length, np.uint8) for peer, length in enumerate(lengths)}
        self.exchange(dict.fromkeys(whole, np.frombuffer(data, np.uint8)), whole)
        return [each.tobytes() for each in whole.values()]

    def agree(self, note: Any = None) -> list[Any]:
        """Every rank's note; or an error on all of them, if they are not in the same call."""
        description = self.current.description
        descriptions, notes = zip(*map(pickle.loads, self._share(pickle.dumps((description, note)))))
        if len(set(descriptions)) > 1:
            firsts = {each: self.members[descriptions.index(each)] for each in descriptions}
            calls = "; ".join(f"rank {rank} called {each}" for each, rank in firsts.items())
            raise DistError(
                f"the ranks disagree: {calls}. Every rank must make the same calls in the same order, "
                "with the same shapes and dtypes"
            )
        return list(notes)
