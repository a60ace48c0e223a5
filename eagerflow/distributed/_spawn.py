"""`multiprocessing.spawn`, whose processes are started by `mpiexec` so that they can form a group."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import context, current_process, resource_sharer
from multiprocessing import spawn as standard
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import eagerflow
from eagerflow import _ranks
from eagerflow.distributed._launch import launch_command

_PR_SET_PDEATHSIG = 1


class ProcessException(Exception):
    """A spawned process failed. `error_index` is its number, or -1 if that is not known."""

    def __init__(self, msg: str, error_index: int = -1) -> None:
        super().__init__(msg)
        self.msg, self.error_index = msg, error_index


class ProcessRaisedException(ProcessException):
    """It raised; the message has its traceback."""


class ProcessExitedException(ProcessException):
    """It exited with an error, or was killed. `exit_code` is the status of `mpiexec`."""

    exit_code = 1


def _stop(launcher: subprocess.Popen[bytes], folder: tempfile.TemporaryDirectory[str], owner: int) -> None:
    if os.getpid() == owner:
        launcher.kill()  # its proxy then kills the ranks
        launcher.wait()
        folder.cleanup()


class ProcessContext:
    """The running processes of `spawn(..., join=False)`. The program's exit waits for them."""

    def __init__(self, command: list[str], environment: dict[str, str], payloads: list[bytes]) -> None:
        folder = tempfile.TemporaryDirectory(prefix="eagerflow-spawn-")
        self._folder, self._count = Path(folder.name), len(payloads)
        for index, payload in enumerate(payloads):
            (self._folder / f"{index}.call").write_bytes(payload)
        prctl = getattr(ctypes.CDLL(None), "prctl", None)
        self._launcher = subprocess.Popen(
            [*command, folder.name],
            env=environment,
            stdin=subprocess.DEVNULL,
            preexec_fn=prctl and functools.partial(prctl, _PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        self._stop = functools.partial(_stop, self._launcher, folder, os.getpid())
        self._owner = os.getpid()
        self._failure: ProcessException | None = None
        atexit.register(self._finish)

    def _finish(self) -> None:
        """At exit. A program that has failed ends them, and one that has not fails if they do."""
        if os.getpid() != self._owner or _ranks.has_failed() or not self._folder.exists():
            return self._stop()
        try:
            self.join()
        except ProcessException as error:
            _ranks.exit_now(f"spawn: {error}")

    def join(self, timeout: float | None = None) -> bool:
        """Whether all have finished within `timeout` seconds. Raises if one failed, which ends the rest."""
        try:
            status = self._launcher.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        except BaseException:
            self._stop()
            raise
        if self._folder.exists():  # not joined before
            self._failure = self._find_failure(status)
            self._stop()
        if self._failure is not None:
            raise self._failure
        return True

    def _find_failure(self, status: int) -> ProcessException | None:
        if errors := sorted(self._folder.glob("*.error"), key=lambda path: path.stat().st_mtime_ns):
            index, first = int(errors[0].stem), errors[0].read_text()
            return ProcessRaisedException(f"process {index} terminated with this error:\n{first}", index)
        if not status and len(list(self._folder.glob("*.done"))) == self._count:
            return None
        error = ProcessExitedException(f"a process exited early or was killed: exit status {status}")
        error.exit_code = status or 1
        return error


def _pickled(*values: Any) -> bytes:
    """As for a process that is being spawned, so that queues and locks may be among the values."""
    starter: Any = SimpleNamespace(DupFd=resource_sharer.DupFd, duplicate_for_child=int)
    context.set_spawning_popen(starter)
    try:
        return b"".join(map(ForkingPickler.dumps, values))
    finally:
        context.set_spawning_popen(None)


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(i, *args)` in `nprocs` new processes, in which `init_process_group` makes i the rank.

    Tensors among the arguments are shared. If one process fails the others are ended, and this raises.
    """
    if daemon or start_method != "spawn":
        raise NotImplementedError("spawn: daemon=True and start methods other than 'spawn' are not supported")
    preparation = standard.get_preparation_data("SpawnProcess")  # raises if the `__main__` guard is missing
    aliased = any(type(finder).__module__.startswith("eagerflow.compat") for finder in sys.meta_path)
    code = (
        f"import sys; sys.path.append({os.path.dirname(eagerflow.__path__[0])!r}); "
        + "from eagerflow.compat import install; install(); " * aliased
        + f"from {__name__} import _main; _main(sys.argv[1])"
    )
    command, environment = launch_command("spawn", nprocs, ["-c", code])
    payloads = [_pickled(preparation, (fn, tuple(args))) for _ in range(nprocs)]
    running = ProcessContext(command, environment, payloads)
    if not join:
        return running
    running.join()
    return None


def _main(folder: str) -> None:
    index = int(_ranks.launched()["RANK"])
    stem = Path(folder, str(index))
    try:
        with stem.with_suffix(".call").open("rb") as file:
            process: Any = current_process()
            process._inheriting = True
            standard.prepare(pickle.load(file))
            function, arguments = pickle.load(file)
            del process._inheriting
        function(index, *arguments)
    except SystemExit as error:
        _ranks.note_exit(error)
        if error.code not in (0, None):
            raise
    except Exception:
        stem.with_suffix(".error").write_text(traceback.format_exc())
        raise
    stem.with_suffix(".done").touch()
