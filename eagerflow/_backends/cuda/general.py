"""Copies between devices, and the long tail: the reference kernels, which NumPy hands on to CuPy.

CuPy never turns its arrays into NumPy's unasked. So only a `host_kernel` runs on the host, and
`make test-cuda` shows any other that CuPy cannot follow.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from eagerflow._backends.cuda import faults, runtime
from eagerflow._backends.reference.backend import ON_HOST, reference
from eagerflow._core.dispatch.backends import (
    GENERAL_RANK,
    Backend,
    Kernel,
    Run,
    copier,
    copy_kernel,
)
from eagerflow._core.dispatch.op import KernelOp
from eagerflow._core.dispatch.registry import OPS
from eagerflow._core.locks import new_lock
from eagerflow._core.memory.pool import address_on, allocator
from eagerflow._core.mode import local, warn
from eagerflow._core.values.device import CPU, META, NoDataError
from eagerflow._core.values.spec import Spec

general = Backend("cuda", rank=GENERAL_RANK, device_type="cuda")

_in_use: deque[tuple[Any, Any]] = deque()
_lock = new_lock()


def keep_until_done(array: Any, stream: Any) -> None:
    """Keep memory from being reused until the work that is now on a stream is done."""
    event = runtime.cupy().cuda.Event(disable_timing=True)
    event.record(stream)
    with _lock:
        _in_use.append((event, array))
        release_finished()


def release_finished() -> None:
    with _lock:
        while _in_use and _in_use[0][0].done:
            _in_use.popleft()


def _mover(source: Spec, target: Spec) -> Callable[[Any, Any], None]:
    """What moves the bytes between two dense arrays of one layout."""
    cuda, both = runtime.cupy().cuda, source.device is not CPU and target.device is not CPU
    wait_for_source = runtime.CUDA.bound(source.device.index, lambda: cuda.get_current_stream().synchronize())

    def move(array: Any, out: Any) -> None:
        start, end, stream = address_on(array, source), address_on(out, target), cuda.get_current_stream()
        if both:
            wait_for_source()
        runtime.copy_bytes(end, start, target.nbytes)
        host, address = (array, start) if source.device is CPU else (out, end)
        if not both and local.mode.non_blocking and runtime.CUDA.is_pinned(address):
            keep_until_done(host, stream)
        elif source.device is not CPU:
            stream.synchronize()
            faults.check()
        elif runtime.CUDA.is_pinned(address):  # pageable memory has been read by now
            stream.synchronize()

    return move


@general.planner("copy")
def _plan_transfer(input: Spec, layout: Spec, out: Spec) -> Run | None:
    if input.is_number or input.device is out.device:
        return None
    if input.device is META:
        raise NoDataError("Cannot copy out of meta tensor")
    if not out.numel:
        return lambda input, layout, out: None
    arrived = out.compact()
    sent = arrived.on(input.device)
    gather = None if input.dtype is sent.dtype and input.laid_out_as(sent) else copier(input, sent)
    move = _mover(sent, arrived)
    if out.dense:
        return lambda input, layout, out: move(input if gather is None else gather(input), out)
    allocate, scatter = allocator(arrived), copy_kernel(arrived, out)[1]

    def run(input: Any, layout: Spec, out: Any) -> None:
        staged = allocate()
        move(input if gather is None else gather(input), staged)
        runtime.cupy().cuda.get_current_stream().synchronize()
        scatter(staged, layout, out)

    return run


def _as_numpy_would(run: Run) -> Run:
    errstate = runtime.cupyx().errstate

    def checked(*arguments: Any) -> None:
        try:
            with errstate(linalg="raise"):
                run(*arguments)
        except MemoryError as error:
            raise runtime.out_of_memory(error) from None

    return checked


def _through_the_host(name: str, run: Run) -> Run:
    inputs = next(len(op.parameters) for op in OPS if isinstance(op, KernelOp) and op.kernel_name == name)

    def on_host(*arguments: Any) -> None:
        warn(f"{name}: has no kernel for cuda, and runs on the host")
        copies = [each.get() if isinstance(each, runtime.cupy().ndarray) else each for each in arguments]
        faults.check()
        run(*copies)
        for out, result in zip(arguments[inputs:], copies[inputs:]):
            if out is not None:
                out[...] = np.asarray(result, like=out)

    return on_host


def _plan_reference(name: str, planner: Callable[..., Any], *arguments: Any) -> Kernel | None:
    if (found := planner(*arguments)) is None:
        return None
    kernel = found if isinstance(found, Kernel) else Kernel(found)
    run = _through_the_host(name, kernel.run) if name in ON_HOST else kernel.run
    return replace(kernel, run=_as_numpy_would(run))


for _name, _planners in reference.planners.items():
    for _planner in _planners:
        general.planner(_name)(functools.partial(_plan_reference, _name, _planner))
