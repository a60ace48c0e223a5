"""Connectionist temporal classification. A path's states are the labels with a blank around each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.memory.pool import Array


def _arrivals(emissions: Iterable[Array], states: Array, first: Array, opening: Array) -> Iterator[Any]:
    """For each step, the log-probability of reaching each state: before its emission, and after it.

    A sample's paths begin at step `first`, in the states where `opening` holds.
    """
    may_skip = np.where(states[:, 2:] != states[:, :-2], 0, -np.inf)
    now = np.full_like(states, -np.inf, np.float64)
    for step, emitted in enumerate(emissions):
        arrived = np.where((first == step)[:, None] & opening, 0, now)
        before = arrived + emitted
        yield arrived, before
        now = before.copy()
        now[:, 1:] = np.logaddexp(now[:, 1:], before[:, :-1])
        now[:, 2:] = np.logaddexp(now[:, 2:], before[:, :-2] + may_skip)


@kernel
def ctc_paths(
    input: Array,
    labels: Array,
    durations: Array,
    lengths: Array,
    blank: int,
    zero_infinity: bool,
    keep_slopes: bool,
    out: Array,
    slopes: Array | None,
) -> None:
    steps, count, _ = input.shape
    states = np.zeros((count, 2 * labels.shape[1] + 1), np.int64, like=input) + blank
    states[:, 1::2] = labels
    samples, places = np.arange(count, like=input), np.arange(states.shape[1], like=input)
    running = (np.arange(steps, like=input)[:, None] < durations)[..., None]
    remaining = 2 * lengths[:, None] - places
    closing = (remaining == 0) | (remaining == 1)

    def emitted(step: int) -> Array:
        return np.where(running[step] & (remaining >= 0), input[step, samples[:, None], states], -np.inf)

    # The one table of every step's states, which only the slopes need.
    visits = np.empty((0 if slopes is None else steps, *states.shape), like=input)
    final = np.full_like(states, -np.inf, np.float64)
    forwards = _arrivals(map(emitted, range(steps)), states, np.zeros_like(samples), places < 2)
    for step, (_, reached) in enumerate(forwards):
        final = np.where(running[step], reached, final)
        visits[step : step + 1] = reached
    likelihood = np.logaddexp(*[np.where(remaining == end, final, -np.inf).max(1) for end in (0, 1)])
    likelihood[(durations == 0) & (lengths == 0)] = 0
    dropped = zero_infinity & (likelihood == -np.inf)
    out[...] = np.where(dropped, 0, -likelihood)
    if slopes is not None:
        mirrored = (emitted(step)[:, ::-1] for step in reversed(range(steps)))
        backwards = _arrivals(mirrored, states[:, ::-1], steps - durations, closing[:, ::-1])
        for step, (arrived, _) in zip(reversed(range(steps)), backwards):
            visits[step] = np.exp(visits[step] + arrived[:, ::-1] - likelihood[:, None])
        totals = np.exp(input)
        for place in range(len(places)):
            totals[:, samples, states[:, place]] -= visits[:, :, place]
        totals[:, likelihood == -np.inf] = np.nan
        slopes[...] = np.where(running & ~dropped[:, None], totals, 0)


@kernel
def ctc_paths_backward(grad: Array, input: Array, slopes: Array, out: Array) -> None:
    np.multiply(slopes, grad[:, None], out=out)
