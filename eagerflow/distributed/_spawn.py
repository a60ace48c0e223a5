"""`multiprocessing.spawn`: processes that can form a group, and that fail together."""

from __future__ import annotations

import atexit
import ctypes
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import connection
from typing import Any

from eagerflow import _ranks
from eagerflow._core.threads import set_num_threads
from eagerflow.distributed._roster import Roster

_PR_SET_PDEATHSIG = 1
GRACE = 5.0  # seconds between asking a rank to end and killing it
_LOOK_EVERY = 0.1  # seconds: a process's own children may keep its pipes open


class ProcessException(Exception):
    """A spawned process failed. `error_index` is its number, or -1 if that is not known."""

    def __init__(self, msg: str, error_index: int = -1, error_pid: int | None = None) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid
        self.pid = error_pid


class ProcessRaisedException(ProcessException):
    """It raised; the message has its traceback."""


class ProcessExitedException(ProcessException):
    """It exited early, or was killed. `exit_code` is its status, or minus the signal's number."""

    exit_code = 1

    @property
    def signal_name(self) -> str | None:
        return signal.Signals(-self.exit_code).name if -self.exit_code in set(signal.Signals) else None


def die_with_parent() -> Callable[[], Any]:
    """What a new process calls, to be killed when the thread that started it ends."""
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def how_it_ended(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


class ProcessContext:
    """The running `processes` of `spawn(..., join=False)`. The program's exit waits for them."""

    def __init__(self, roster: Roster) -> None:
        self.processes: list[Any] = []
        self._roster, self._owner = roster, os.getpid()
        self._pipes: list[connection.Connection] = []
        self._reports: dict[int, tuple[float, str] | None] = {}  # when and how each failed; None: it is done
        self._failure: ProcessException | None = None
        self._over = False

    def pids(self) -> list[int]:
        return [each.pid for each in self.processes]

    def _finish(self) -> None:
        """At exit. A program that has failed ends them, and one that has not fails if they do."""
        if os.getpid() != self._owner:
            return
        if _ranks.has_failed():
            return self._stop(0)
        try:
            self.join()
        except ProcessException as error:
            _ranks.exit_now(f"spawn: {error}")

    def _stop(self, grace: float) -> None:
        self._over = True
        atexit.unregister(self._finish)
        for patience, end in ((grace, "terminate"), (GRACE, "kill")):
            deadline = time.monotonic() + patience
            while any(each.is_alive() for each in self.processes) and time.monotonic() < deadline:
                time.sleep(0.005)
            for each in self.processes:
                getattr(each, end)()
        for each, pipe in zip(self.processes, self._pipes):
            each.join()
            pipe.close()
        self._roster.close()

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Whether all have finished within `timeout` seconds.

        If one has failed it raises, having ended the rest after `grace_period` seconds.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while not self._over:
                statuses = [each.exitcode for each in self.processes]
                self._failure = self._find_failure(statuses)
                if self._failure is not None or None not in statuses:
                    self._stop(grace_period or 0)
                elif (left := deadline - time.monotonic()) <= 0:
                    return False
                else:
                    running = [
                        each.sentinel for each, status in zip(self.processes, statuses) if status is None
                    ]
                    connection.wait(running, min(left, _LOOK_EVERY))
        except BaseException:
            self._stop(0)
            raise
        if self._failure is not None:
            raise self._failure
        return True

    def _find_failure(self, statuses: list[int | None]) -> ProcessException | None:
        """A process that has vanished comes first, since that makes the others raise."""
        for index, pipe in enumerate(self._pipes):
            if index not in self._reports and pipe.poll():
                try:
                    self._reports[index] = pipe.recv()
                except EOFError:
                    self.processes[index].join(_LOOK_EVERY)
                    statuses[index] = self.processes[index].exitcode
        for index, status in enumerate(statuses):
            if status is not None and not self._reports.get(index) and (status or index not in self._reports):
                how = how_it_ended(status) if status else "exited early"
                error = ProcessExitedException(f"process {index} {how}", index, self.processes[index].pid)
                error.exit_code = status or 1
                return error
        if not (errors := [(report, index) for index, report in self._reports.items() if report]):
            return None
        (_, text), index = min(errors)
        message = f"process {index} terminated with this error:\n{text}"
        return ProcessRaisedException(message, index, self.processes[index].pid)


@contextmanager
def _inherited(variables: dict[str, str]) -> Iterator[None]:
    """A new interpreter imports the program before it can be told anything else."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _main(
    fn: Callable[..., Any], index: int, args: Sequence[Any], variables: dict[str, str], pipe: Any
) -> None:
    die_with_parent()()
    os.environ.update(variables)
    if variables["OMP_NUM_THREADS"].isdecimal() and int(variables["OMP_NUM_THREADS"]):
        set_num_threads(int(variables["OMP_NUM_THREADS"]))
    try:
        fn(index, *args)
    except SystemExit as error:
        pipe.send(None)
        if error.code not in (0, None):
            _ranks.limit_exit(f"process {index}")
        raise
    except Exception:
        pipe.send((time.monotonic(), traceback.format_exc()))
        sys.exit(1)
    pipe.send(None)


def start_processes(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(i, *args)` in `nprocs` new processes, in which `init_process_group` makes i the rank.

    Unless they are forked, tensors among the arguments are shared. If one process fails the others are
    ended, and this raises.
    """
    if nprocs < 1:
        raise ValueError(f"spawn: expected at least one process, got {nprocs}")
    starter: Any = multiprocessing.get_context(start_method)
    roster = Roster(nprocs)
    running = ProcessContext(roster)
    try:
        for index in range(nprocs):
            variables, (report, pipe) = roster.variables(index), starter.Pipe(duplex=False)
            process = starter.Process(
                target=_main, args=(fn, index, tuple(args), variables, pipe), daemon=daemon
            )
            with pipe, _inherited(variables if start_method == "spawn" else {}):
                process.start()
            process.roster = roster  # which must last as long, even if the context is dropped
            running.processes.append(process)
            running._pipes.append(report)
    except BaseException:
        running._stop(0)
        raise
    roster.publish(running.pids())
    if join:
        running.join()
        return None
    if not daemon:
        atexit.register(running._finish)
    return running


spawn = start_processes
