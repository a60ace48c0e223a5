"""Attention on float32, in blocks that never hold the whole matrix of scores."""

from __future__ import annotations

import struct
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel
from eagerflow._core.memory.pool import Array, address, allocate
from eagerflow._core.threads import team_size
from eagerflow._core.values.dtype import float32
from eagerflow._core.values.spec import Spec, contiguous_spec

# Up to this many queries, as in decoding against a cache, go one by one: a block would be mostly padding.
_FEW_QUERIES = 3


def _adjacent_features(**specs: Spec | None) -> dict[str, Spec]:
    """The layouts in which the kernels read their inputs: any strides but the last."""
    present = {name: spec for name, spec in specs.items() if spec is not None}
    return {name: s if s.strides[3] == 1 or s.shape[3] == 1 else s.like() for name, s in present.items()}


def _problem(layouts: dict[str, Spec], causal: bool, scale: float, gain: float) -> bytes:
    (batch, heads, queries, features), value = layouts["query"].shape, layouts["value"].shape
    fields = [batch, heads, value[1], queries, value[2], features, value[3], causal]
    for name in ("query", "key", "value", "bias", "output", "grad", "grad_query", "grad_key", "grad_value"):
        fields += layouts[name].strides[:3] if name in layouts else (0, 0, 0)
    return struct.pack("35q2f", *fields, scale, gain)


def _launch(kernel: Any, problem: bytes, floats: int, tasks: int, *arrays: Array | None) -> None:
    threads = team_size()
    scratch = allocate(contiguous_spec((floats * min(threads, tasks),), float32))
    kernel(problem, *[None if each is None else address(each) for each in arrays], address(scratch), threads)


@native.planner("attention")
def _(query: Spec, key: Spec, value: Spec, bias: Spec | None, kept: Spec | None, *rest: Any) -> Kernel | None:
    if query.dtype is not float32:
        return None
    causal, scale, gain, recorded, output, _ = rest
    inputs = _adjacent_features(query=query, key=key, value=value, bias=bias)
    problem = _problem({**inputs, "output": output}, causal, scale, gain)
    tasks = query.numel // query.shape[3]
    if query.shape[2] <= _FEW_QUERIES and kept is None and not recorded:
        by_rows, room = library.function("attention_by_rows"), sum(value.shape[2:])
        return Kernel(lambda *given: _launch(by_rows, problem, room, tasks, given[-2], *given[:4]), inputs)
    forward = library.function("attention")
    floats = library.function("attention_scratch")(problem, False)
    return Kernel(lambda *given: _launch(forward, problem, floats, tasks, *given[-2:], *given[:5]), inputs)


@native.planner("attention_backward")
def _(grad: Spec, query: Spec, key: Spec, value: Spec, bias: Spec | None, *rest: Any) -> Kernel | None:
    if query.dtype is not float32:
        return None
    _, output, statistics, causal, scale, gain, *results = rest
    inputs = _adjacent_features(grad=grad, query=query, key=key, value=value, bias=bias, output=output)
    outputs = dict(zip(("grad_query", "grad_key", "grad_value"), results))
    problem, tasks = _problem(inputs | outputs, causal, scale, gain), key.shape[0] * key.shape[1]
    backward = library.function("attention_backward")
    floats = library.function("attention_scratch")(problem, True)
    return Kernel(
        lambda *given: _launch(backward, problem, floats, tasks, *given[-3:], *given[:8]),
        {**inputs, "statistics": statistics.like()},
    )
