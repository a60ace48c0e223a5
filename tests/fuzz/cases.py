"""Each case draws one call of the public API, and returns its results."""

import dataclasses
import functools
from collections.abc import Callable
from enum import Enum


class Poison(Enum):
    """How a result's NaN and infinities must agree with the reference's."""

    SAME = "the same values"
    PLACES = "the same places, since the order of a sum or a formula decides between NaN and infinity"
    SPREADS = "at least the same places, since a whole tile or window shares its arithmetic"


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    name: str
    call: Callable
    tolerance: float
    poison: Poison
    elementwise: bool  # the tolerance is relative to each element, not to the largest
    backends: tuple[str, ...] | None  # the fast ones, if they are not to take turns


CASES = []


def case(*variants, tolerance=2e-5, poison=Poison.SAME, elementwise=False, backends=None):
    """Registers `function(draw)`, or `function(variant, draw)` for each variant."""

    def register(function):
        named = [(f"{function.__name__}:{each}", functools.partial(function, each)) for each in variants]
        for name, call in named or [(function.__name__, function)]:
            CASES.append(Case(name, call, tolerance, poison, elementwise, backends))
        return function

    return register
