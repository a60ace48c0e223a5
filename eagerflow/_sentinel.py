"""The program of a small process beside a rank, which ends the job if the rank ends before it is done.

MPICH's launcher reports success after a rank's `exit(0)`, and now and then misses a rank's end altogether.
Nothing inside a process sees C's `_exit` or an `exec`. Standard input is a pipe that only the rank holds.
"""

import contextlib
import fcntl
import glob
import os
import signal
import sys
import termios
import time

_DRAIN_SECONDS = 2.0


def _ending(pid: str) -> tuple[str, int]:
    """How the process ended, and the job's status. It is a zombie, unless the launcher was quick."""
    status = 0
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        status = int(file.read().rpartition(b")")[2].split()[49])  # field 52, exit_code
    if os.WIFSIGNALED(status):
        return f"was killed by signal {os.WTERMSIG(status)}", os.WTERMSIG(status)
    if code := os.WEXITSTATUS(status):
        return f"exited with status {code}", code
    return "left before it had finished", 1


def _let_output_drain() -> None:
    """The launcher drops what it has not yet read, which may be the cause."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    for stream in (1, 2):
        with contextlib.suppress(OSError):
            while any(fcntl.ioctl(stream, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
                time.sleep(0.001)


def _remove_topology_file(parent: str) -> None:
    """The launcher, which holds it open, would leave it behind after an abort."""
    for link in glob.glob(f"/proc/{parent}/fd/*"):
        with contextlib.suppress(OSError):
            if os.path.basename(path := os.readlink(link)).startswith("hydra_hwloc_xmlfile_"):
                os.unlink(path)


def _watch(rank: str, pid: str, parent: str, launcher: str) -> None:
    if os.read(0, 1):  # dismissed
        return
    how, status = _ending(pid)
    with contextlib.suppress(OSError):
        os.write(2, f"eagerflow: rank {rank} {how}, which ends the job\n".encode())
    _remove_topology_file(parent)
    _let_output_drain()
    with contextlib.suppress(OSError):
        os.write(int(launcher), f"cmd=abort exitcode={status}\n".encode())
        os.read(int(launcher), 1)  # the socket's closing would race with the abort
    if os.getpgrp() == int(pid):  # the launcher cannot find the children of a rank that is gone
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
