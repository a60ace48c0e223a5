"""Running this machine's ranks as child processes, and ending them all when one fails."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NoReturn

from eagerflow.distributed._roster import Roster
from eagerflow.distributed._spawn import GRACE, die_with_parent, how_it_ended


class ChildFailedError(Exception):
    """Ranks that `torchrun` started have failed. `failures` has the status of each."""

    def __init__(self, name: str, failures: dict[int, int]) -> None:
        super().__init__(name, failures)
        self.name, self.failures = name, failures

    def __str__(self) -> str:
        ends = ", ".join(f"rank {rank} {how_it_ended(status)}" for rank, status in self.failures.items())
        return f"{self.name} failed: {ends}"


class SignalException(Exception):
    """`torchrun` got the signal `sigval`, and has ended its ranks."""

    def __init__(self, msg: str, sigval: signal.Signals) -> None:
        super().__init__(msg)
        self.sigval = sigval


def record(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` itself: a rank's traceback reaches `torchrun`'s output without being recorded."""
    return fn


def _interrupt(number: int, frame: Any) -> NoReturn:
    raise SignalException(f"torchrun got signal {number}", signal.Signals(number))


@contextmanager
def _signals_raise() -> Iterator[None]:
    on_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is signal.SIG_DFL]
    before = {number: signal.signal(number, _interrupt) for number in numbers if on_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _end(processes: list[subprocess.Popen[bytes]], number: int) -> None:
    """Signal each rank with its descendants, and kill what is left when the ranks have had their time."""
    for sent in (number, signal.SIGKILL):
        for each in processes:
            with suppress(ProcessLookupError):
                os.killpg(each.pid, sent)
        deadline = time.monotonic() + GRACE
        for each in processes:
            with suppress(subprocess.TimeoutExpired):
                each.wait(max(deadline - time.monotonic(), 0))


def run_ranks(
    command: Callable[[int], list[str]],
    count: int,
    first: int,
    size: int,
    extra: dict[str, str],
    interval: float,
) -> dict[int, int]:
    """Run `command(i)` as rank `first + i` of `size`. Gives the statuses of those that failed first."""
    processes: list[subprocess.Popen[bytes]] = []
    with closing(Roster(count)) as roster, _signals_raise():
        try:
            for index in range(count):
                variables = {**os.environ, **roster.variables(index, first, size), **extra}
                options: Any = {"env": variables, "preexec_fn": die_with_parent(), "start_new_session": True}
                processes.append(subprocess.Popen(command(index), **options))
            roster.publish(each.pid for each in processes)
            while None in (statuses := [each.poll() for each in processes]) and not any(statuses):
                time.sleep(interval)
        except BaseException as error:
            _end(processes, signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM)
            raise
        if any(statuses):
            _end(processes, signal.SIGTERM)
    return {first + index: status for index, status in enumerate(statuses) if status}
