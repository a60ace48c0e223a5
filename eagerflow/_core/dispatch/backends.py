"""Backends, their kernels, and the choice of one for a signature.

A backend registers a *planner* under an op's name. It is called once per signature, as
`planner(*arguments, *outputs)` with a `Spec` in place of each tensor, number and output, and returns
None to decline, or what to run: a callable, or a `Kernel` that also asks for layouts. That is then
called as `run(*arguments, *outputs)` with NumPy arrays, on any thread, with NumPy's warnings off.
Only the reference backend meets an empty tensor, unless an op's planners say `empty=True`. It meets float16
and bfloat16 only in ops that move data: what no other backend takes in those dtypes runs in float32
(`precision.py`).

A backend serves one type of device, and gets that device's arrays. Each type has one *general* backend,
which is to it what the reference is to the CPU. Only `copy` ever meets arrays of two devices.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

from eagerflow._core.launch import Native, launch
from eagerflow._core.memory import headroom
from eagerflow._core.memory.pool import Array, allocator
from eagerflow._core.mode import current_mode
from eagerflow._core.threads import with_room_for_team
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.device import CPU, HostMemory, device, type_of
from eagerflow._core.values.spec import CACHE_SIZE, Spec

GENERAL_RANK = 100
_LARGE_ELEMENTS = 1 << 20  # from here on, watching a kernel for a failed allocation costs nothing
_BRIEF_ELEMENTS = 4096
Run: TypeAlias = Callable[..., Any]
_Planner = TypeVar("_Planner", bound=Callable[..., Any])


@dataclass(slots=True)
class Kernel:
    """A planner's full answer.

    `inputs` maps parameter names to the layout (or dtype) in which `run` wants them; they are copied
    if they differ. `outputs` are the layouts that it writes. Parameters named in `held` arrive as a
    `derived.Held` in place of an array. `converting` takes specs that differ from the planner's in dtype, and
    gives a `run` that converts those operands as it goes, or None.
    """

    run: Run
    inputs: Mapping[str, Spec] = field(default_factory=dict)
    outputs: Sequence[Spec | None] | None = None
    held: Sequence[str] = ()
    converting: Callable[..., Run | None] | None = None


def row_major(**specs: Spec | None) -> dict[str, Spec]:
    """A kernel's `inputs` that ask for each of these, if given, in row-major order."""
    return {name: spec.row_major() for name, spec in specs.items() if spec is not None}


class Backend:
    """A set of planners. Lower ranks are asked first; `available` is asked only when one is needed.

    Where the host's memory is limited, `with_room(name of the op, kernel)` runs a kernel; see `headroom.py`.
    """

    def __init__(
        self,
        name: str,
        rank: int,
        available: Callable[[], bool] = lambda: True,
        device_type: str = "cpu",
        with_room: Callable[[str, Callable[[], Any]], Any] = with_room_for_team,
    ) -> None:
        self.name, self.rank, self.available, self.device_type = name, rank, available, device_type
        self.with_room = with_room
        self.general = rank >= GENERAL_RANK
        self.enabled = True
        self.planners: dict[str, list[Callable[..., Kernel | Run | None]]] = {}
        self.takes_empty: set[str] = set()
        BACKENDS.append(self)
        BACKENDS.sort(key=lambda backend: backend.rank)

    def planner(self, *op_names: str, empty: bool = False) -> Callable[[_Planner], _Planner]:
        self.takes_empty.update(op_names if empty else ())

        def register(planner: _Planner) -> _Planner:
            for name in op_names:
                self.planners.setdefault(name, []).append(planner)
            return planner

        return register

    def set_enabled(self, enabled: bool) -> None:
        self.enabled = enabled
        forget_plans()


BACKENDS: list[Backend] = []
ROUTINES: list[str] = []
PLAN_CACHES: list[Any] = []  # each has `clear`


def forget_plans() -> None:
    copier.cache_clear()
    for cache in PLAN_CACHES:
        cache.clear()


dtypes.on_default_change.append(forget_plans)
headroom.on_change.append(forget_plans)


@contextmanager
def only_backends(*names: str) -> Iterator[None]:
    """Run a block, on all threads, with just these backends and the reference."""
    before = {backend: backend.enabled for backend in BACKENDS}
    try:
        for backend in BACKENDS:
            backend.set_enabled(backend.general or backend.name in names)
        yield
    finally:
        for backend, enabled in before.items():
            backend.set_enabled(enabled)


def _specs_among(arguments: Sequence[Any]) -> list[Spec]:
    return [each for each in arguments if type(each) is Spec]


