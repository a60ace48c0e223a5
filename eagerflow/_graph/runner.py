"""Which graphs get a program, and the cache of those."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eagerflow._core.cache import Recent
from eagerflow._core.dispatch.backends import PLAN_CACHES
from eagerflow._core.mode import current_mode
from eagerflow._core.threads import get_num_threads
from eagerflow._graph.capture import Capture
from eagerflow._graph.passes import optimized
from eagerflow._graph.program import Program
from eagerflow._graph.steps import Step, hash_of_plans, is_slight, run_stepwise, structure

# By the hash of a structure, and by that of its plans.
PROGRAMS, _SIGHTINGS = Recent(32), Recent(1024)
PLAN_CACHES.extend((PROGRAMS, _SIGHTINGS))
# Preparing a step costs what a program saves on it in tens of runs. So where shapes keep changing, a callable
# may owe this many prepared steps, and pays one back for so many that it runs.
_MOST_OWED, _RUN_PER_PREPARED = 4096, 512

LEAST_BYTES = (16 << 10) + 1  # of an operand of the first kernel in a graph
BACKENDS = {"inductor": True, "cudagraphs": True, "eager": False, "aot_eager": False}  # whether each fuses
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclass
class Stance:
    """What `compiler.set_stance` has chosen, for all threads."""

    fuses: bool = True
    admits_new_graphs: bool = True


STANCE = Stance()
DEFAULTS = {"backend": "inductor"}


def checked_backend(name: str, backend: Any) -> str:
    if callable(backend):
        raise NotImplementedError(f"{name}: a backend of one's own is not supported; use fx.symbolic_trace")
    if backend not in BACKENDS:
        raise RuntimeError(f"{name}: Invalid backend: {backend!r}; expected one of {', '.join(BACKENDS)}")
    return str(backend)


def caller(
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
    mode: str | None = None,
    options: Any = None,
    disable: bool = False,
) -> Callable[..., Any] | None:
    """A new runner's `call`, or None if these arguments of `compile` ask for no fusion."""
    backend = checked_backend("compile", DEFAULTS["backend"] if backend is None else backend)
    if mode not in _MODES:
        raise RuntimeError(f"compile: Unrecognized mode={mode}; expected one of {', '.join(_MODES[1:])}")
    if mode is not None and options is not None:
        raise RuntimeError("compile: either mode or options can be given, but not both")
    return Runner().call if BACKENDS[backend] and not disable else None


def watchers() -> list[Any]:
    """The interpreters that want to know of each kernel."""
    return [each for each in current_mode().entered.values() if hasattr(each, "ran_later")]


class Runner:
    """Runs the graphs of one compiled callable."""

    __slots__ = ("is_sealed", "owed")

    def __init__(self) -> None:
        self.is_sealed, self.owed = False, 0.0

    def prepares(self, is_new: bool) -> bool:
        """Whether to make a program for a graph."""
        return (not is_new and self.owed <= _MOST_OWED) or bool(watchers())

    def prepared(self, steps: list[Step], values: list[Any], live: list[int]) -> Program:
        self.owed += len(steps)
        return Program(steps, values, live, get_num_threads())

    def run_by(
        self,
        program: Program | None,
        steps: list[Step],
        values: list[Any],
        sources: list[Any],
        live: list[int],
    ) -> None:
        self.owed = max(0.0, self.owed - len(steps) / _RUN_PER_PREPARED)
        if program is None or not program.run(values, sources, watchers()):
            run_stepwise(optimized(steps, values, live), values, sources, live)

    def run(self, steps: list[Step], values: list[Any], sources: list[Any], live: list[int]) -> None:
        if is_slight(steps) and not watchers():
            return self.run_by(None, steps, values, sources, live)
        # Where a length grows, no structure comes twice, and the plans alone tell that quickly.
        program, plans = None, hash_of_plans(steps)
        has_programs = _SIGHTINGS.get(plans)
        if has_programs is None and not STANCE.admits_new_graphs:
            return self.run_by(None, steps, values, sources, live)
        if has_programs or self.prepares(has_programs is None):
            key = get_num_threads(), structure(steps, live)
            known, program = PROGRAMS.get(hash(key)) or (None, None)
            if known != key:
                program = self.prepared(steps, values, live) if self.prepares(False) else None
                if program is not None:
                    PROGRAMS.put(hash(key), (key, program))
        _SIGHTINGS.put(plans, bool(has_programs or program))
        self.run_by(program, steps, values, sources, live)

    def call(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Run a function's Python now, and its kernels by the time that it ends."""
        mode = current_mode()
        if mode.capture is not None or not STANCE.fuses:
            return function(*arguments, **keywords)
        capture = Capture(self, LEAST_BYTES)
        try:
            mode.capture = capture
            result = function(*arguments, **keywords)
        finally:
            mode.capture = None
            capture.finish()
        return result  # Cython would leak a value that is returned through a `finally` which raises
