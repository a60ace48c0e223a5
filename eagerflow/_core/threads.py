"""How many cores to use, and how Python threads that compute at once share them.

Threads count as computing at once only when their calls interleave again and again. Work that is
handed from one thread to another never does that, so it keeps the whole team, and its rounding.
"""

import math
import operator
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

from eagerflow._core.memory import headroom

if sys.platform != "win32":
    import resource

# OpenMP aborts the process when it cannot start the threads that it was asked for.
_MAX_THREADS = 1024
# What oneDNN's matrix product allocates for each thread as it runs.
_PACKING_BYTES = 2 << 20
# A crowd forms once another thread has come between this many successive calls of one thread.
_INTERRUPTIONS = 3
# A thread that has been silent for this many seconds has left the crowd.
_SILENCE = 0.05


def _cgroup_quotas(root: Path, membership: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's control groups and of their ancestors."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        leaf = Path(group.lstrip("/"))
        for folder in (leaf, *leaf.parents):
            try:
                text = " ".join((mount / folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
            except (OSError, ValueError):  # not mounted here, or "max"
                continue
            if quota > 0 and period > 0:
                yield quota / period


def _openmp_setting(name: str) -> int:
    value = os.environ.get(name, "").split(",")[0].strip()
    return int(value) if value.isdecimal() and int(value) > 0 else _MAX_THREADS


def _openmp_limit() -> int:
    """The largest team that OpenMP will grant. oneDNN leaves work undone if it asks for more."""
    return 1 if os.environ.get("OMP_MAX_ACTIVE_LEVELS") == "0" else _openmp_setting("OMP_THREAD_LIMIT")


def _default_num_threads(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The cores that affinity and quota allow, or OMP_NUM_THREADS if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [cores, *map(math.ceil, _cgroup_quotas(root, membership))]
    return min(*limits, _openmp_setting("OMP_NUM_THREADS"), _openmp_limit())


_num_threads = _default_num_threads()
_num_interop_threads = 1
_forked = False
_latest_caller = 0
_crowded_until = 0.0  # zero while there is no crowd
_last_calls: dict[int, float] = {}  # by caller, of living threads only


class _Caller:
    """One thread's record. Only that thread's local storage holds it, so it ends with the thread."""

    __slots__ = ("interruptions", "key", "last_calls", "most")

    def __init__(self) -> None:
        self.key = id(self)
        self.interruptions = 0
        self.most = int(headroom.check_limits())  # the largest team that memory allows, or 0 for any
        self.last_calls = _last_calls  # module globals may be gone when the last thread ends

    def __del__(self) -> None:
        self.last_calls.pop(self.key, None)


class _Local(threading.local):
    def __init__(self) -> None:
        self.caller = _Caller()


_local = _Local()


def get_num_threads() -> int:
    """The number of cores that CPU operations may use, all Python threads together."""
    return _num_threads


def set_num_threads(num: int, /) -> None:
    """Set the number of cores that CPU operations may use, for present and future threads.

    A forked child stays on one core, since GNU OpenMP would hang there on more.
    """
    global _num_threads
    num = _as_count("set_num_threads", num)
    if not _forked:
        before, _num_threads = _num_threads, min(num, _openmp_limit())
        if _num_threads > before:  # a limit may be set before the new threads start, and plans look for one
            headroom.notify()


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given, or 1."""
    return _num_interop_threads


def set_num_interop_threads(num: int, /) -> None:
    """Limit the threads started to run ops side by side. Any limit holds: an op runs where it is called."""
    global _num_interop_threads
    _num_interop_threads = _as_count("set_num_interop_threads", num)


def _as_count(name: str, num: int) -> int:
    if isinstance(num, bool) or not hasattr(num, "__index__"):
        raise RuntimeError(f"{name}: expected an int, got {type(num).__name__}")
    if not 1 <= num <= _MAX_THREADS:
        raise RuntimeError(f"{name}: expected a positive number up to {_MAX_THREADS}, got {num}")
    return operator.index(num)


def team_size() -> int:
    """The number of OpenMP threads that the calling thread should use for its next kernel."""
    global _latest_caller
    caller = _local.caller
    if caller.key == _latest_caller:
        caller.interruptions = 0
        if not _crowded_until and not caller.most:
            return _num_threads
    else:
        _latest_caller = caller.key
        caller.interruptions += 1
    return min(_share(caller), caller.most) if caller.most and headroom.limited else _share(caller)


@cache
def stack_bytes() -> int:
    """What each new OpenMP thread maps."""
    setting = os.environ.get("OMP_STACKSIZE") or os.environ.get("GOMP_STACKSIZE", "")
    if match := re.fullmatch(r"\s*(\d+)\s*([BKMG]?)\s*", setting.upper()):
        return int(match[1]) << 10 * "BKMG".index(match[2] or "K")
    limit = 0 if sys.platform == "win32" else resource.getrlimit(resource.RLIMIT_STACK)[0]
    return max(limit, 8 << 20)


def with_room_for_team(name: str, kernel: Callable[[], Any]) -> Any:
    """Run it on a team so small that the stacks fit. OpenMP may start threads for any kernel."""
    caller, team, room = _local.caller, _num_threads, headroom.room()
    while team > 1 and (team - 1) * stack_bytes() > room // 4:  # they stay, and tensors matter more
        team //= 2
    outer, caller.most = caller.most, team
    try:
        with headroom.claim(name, (team - 1) * stack_bytes() + team * _PACKING_BYTES):
            return kernel()
    finally:
        caller.most = outer


def _share(caller: _Caller) -> int:
    """The caller's part of the cores. A race here can only misjudge one call."""
    global _crowded_until
    now = monotonic()
    previous = _last_calls.get(caller.key, now)
    _last_calls[caller.key] = now
    interleaved = caller.interruptions >= _INTERRUPTIONS
    if not interleaved and now >= _crowded_until:
        _crowded_until = 0.0
        return _num_threads
    # Whoever came between this thread's calls counts, however long its kernels take.
    since = min(now - _SILENCE, previous) if interleaved else now - _SILENCE
    crowd = len([time for time in _last_calls.copy().values() if time >= since]) or 1
    if interleaved and crowd > 1:
        _crowded_until = now + _SILENCE
    return _num_threads // crowd or 1


def _after_fork() -> None:
    global _num_threads, _forked
    _num_threads, _forked = 1, True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
