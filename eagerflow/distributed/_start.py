"""Starting MPI, which by itself would wait for ever for a rank that has already exited."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from eagerflow._ranks import exit_now

_LOOK_EVERY = 0.5  # seconds


def load_mpi(user: str) -> Any:
    """mpi4py's `MPI`, not started unless the program has done that."""
    try:
        settings = importlib.import_module("mpi4py").rc
        if "mpi4py.MPI" not in sys.modules:
            settings.initialize = False
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second when there is no MPI library
        raise ImportError(
            f"{user} needs mpi4py and an MPI library ({str(error).splitlines()[0]}); "
            "run `pip install mpi4py mpich`"
        ) from error


def _a_neighbour_has_exited() -> bool:
    """Whether MPICH's proxy on this machine has fewer living children than it started."""
    parents, proxies = {}, set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, tail = path.read_text(errors="replace").rpartition(")")
        except OSError:
            continue
        if tail and tail.split()[0] != "Z":
            parents[int(path.parent.name)] = int(tail.split()[1])
            if head.endswith("(hydra_pmi_proxy"):
                proxies.add(int(path.parent.name))
    ancestor = os.getpid()
    while ancestor in parents and ancestor not in proxies:
        ancestor = parents[ancestor]
    started = int(os.environ.get("MPI_LOCALNRANKS", 0))
    return ancestor in proxies and list(parents.values()).count(ancestor) < started


def _give_up(reason: str) -> None:
    unlink_shared_memory()
    exit_now(reason)


def _watch(started: threading.Event, timeout: float) -> None:
    deadline, misses = time.monotonic() + timeout, 0
    who = f"init_process_group: rank {os.environ.get('RANK', 0)}"
    while not started.wait(_LOOK_EVERY):
        misses = misses + 1 if _a_neighbour_has_exited() else 0
        if misses == 3:  # not at once: the proxy may still be starting them
            _give_up(f"{who} waits for a rank that has exited without calling init_process_group")
        if time.monotonic() > deadline:
            _give_up(f"{who} timed out after {timeout:g} s; every rank must call init_process_group")


def start_mpi(mpi: Any, timeout: float) -> None:
    """Nothing can interrupt MPI_Init, so a failure to meet ends the process."""
    started, on_main = threading.Event(), threading.current_thread() is threading.main_thread()
    threading.Thread(target=_watch, args=(started, timeout), daemon=True).start()
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL) if on_main else None
    try:
        # Through ctypes, since mpi4py's own call keeps the GIL from the watcher.
        initialise = ctypes.CDLL(mpi.__file__).MPI_Init_thread
        if code := initialise(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int())):
            raise RuntimeError(f"init_process_group: MPI failed to start, with error code {code}")
    finally:
        started.set()
        if on_interrupt is not None:
            signal.signal(signal.SIGINT, on_interrupt)
    for communicator in (mpi.COMM_WORLD, mpi.COMM_SELF):
        communicator.Set_errhandler(mpi.ERRORS_RETURN)


def unlink_shared_memory() -> None:
    """Once every rank has mapped it. MPICH does this in MPI_Finalize, which a failed job never reaches."""
    with contextlib.suppress(OSError):  # another rank was first
        for path in re.findall(rb"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_bytes(), re.MULTILINE):
            os.unlink(path)
