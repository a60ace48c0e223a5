"""Half precision and autocast, on PyTorch's samples: `python -m tests.conformance.precision [patterns]`.

A half-precision result or gradient must be the float32 one, rounded once. Under autocast a call must
have PyTorch's dtypes, and the values of a call outside it on arguments that were cast first.
"""

import argparse
import collections
import functools
import itertools
import warnings
from fnmatch import fnmatchcase

import numpy as np
import torch

import eagerflow
from tests.conformance import modules, ops
from tests.conformance.compare import (
    PASS,
    WRONG,
    Mismatch,
    Result,
    as_array,
    converted,
    dtype_name,
    tensors_in,
)
from tests.conformance.exceptions import departures_of
from tests.conformance.ops import _Call, _or_none, _same

# Squares and products of the scaled samples overflow or underflow float16.
SCALINGS = [(torch.bfloat16, 1), (torch.float16, 1), (torch.float16, 200), (torch.float16, 1 / 4000)]
# Patterns, and why those entries are left out, or are held to less.
NOT_CHECKED = {
    "*multi_head_attention_forward *linear_cross_entropy* linalg.pinv/singular Transformer* "
    "MultiheadAttention LinearCross*": "Several functions, each of which is one op.",
    "complex": "There is no complex32.",
}
NOT_ROUNDED_ONCE = {
    "nextafter nan_to_num view": "The result depends on the dtype.",
    "*with_distance_loss": "The caller's distance function is an op of its own.",
    "take_along_dim": "It only moves data, and a broadcast's gradient is rounded after the gather's.",
}
OWN_AUTOCAST = {
    "cov corrcoef linalg.pinv* linalg.matrix_power LPPool3d LocalResponseNorm LSTM": (
        "PyTorch autocasts the ops inside them."
    ),
    "GRU GRUCell LSTMCell": "The state is float32, whatever it came as.",
    "*max_pool3d MaxPool3d": "PyTorch forgets to cast when it is asked for the indices.",
}


def _listed(name, table):
    return any(fnmatchcase(name, glob) for patterns in table for glob in patterns.split())


def _cast(*dtypes, scale=1):
    """What takes a sample's float32 tensors through these dtypes, and its dtype arguments to the last."""

    def cast(value):
        if isinstance(value, torch.Tensor) and value.dtype is torch.float32:
            scaled = value.detach() * scale
            return functools.reduce(torch.Tensor.to, dtypes, scaled).requires_grad_(value.requires_grad)
        return dtypes[-1] if value is torch.float32 else value

    return cast


def _require_rounded(what, actual, exact, half):
    for at, (ours, wide) in enumerate(zip(tensors_in(actual), tensors_in(exact), strict=True)):
        if ours.dtype is not wide.dtype and dtype_name(ours.dtype) != dtype_name(half):
            raise Mismatch(f"{what}[{at}]: got {ours.dtype}")
        got, wanted, rounded = (as_array(each) for each in (ours, wide, wide.to(ours.dtype)))
        agree = (got == rounded) | ((got != got) & (rounded != rounded))
        if not agree.all() and ours.dtype.is_floating_point:  # float32's own errors may tip a rounding
            largest = np.abs(wanted).max(where=np.isfinite(wanted), initial=0)
            agree |= np.abs(got - wanted) <= np.abs(rounded - wanted) + 1e-6 * largest
        if not agree.all():
            place = tuple(np.argwhere(~agree)[0].tolist())
            raise Mismatch(f"{what}[{at}]: at {place} expected {rounded[place]}, got {got[place]}")


def check_rounding(call, half, scale):
    """`call(library, cast)` runs one sample."""
    narrow = _or_none(lambda: call(eagerflow, _cast(half, scale=scale)))
    if narrow is None:
        return
    wide = call(eagerflow, _cast(half, torch.float32, scale=scale))
    _require_rounded("output", narrow.output, wide.output, half)
    if narrow.leaves:
        cotangents = [
            torch.randn(tuple(each.shape)).to(half) if each.dtype.is_floating_point else None
            for each in tensors_in(wide.output)
        ]
        if exact := _or_none(lambda: wide.gradients(cotangents)):
            _require_rounded("gradient", narrow.gradients(cotangents), exact, half)


def _dtypes(call):
    return [dtype_name(each.dtype) for each in tensors_in(call.output)]


