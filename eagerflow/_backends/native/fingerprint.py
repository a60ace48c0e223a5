"""The hash that shows whether memory was written behind the gate's back."""

from __future__ import annotations

from eagerflow._backends.native import library
from eagerflow._backends.native.backend import native
from eagerflow._core.dispatch.backends import Run
from eagerflow._core.threads import team_size
from eagerflow._core.values.spec import Spec


@native.planner("fingerprint")
def _(input: Spec) -> Run:
    fingerprint = library.function("fingerprint")
    return lambda array: fingerprint(array, array.nbytes, team_size())
