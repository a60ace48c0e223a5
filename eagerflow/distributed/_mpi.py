"""A job whose ranks `mpiexec` started. It lasts until they exit, since MPI cannot start twice."""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

from eagerflow import _ranks
from eagerflow._ranks import exit_now
from eagerflow.distributed._communicator import TOO_LONG, Array, Communicator, Undelivered, Wait
from eagerflow.distributed._job import Job, Notice
from eagerflow.distributed._start import load_mpi, start_mpi, unlink_shared_memory

_MOST_BYTES = 2**31 - 1


class _MpiCommunicator(Communicator):
    """MPI has collectives of its own, which know the machines' layout."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm, self.rank, self.size = mpi, comm, comm.Get_rank(), comm.Get_size()

    def _start(self, call: Callable[..., Any], data: Array, peer: int, tag: int) -> Any:
        """Open MPI counts in an int, so more bytes than that go as one element of a type made for them."""
        if data.nbytes <= _MOST_BYTES:
            return call(data, peer, tag)
        starts = range(0, data.nbytes, _MOST_BYTES)
        lengths = [min(_MOST_BYTES, data.nbytes - start) for start in starts]
        whole = self._mpi.BYTE.Create_hindexed(lengths, starts).Commit()
        try:
            return call([data, 1, whole], peer, tag)
        finally:
            whole.Free()  # MPI keeps it until the request is done

    def send(self, data: Array, peer: int, tag: int) -> Any:
        return self._start(self._comm.Isend, data, peer, tag)

    def receive(self, data: Array, peer: int | None, tag: int) -> Any:
        return self._start(self._comm.Irecv, data, self._mpi.ANY_SOURCE if peer is None else peer, tag)

    def outcome(self, request: Any) -> int | None:
        status = self._mpi.Status()
        try:
            return status.source if request.Test(status) else None
        except self._mpi.Exception as error:
            raise Undelivered(
                TOO_LONG if error.Get_error_class() == self._mpi.ERR_TRUNCATE else error
            ) from None

    def done(self, requests: list[Any]) -> bool:
        return bool(self._mpi.Request.Testall(requests))

    def split(self, key: Hashable, positions: Sequence[int]) -> Communicator | None:
        inside = self.rank in positions
        comm = self._comm.Split(*((0, positions.index(self.rank)) if inside else (self._mpi.UNDEFINED, 0)))
        return _MpiCommunicator(self._mpi, comm) if inside else None

    def free(self) -> None:
        self._comm.Free()

    def all_gather(self, own: Array, slots: Array, wait: Wait) -> None:
        wait([self._comm.Iallgather(own, slots)])

    def broadcast(self, data: Array, root: int, wait: Wait) -> None:
        wait([self._comm.Ibcast(data, root)])

    def reduce(self, data: Array, op: str, root: int, wait: Wait) -> None:
        buffers = (self._mpi.IN_PLACE, data) if self.rank == root else (data, None)
        wait([self._comm.Ireduce(*buffers, getattr(self._mpi, op), root)])

    def all_reduce(self, data: Array, op: str, wait: Wait) -> None:
        wait([self._comm.Iallreduce(self._mpi.IN_PLACE, data, getattr(self._mpi, op))])


class MpiJob(Job):
    def __init__(self, timeout: float) -> None:
        self.mpi = mpi = load_mpi("init_process_group")
        if mpi.Is_finalized():
            raise RuntimeError("init_process_group: the program has finalised MPI, which cannot start again")
        self._started_here = not mpi.Is_initialized()
        _ranks.post_sentinel()
        if self._started_here:
            start_mpi(mpi, timeout)
        if mpi.Query_thread() != mpi.THREAD_MULTIPLE:
            raise RuntimeError("init_process_group: MPI must be built and started with MPI_THREAD_MULTIPLE")
        self._control, world = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        world.Barrier()
        unlink_shared_memory()
        super().__init__(_MpiCommunicator(mpi, world))
        self._sending: list[Any] = []
        atexit.register(self._leave)

    def guard_abrupt_exit(self, has_group: Callable[[], bool]) -> None:
        """Have a rank that has finished wait for the others in `os._exit(0)`, which would end them."""
        original = os._exit

        def _exit(status: int) -> NoReturn:
            if status == 0 and self.size > 1 and os.getpid() == self.pid:
                if (has_group() or _ranks.has_failed()) and not self.mpi.Is_finalized():
                    exit_now(
                        f"rank {self.rank} called os._exit(0) before it had finished, which ends the job"
                    )
                self._leave()
            original(status)

        os._exit = _exit

    def _send_notice(self, notice: Notice, peer: int) -> None:
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending.append(self._control.isend(notice, peer))

    def _new_notices(self) -> Iterator[tuple[int, Notice]]:
        status = self.mpi.Status()
        while message := self._control.improbe(status=status):
            yield status.source, message.recv()

    def _leave(self) -> None:
        """Wait for the other ranks to finish, unless this one failed: then its sentinel ends them."""
        if os.getpid() != self.pid:
            return
        if not self.mpi.Is_finalized():
            if self.size > 1 and _ranks.has_failed():
                if not self._started_here:  # mpi4py would go on to finalise, and wait
                    exit_now(f"rank {self.rank} failed, which ends the job")
                return
            self._finish()
        _ranks.dismiss_sentinel()

    def _finish(self) -> None:
        if not self.abandoned:
            self._tell(None)
            for channel in self.channels.copy():
                channel.close()
        if self.abandoned:
            exit_now(f"rank {self.rank} exits after a call that never completed, which ends the job")
        while len(self.exited()) < self.size - 1:
            time.sleep(0.005)
        self.mpi.Request.Waitall(self._sending)
        if self._started_here:
            self.mpi.Finalize()