def device_among(arguments: Sequence[Any]) -> device:
    """Where a call runs: on the last accelerator that its specs name, if any."""
    where = CPU
    for spec in _specs_among(arguments):
        where = where if spec.on_host else spec.device
    return where


def choose(name: str, arguments: Sequence[Any], fast: bool = False) -> tuple[str, Kernel] | None:
    """The first backend that accepts the call, and its kernel. `fast` leaves out the reference."""
    where = device_among(arguments)
    if where is CPU:
        try:
            chosen = _ask("cpu", name, arguments, fast)
        except MemoryError:
            with HostMemory(name):
                raise
        largest = 0
        for spec in _specs_among(arguments):
            largest = max(largest, spec.numel)
        if chosen and type(chosen[1].run) is Native:
            native = chosen[1].run
            native.brief = largest <= _BRIEF_ELEMENTS
        elif chosen and largest >= _LARGE_ELEMENTS and not hasattr(chosen[1].run, "otherwise"):  # `Prepared`
            return chosen[0], replace(chosen[1], run=partial(_run_large, HostMemory(name), chosen[1].run))
        return chosen
    bound = type_of(where).bound
    chosen = bound(where.index, _ask)(where.type, name, arguments, fast)
    return chosen and (chosen[0], replace(chosen[1], run=bound(where.index, chosen[1].run)))


def routine(name: str) -> Callable[..., Run]:
    """Declare a kernel that is no op: the core, or another kernel, runs it on arrays.

    Backends plan it as they plan an op. What this returns gives its `run` for some specs.
    """
    ROUTINES.append(name)

    def planned(*specs: Spec) -> Run:
        chosen = choose(name, specs)
        assert chosen is not None
        return chosen[1].run

    return planned


def second_choice(name: str, first: Backend, parameters: Sequence[str], arguments: Sequence[Any]) -> Run:
    """What would run a call on the CPU without `first`, for a kernel that gives up once it sees the values.

    It takes what that kernel was given. `parameters` names the leading arguments, which are tensors.
    """
    chosen = _ask("cpu", name, arguments, False, first)
    assert chosen is not None
    kernel, specs = chosen[1], dict(zip(parameters, arguments))
    assert all(out.laid_out_as(each) for each, out in zip(kernel.outputs or (), arguments[-1:]))
    layouts = {key: each for key, each in kernel.inputs.items() if not each.laid_out_as(specs[key])}

    def run(*values: Any) -> None:
        given = list(values)
        for at, key in enumerate(parameters):
            if key not in kernel.held:
                given[at] = getattr(given[at], "array", given[at])
            if key in layouts:
                given[at] = copier(specs[key], layouts[key])(given[at])
        kernel.run(*given)

    return run


def _run_large(memory: HostMemory, run: Run, *arguments: Any) -> Any:
    with memory:
        return run(*arguments)


def _run_limited(backend: Backend, name: str, run: Run, *arguments: Any) -> Any:
    with HostMemory(name):
        return backend.with_room(name, partial(run, *arguments))


def _ask(
    device_type: str, name: str, arguments: Sequence[Any], fast: bool, without: Backend | None = None
) -> tuple[str, Kernel] | None:
    empty = False
    for spec in _specs_among(arguments):
        empty = empty or not spec.numel
    for backend in BACKENDS:
        if backend.device_type != device_type or backend is without:
            continue
        if fast if backend.general else empty and name not in backend.takes_empty:
            continue
        if name in backend.planners and backend.enabled and backend.available():
            for planner in backend.planners[name]:
                if (kernel := planner(*arguments)) is not None:
                    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
                    if device_type == "cpu" and headroom.check_limits():
                        kernel = replace(
                            kernel, run=partial(_run_limited, backend, name, kernel.run), converting=None
                        )
                    return backend.name, kernel
    return None


def copy_kernel(source: Spec, target: Spec) -> tuple[str, Run]:
    """The backend that copies between two specs, and its `run(array, target, result)`."""
    chosen = choose("copy", (source, target, target))
    assert chosen is not None
    return chosen[0], chosen[1].run


@lru_cache(CACHE_SIZE)
def copier(source: Spec, target: Spec, name: str = "reorder") -> Callable[..., Array]:
    """What copies an array of one spec into a new array of another, for the core's own needs."""
    (backend, run), allocate = copy_kernel(source, target), allocator(target)

    def copy(array: Array, reason: str = "the consumer needs another layout or dtype") -> Array:
        start, result = time.perf_counter(), allocate()
        launch(run, [array, target, result])
        for interpreter in current_mode().interpreters:
            interpreter.copied(name, backend, source, target, reason, start)
        return result

    return copy
