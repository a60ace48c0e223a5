"""What a process that `mpiexec` or `srun` started settles: torchrun's variables, its cores, how it fails."""

from __future__ import annotations

import atexit
import os
import signal
import stat
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from eagerflow._core.threads import get_num_threads, set_num_threads
from eagerflow._slurm import task_variables

OWNER = "EAGERFLOW_RANK_PID"  # a rank's children inherit its variables, but are no ranks
_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
)
_GRACE = 10.0  # seconds for a failed rank's threads, children and exit handlers
_exit_failed = False
_sentinel: tuple[int, int] | None = None  # its process, and the pipe whose closing it waits for


def launched() -> dict[str, str]:
    """torchrun's variables as an MPI launcher gave them, or nothing."""
    for sources in _LAUNCHERS:
        found = {name: os.environ.get(source, "") for name, source in zip(_NAMES, sources)}
        if found["RANK"].isdecimal() and found["WORLD_SIZE"].isdecimal():
            if found["LOCAL_WORLD_SIZE"] == found["WORLD_SIZE"]:  # Open MPI may number the two apart
                found["LOCAL_RANK"] = found["RANK"]
            return {name: value for name, value in found.items() if value.isdecimal()}
    return {}


def is_rank() -> bool:
    return os.environ.get(OWNER) == str(os.getpid())


def _means_success(code: object) -> bool:
    return code is None or (isinstance(code, int) and code % 256 == 0)  # a status has eight bits


def note_exit(error: BaseException) -> None:
    """For what runs a program: exit handlers cannot see the status of `sys.exit`."""
    global _exit_failed
    if not is_rank() or (isinstance(error, SystemExit) and _means_success(error.code)):
        return
    _exit_failed = True
    if isinstance(error, SystemExit):
        print(f"eagerflow: rank {launched()['RANK']} called sys.exit({error.code!r})", file=sys.stderr)
    _limit_shutdown()


def has_failed() -> bool:
    """At exit: whether the program ended with an error."""
    return _exit_failed or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def _share_cores(ranks_here: int) -> None:
    if "OMP_NUM_THREADS" in os.environ:
        return
    threads = get_num_threads()
    try:
        own, launchers = len(os.sched_getaffinity(0)), len(os.sched_getaffinity(os.getppid()))
    except (AttributeError, OSError):
        own = launchers = 0
    if own >= launchers:  # otherwise the launcher has bound this rank to cores of its own
        set_num_threads(max(threads // ranks_here, 1))
    elif os.environ.get("OMPI_COMM_WORLD_RANK") == "0" and 2 * own * ranks_here <= launchers:
        warnings.warn(
            f"Open MPI has bound each rank to {own} of the {launchers} CPUs, as it does unasked for two "
            "ranks; pass mpiexec --bind-to none to use them all, or set OMP_NUM_THREADS",
            stacklevel=1,
        )


def _launcher_socket() -> int | None:
    try:
        return number if stat.S_ISSOCK(os.fstat(number := int(os.environ["PMI_FD"])).st_mode) else None
    except (KeyError, ValueError, OSError):
        return None


def post_sentinel() -> None:
    """From now until `dismiss_sentinel`, this rank's end, however it comes, is the job's failure."""
    global _sentinel
    if _sentinel or not is_rank() or launched()["WORLD_SIZE"] == "1" or not (launcher := _launcher_socket()):
        return
    program = os.path.join(os.path.dirname(__file__), "_sentinel.py")
    arguments = launched()["RANK"], os.getpid(), os.getppid(), launcher
    watched, lifeline = os.pipe()
    os.set_inheritable(launcher, True)
    process = os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", program, *map(str, arguments)],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, watched, 0)],
        setsigmask=signal.valid_signals(),  # the rank may survive a signal that the whole job is sent
    )
    os.close(watched)
    _sentinel = process, lifeline


def dismiss_sentinel() -> None:
    global _sentinel
    if _sentinel:
        (process, lifeline), _sentinel = _sentinel, None
        with suppress(BrokenPipeError, ChildProcessError):
            os.write(lifeline, b".")
            os.waitpid(process, 0)
        os.close(lifeline)


def _drop_launcher() -> None:
    """In a forked child. A rank's end is noticed only when nobody holds its socket and its lifeline."""
    global _sentinel
    if (launcher := _launcher_socket()) is not None:
        del os.environ["PMI_FD"]
        os.close(launcher)
    if _sentinel:
        os.close(_sentinel[1])
        _sentinel = None


def _fail_job() -> None:
    if has_failed():
        post_sentinel()


def exit_now(reason: str) -> NoReturn:
    """Exit without finalising MPI, which ends the other ranks."""
    try:
        print(f"eagerflow: {reason}", file=sys.stderr, flush=True)
        post_sentinel()
        sys.stdout.flush()
    finally:
        os._exit(1)


def limit_exit(who: str) -> None:
    """Python's exit waits for threads and child processes, and the other ranks would wait with it."""
    reason = f"{who} failed and has not exited in {_GRACE:g} s, which ends the job"
    timer = threading.Timer(_GRACE, exit_now, [reason])
    timer.daemon = True
    timer.start()


def _limit_shutdown() -> None:
    if is_rank() and has_failed() and launched()["WORLD_SIZE"] != "1" and not sys.flags.inspect:
        limit_exit(f"rank {launched()['RANK']}")


def _watch_for_failure() -> None:
    report = sys.excepthook

    def excepthook(*error: Any) -> None:
        _limit_shutdown()
        report(*error)

    sys.excepthook = excepthook
    atexit.register(_fail_job)
    os.register_at_fork(after_in_child=_drop_launcher)


def adopt_slurms(numbered: dict[str, str]) -> None:
    """Take a task's variables from `srun`, unless it is `numbered` otherwise by a launcher or the program."""
    task = task_variables()
    if not task or any(task.get(name) != value for name, value in numbered.items()):
        return
    for name, value in task.items():
        os.environ.setdefault(name, value)
    if (cores := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        if "OMP_NUM_THREADS" not in os.environ:
            set_num_threads(max(min(get_num_threads(), int(cores)), 1))
    elif "LOCAL_WORLD_SIZE" not in numbered:
        _share_cores(int(task.get("LOCAL_WORLD_SIZE", 1)))


def _settle() -> None:
    if (variables := launched()) and os.environ.setdefault(OWNER, str(os.getpid())) == str(os.getpid()):
        os.environ.update(variables)
        adopt_slurms(variables)
        _share_cores(int(variables.get("LOCAL_WORLD_SIZE", 1)))
        if variables.get("LOCAL_WORLD_SIZE") == variables["WORLD_SIZE"]:
            os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        os.environ.setdefault("MASTER_PORT", "29500")
        _watch_for_failure()


_settle()
