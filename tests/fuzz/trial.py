"""One case with one seed, on the reference backend and on the fast ones."""

import random
import traceback
from typing import NamedTuple

import numpy as np

import eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
from tests.fuzz.cases import CASES, Poison
from tests.fuzz.draw import Draw

_REFUSALS = RuntimeError, ValueError, IndexError, TypeError, OverflowError, MemoryError, AssertionError
_BOTH = "native", "onednn"
_BACKENDS = _BOTH, _BOTH, ("onednn",), _BOTH, _BOTH, ("native",), _BOTH  # by round
_EXTREMES = [sign * size for sign in (1, -1) for size in (0.0, 1e-30, 88.5, 104.0, 1e10)]
_NOISE = 20  # times what jitter changes is put down to rounding


class Result(NamedTuple):
    dtype: ef.dtype
    values: np.ndarray


def _results(case, draw):
    """The outputs, then the gradients, then the inputs, which must not have been written."""
    if case.elementwise:  # in a sum these would drown the other terms
        draw.poisons += _EXTREMES
    outputs = case.call(draw)
    outputs = [outputs] if isinstance(outputs, ef.Tensor) else [each for each in outputs if each is not None]
    leaves, recorded = list(draw.leaves), [each for each in outputs if each.requires_grad]
    if recorded and leaves:
        draw.wild = False
        slopes = [draw.tensor(each.shape, dtype=each.dtype, grad=False) for each in recorded]
        outputs += [
            each for each in ef.autograd.grad(recorded, leaves, slopes, allow_unused=True) if each is not None
        ]
    arrays = [
        (each.detach().float() if each.dtype is ef.bfloat16 else each.detach()).numpy()
        for each in outputs + leaves
    ]
    return [Result(each.dtype, array) for each, array in zip(outputs + leaves, arrays)]


def _outcome(case, draw, backends):
    with only_backends(*backends):
        ef.manual_seed(0)
        try:
            return _results(case, draw)
        except Exception as error:
            return error


def _disagreement(case, draw, actual, expected, jittered):
    """Why one result is not the reference's, or None. `jittered` is called only if it might excuse it."""
    if actual.dtype is not expected.dtype or actual.values.shape != expected.values.shape:
        return f"{actual.dtype}{actual.values.shape}, not {expected.dtype}{expected.values.shape}"
    got, want = actual.values, expected.values
    if np.array_equal(got, want, equal_nan=True):
        return None
    wrong = got != want
    if actual.dtype.is_floating_point and case.tolerance:
        finite, wanted_finite = np.isfinite(got), np.isfinite(want)
        poisoned = {
            Poison.SAME: ~(finite & wanted_finite) & wrong & ~(np.isnan(got) & np.isnan(want)),
            Poison.PLACES: finite != wanted_finite,
            Poison.SPREADS: finite & ~wanted_finite if draw.poisoned else finite != wanted_finite,
        }[case.poison]
        sizes = np.where(wanted_finite, abs(want), 0).astype(np.float64)
        tolerance = max(case.tolerance, 2 * ef.finfo(actual.dtype).eps, 2 * ef.finfo(draw.dtype).eps)
        error = np.where(finite & wanted_finite, abs(got.astype(np.float64) - want), 0)
        error -= tolerance * (1 + (sizes if case.elementwise else sizes.max()))
        if (error > 0).any() and (moved := jittered()) is not None:
            noise = np.nan_to_num(abs(moved.values.astype(np.float64) - want), posinf=0)
            error -= _NOISE * (noise if case.elementwise else noise.max())
        wrong = poisoned | (error > 0)
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return f"{wrong.sum()} of {wrong.shape} differ; at {first}, {got[first]}, not {want[first]}"


def _fault(case, seed, draw, actual, expected):
    for each in (actual, expected):
        if isinstance(each, Exception) and not (isinstance(each, _REFUSALS) and str(each)):
            return "".join(traceback.format_exception(each, limit=-3))
    if isinstance(actual, MemoryError) or isinstance(
        expected, MemoryError
    ):  # backends need different amounts
        return None
    if isinstance(actual, Exception) != isinstance(expected, Exception):
        who, error = ("fast", actual) if isinstance(actual, Exception) else ("reference", expected)
        return f"only the {who} backend raised " + "".join(traceback.format_exception(error, limit=-2))
    if isinstance(actual, Exception):
        return None
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):

        def jittered(index=index):
            results = _outcome(case, Draw(seed, jitter=True), ())
            return None if isinstance(results, Exception) else results[index]

        if (why := _disagreement(case, draw, got, want, jittered)) is not None:
            return f"result {index}: {why}"
    return None


def run(case, seed, fence, reach):
    """A report of what went wrong, or None."""
    setting, turn = random.Random(f"setting {seed}"), seed // len(CASES)
    backends, threads = case.backends or _BACKENDS[turn % len(_BACKENDS)], setting.choice([1, 2, 3, 7])
    reach.isa, fence.after = reach.isas[(turn + seed % len(CASES)) % len(reach.isas)], setting.random() < 0.8
    ef.set_num_threads(threads)
    draw = Draw(seed)
    expected, actual = _outcome(case, draw, ()), _outcome(case, Draw(seed), backends)
    with np.errstate(all="ignore"):
        fault = _fault(case, seed, draw, actual, expected)
    return (
        fault and f"{'+'.join(backends)}, {reach.isa}, {threads} threads: {fault}\n  drawn: {draw.story[:40]}"
    )
