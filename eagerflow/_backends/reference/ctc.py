"""Connectionist temporal classification. A path's states are the labels with a blank around each."""

from __future__ import annotations

import numpy as np

from eagerflow._backends.reference.backend import kernel
from eagerflow._core.pool import Array


def _arrivals(emitted: Array, states: Array, first: Array, opening: Array) -> Array:
    """The log-probability of reaching each state at each step, before its emission.

    A sample's paths begin at step `first`, in the states where `opening` holds.
    """
    may_skip = np.where(states[:, 2:] != states[:, :-2], 0, -np.inf)
    arrivals, now = np.empty_like(emitted), np.full(states.shape, -np.inf)
    for step in range(len(emitted)):
        arrivals[step] = np.where((first == step)[:, None] & opening, 0, now)
        before = arrivals[step] + emitted[step]
        now = before.copy()
        now[:, 1:] = np.logaddexp(now[:, 1:], before[:, :-1])
        now[:, 2:] = np.logaddexp(now[:, 2:], before[:, :-2] + may_skip)
    return arrivals


@kernel
def ctc_loss(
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
    states = np.full((count, 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = labels
    samples, places = np.arange(count), np.arange(states.shape[1])
    running = (np.arange(steps)[:, None] < durations)[..., None]
    remaining = 2 * lengths[:, None] - places
    emitted = np.where(running & (remaining >= 0), input[:, samples[:, None], states], -np.inf).astype(
        np.float64
    )
    closing = (remaining == 0) | (remaining == 1)
    forward = _arrivals(emitted, states, np.zeros(count), places < 2) + emitted
    likelihood = np.logaddexp.reduce(np.where(closing, forward[durations - 1, samples], -np.inf), 1)
    likelihood[(durations == 0) & (lengths == 0)] = 0
    dropped = zero_infinity & (likelihood == -np.inf)
    out[...] = np.where(dropped, 0, -likelihood)
    if slopes is not None:
        backward = _arrivals(emitted[::-1, :, ::-1], states[:, ::-1], steps - durations, closing[:, ::-1])
        visits, totals = np.exp(forward + backward[::-1, :, ::-1] - likelihood[:, None]), np.exp(input)
        for place in places:
            totals[:, samples, states[:, place]] -= visits[:, :, place]
        totals[:, likelihood == -np.inf] = np.nan
        slopes[...] = np.where(running & ~dropped[:, None], totals, 0)


@kernel
def ctc_loss_backward(grad: Array, input: Array, slopes: Array, out: Array) -> None:
    np.multiply(slopes, grad[:, None], out=out)
