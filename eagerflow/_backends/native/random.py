"""Fills from the Philox stream."""

from __future__ import annotations

from functools import partial

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.memory.pool import Array, address
from eagerflow._core.threads import team_size
from eagerflow._core.values.spec import Spec


@native.planner("random_words")
def _plan_words(*specs: Spec) -> Run:
    fill = library.function("random_words")

    def run(seed: int, offset: int, layout: Spec, out: Array) -> None:
        fill(address(out), out.nbytes // 4, seed, offset, team_size())

    return run


def _plan_distribution(name: str, *specs: Spec) -> Run:
    fill = library.function(name)

    def run(seed: int, offset: int, first: float, second: float, layout: Spec, out: Array) -> None:
        fill(address(out), out.size, seed, offset, first, second, team_size())

    return run


for _name in ("random_uniform", "random_normal", "random_exponential"):
    native.planner(_name)(partial(_plan_distribution, _name))
