"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from eagerflow._core.values.tensor import Tensor

_DECREASE, _CURVATURE, _SHORTEST = 1e-4, 0.9, 1e-9


class Point(NamedTuple):
    """The objective at a distance `t` along the line."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where, within the bounds, the cubic through two points and their slopes is least."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    if a.t < b.t:
        mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        if (discriminant := mixed * mixed - a.slope * b.slope) >= 0:
            root = math.sqrt(discriminant)
            if denominator := b.slope - a.slope + 2 * root:
                t = b.t - (b.t - a.t) * (b.slope + root - mixed) / denominator
                if not math.isnan(t):
                    return min(max(t, low), high)
    return (low + high) / 2


def strong_wolfe(probe: Callable[[float], Point], start: Point, t: float, reach: float, tries: int) -> Point:
    """The best point found from `t` on, with `tries` further probes at most.

    `reach` is the largest element of the direction.
    """

    def too_high(point: Point) -> bool:  # also for a NaN loss, so that the search backs away from it
        return not point.loss <= start.loss + _DECREASE * point.t * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    def by_loss(a: Point, b: Point) -> tuple[Point, Point]:
        return (b, a) if b.loss < a.loss else (a, b)

    previous, point = start, probe(t)
    used = 0
    while used < tries:  # go outwards until a minimum lies between two points
        if too_high(point) or (used > 1 and point.loss >= previous.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        t = _cubic_minimum(previous, point, point.t + 0.01 * (point.t - previous.t), 10 * point.t)
        previous, point = point, probe(t)
        used += 1
    else:
        previous = start
    best, other = by_loss(previous, point)
    stalled = False
    for _ in range(used, tries):
        low, high = sorted((best.t, other.t))
        if (high - low) * reach < _SHORTEST:
            break
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        near_an_end = min(high - t, t - low) < margin
        if near_an_end and (stalled or not low < t < high):
            t, near_an_end = high - margin if high - t < t - low else low + margin, False
        stalled, point = near_an_end, probe(t)
        if too_high(point) or point.loss >= best.loss:
            best, other = by_loss(best, point)
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best