def _identical(first, second):
    pairs = zip(tensors_in(first.output), tensors_in(second.output))
    return all(np.array_equal(as_array(a), as_array(b), equal_nan=True) for a, b in pairs)


def check_autocast(call, half, given, own_dtypes):
    """`given` is the dtype of the arguments."""
    with torch.autocast("cpu", half):
        theirs = _or_none(lambda: call(torch, _cast(given)))
    outside = {
        each: _or_none(functools.partial(call, eagerflow, _cast(given, each)))
        for each in (half, torch.float32)
    }
    try:
        with eagerflow.autocast("cpu", converted(half)):
            ours = call(eagerflow, _cast(given))
    except Exception as error:
        if outside[given] or (theirs and outside[torch.float32]):
            raise Mismatch(f"raises {error!r}") from None
        return
    is_empty = any(not each.numel() for each in ours.inputs)  # PyTorch then skips its checks of dtypes
    if theirs and not own_dtypes and not is_empty and _dtypes(ours) != _dtypes(theirs):
        raise Mismatch(f"expected {_dtypes(theirs)}, got {_dtypes(ours)}")
    candidates = [each for each in outside.values() if each and _dtypes(each) == _dtypes(ours)]
    if not any(_identical(ours, each) for each in candidates):
        raise Mismatch("something inside it was autocast")


def _op_calls(name):
    entry, departures = ops.ENTRIES[name], departures_of(name)
    through = next((each.through for each in departures if each.through and name.count("empty")), None)

    def call(functions, sample, library, cast):
        convert = _same if library is torch else converted
        return _Call(library, functions[library], lambda value: convert(cast(value)), sample, through)

    variants = ops._variants(entry)
    for _, sample in ops._samples(entry, (torch.float32,), False):
        if not any(each.without and each.without(sample) for each in departures):
            for adjust in filter(None, (each.adjust for each in departures)):
                adjust(sample)
            for label, theirs, ours in variants:
                described = functools.partial(ops._described, sample, False)
                yield label, described, functools.partial(call, {torch: theirs, eagerflow: ours}, sample)


def _module_calls(name):
    def call(sample, training, state, library, cast):
        convert = _same if library is torch else modules._argument
        return modules._run(
            library, name, lambda value: convert(cast(value)), sample, torch.float32, training, state()
        )

    for sample, dtype, training in modules._samples(modules.ENTRIES[name]):
        if dtype is torch.float32 and hasattr(eagerflow.nn, name):
            state = functools.cache(functools.partial(modules._state, name, sample, dtype))
            described = functools.partial(modules._described, sample)
            yield "module", described, functools.partial(call, sample, training, state)


def check(name, most=None):
    """One op's or module's result. With `most`, on so many of its calls, spread over its samples."""
    failures = collections.defaultdict(list)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        calls = list((_op_calls if name in ops.ENTRIES else _module_calls)(name))
        for label, described, call in calls[:: -(len(calls) // (most or len(calls) or 1) or 1)]:
            checks = {}
            if not _listed(name, NOT_ROUNDED_ONCE):
                for half, scale in SCALINGS:
                    checks[f"{dtype_name(half)} x {scale}"] = check_rounding, half, scale
            for half, lowered in itertools.product((torch.bfloat16, torch.float16), (False, True)):
                given = half if lowered else torch.float32
                key = f"{dtype_name(given)} under {dtype_name(half)} autocast"
                checks[key] = check_autocast, half, given, _listed(name, OWN_AUTOCAST)
            for key, (function, *arguments) in checks.items():
                try:
                    function(call, *arguments)
                except Exception as error:
                    failures[function].append(f"{label}, {key}: {error}\n    {described()}")
    detail = "\n  ".join(each[0] for each in failures.values())
    return Result(name, WRONG if failures else PASS, detail)


NAMES = [name for name in ops.NAMES + modules.NAMES if not _listed(name, NOT_CHECKED)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'linalg.*' or '*Loss'")
    parser.add_argument("--most", type=int, help="calls for each entry, instead of all")
    options = parser.parse_args()
    chosen = (name for name in NAMES if any(fnmatchcase(name, glob) for glob in options.patterns))
    return ops.report(check(name, options.most) for name in chosen)


if __name__ == "__main__":
    raise SystemExit(main())
