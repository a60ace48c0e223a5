"""Attention that never holds the whole matrix of scores: in float32, halves and small float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Kernel, Run
from eagerflow._core.launch import GIVEN, THREADS, Scratch
from eagerflow._core.values.dtype import HALVES, float32, float64
from eagerflow._core.values.spec import Spec

# Up to this many queries, as in decoding against a cache, go one by one: a block would be mostly padding.
_FEW_QUERIES = 3
_CACHE_LINE = 64


def _adjacent(spec: Spec) -> Spec:
    """The layout in which the kernels read an input: any strides but the last."""
    return spec if spec.strides[3] == 1 or spec.shape[3] == 1 else spec.like()


def _by_name(specs: Sequence[Spec | None]) -> dict[str, Spec]:
    names = "query", "key", "value", "bias", "output", "grad"
    return {name: spec for name, spec in zip(names, specs) if spec is not None}


@native.planner("attention")
def _(
    query: Spec, key: Spec, value: Spec, bias: Spec | None, kept: Spec | None, *rest: Any
) -> Kernel | Run | None:
    if query.dtype is not float32 and query.dtype not in HALVES:
        return None
    causal, scale, gain, recorded, output, _ = rest
    given = query, key, value, bias
    read = _adjacent(query), _adjacent(key), _adjacent(value), bias and _adjacent(bias)
    problem = library.planner("attention")(causal, scale, gain, *read, output, None, None, None, None)
    tasks = query.numel // query.shape[3]
    if query.shape[2] <= _FEW_QUERIES and kept is None and not recorded:
        scratch = Scratch(_CACHE_LINE, 4 * library.constant("attention_by_rows_scratch", problem), tasks)
        run = library.function("attention_by_rows").bound(problem, GIVEN[9], *GIVEN[:4], scratch, THREADS)
    else:
        scratch = Scratch(_CACHE_LINE, 4 * library.constant("attention_scratch", problem, False), tasks)
        run = library.function("attention").bound(problem, *GIVEN[9:11], *GIVEN[:5], scratch, THREADS)
    return run if read == given else Kernel(run, _by_name(read))


@native.planner("attention")
def _small_float64(
    query: Spec, key: Spec, value: Spec, bias: Spec | None, kept: Spec | None, *rest: Any
) -> Kernel | None:
    if query.dtype is not float64 or kept is not None:
        return None
    causal, scale, _, _, output, _ = rest
    read = _adjacent(query), _adjacent(key), _adjacent(value), bias and _adjacent(bias)
    if not (plan := library.planner("attention_float64")(causal, scale, *read, output)):
        return None
    scores = Scratch(key.itemsize * key.shape[2])
    run = library.function("attention_float64").bound(plan, scores, *GIVEN[9:11], *GIVEN[:4])
    return Kernel(run, _by_name(read))


@native.planner("attention_backward")
def _(grad: Spec, query: Spec, key: Spec, value: Spec, bias: Spec | None, *rest: Any) -> Kernel | None:
    if query.dtype is not float32 and query.dtype not in HALVES:
        return None
    _, output, statistics, causal, scale, gain, *results = rest
    read = [each and _adjacent(each) for each in (query, key, value, bias, output, grad)]
    if not (problem := library.planner("attention")(causal, scale, gain, *read, *results)):
        return None
    floats, tasks = library.constant("attention_scratch", problem, True), key.shape[0] * key.shape[1]
    run = library.function("attention_backward").bound(
        problem, *GIVEN[11:14], *GIVEN[:8], Scratch(_CACHE_LINE, 4 * floats, tasks), THREADS
    )
    return Kernel(run, {**_by_name(read), "statistics": statistics.like()})
