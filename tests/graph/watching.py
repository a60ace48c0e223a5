"""Seeing what a compiled call did."""

import eagerflow as ef
from eagerflow._core.values.storage import Pending


def is_pending(tensor):
    array = tensor._ef_memory.storage.array
    return type(array) is Pending and array.graph is not None


def kernels_of(function, *arguments):
    with ef.profiler.profile() as profile:
        function(*arguments)
    return [event.name for event in profile.events() if event.reason.startswith("compiled")]


def assert_as_eager(function, *arguments, calls=3, **tolerances):
    """The first call runs stepwise and the others by a program, with the same bits."""
    expected, compiled = function(*arguments), ef.compile(function)
    results = [compiled(*arguments) for _ in range(calls)]
    ef.testing.assert_close(results[0], expected, check_stride=True, **tolerances)
    for each in results[1:]:
        ef.testing.assert_close(each, results[0], rtol=0, atol=0, equal_nan=True, check_stride=True)
