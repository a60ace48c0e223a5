"""Run PyTorch's `op_db` against eagerflow: `python -m tests.conformance.ops [patterns] [-v]`."""

import argparse
import collections
import functools
import traceback
import warnings
from fnmatch import fnmatchcase

import torch
from torch.testing._internal.common_methods_invocations import op_db

import eagerflow
from tests.conformance.compare import (
    ABSENT,
    PASS,
    RAISES,
    WRONG,
    Mismatch,
    Result,
    compare,
    converted,
    copied,
    is_test_helper,
    mapped,
    rebound,
    tensors_in,
)
from tests.conformance.exceptions import departures_of, is_excluded

DTYPES = (torch.float32, torch.float64, torch.int64)
ENTRIES = {f"{each.name}/{each.variant_test_name}".rstrip("/"): each for each in op_db}
NAMES = sorted(name for name in ENTRIES if not is_excluded(name))


def _find(root, path):
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), root)


def _method(name):
    return lambda input, *arguments, **keywords: getattr(input, name)(*arguments, **keywords)


def _in_place(name):
    def call(input, *arguments, **keywords):
        target = input.clone()
        if getattr(target, name)(*arguments, **keywords) is not target:
            raise Mismatch(f"{name} did not return its input")
        return target

    return call


def _with_inplace_flag(function):
    return lambda input, *arguments, **keywords: function(input.clone(), *arguments, **keywords, inplace=True)


def _variants(entry):
    """(label, PyTorch's callable, eagerflow's) for each way to call the op; none if it is absent."""
    found = _find(eagerflow, entry.name)
    if not callable(found):
        found = _find(eagerflow.Tensor, entry.name)
    if found is None:
        return []
    if is_test_helper(entry.op):
        found = rebound(entry.op)
    variants = [("function", entry.op, found)]
    # A method or an alias that is the very same function has nothing more to show.
    has_method = entry.method_variant is not None and callable(getattr(torch.Tensor, entry.name, None))
    if has_method and getattr(eagerflow.Tensor, entry.name, None) is not found:
        variants.append(("method", _method(entry.name), _method(entry.name)))
    if entry.inplace_variant is not None and hasattr(torch.Tensor, f"{entry.name}_"):
        variants.append(("in place", _in_place(f"{entry.name}_"), _in_place(f"{entry.name}_")))
    elif entry.inplace_variant is not None and entry.name.startswith("nn.functional."):
        variants.append(("inplace=True", _with_inplace_flag(entry.op), _with_inplace_flag(found)))
    for alias in entry.aliases or ():
        if _find(eagerflow, alias.name) not in (None, found):
            variants.append((alias.name, alias.op, _find(eagerflow, alias.name)))
    return variants


def _same(value):
    return copied(torch, value) if isinstance(value, torch.Tensor) else value


def _in_float64(value):
    if isinstance(value, torch.Tensor) and value.dtype is torch.float32:
        return value.detach().double().requires_grad_(value.requires_grad)
    return torch.float64 if value is torch.float32 else _same(value)


class _Call:
    """One call on fresh copies of a sample."""

    def __init__(self, library, function, convert, sample, through):
        self.library = library
        convert_once = _once_per_tensor(convert)
        arguments, keywords = mapped(convert_once, ((sample.input, *sample.args), sample.kwargs))
        self.inputs = tensors_in((arguments, keywords))
        self.leaves = [each for each in self.inputs if each.requires_grad]
        self.raw = function(*arguments, **keywords)
        self.output = through(library, self.raw, arguments, keywords) if through else self.raw

    def gradients(self, cotangents):
        """Of each leaf. An output that is not recorded adds nothing, so its omission shows as a mismatch."""
        pairs = [
            (output, copied(self.library, cotangent).to(output.dtype))
            for output, cotangent in zip(tensors_in(self.output), cotangents)
            if output.requires_grad and cotangent is not None
        ]
        found = [None] * len(self.leaves)
        if pairs:
            outputs, seeds = zip(*pairs)
            found = self.library.autograd.grad(outputs, self.leaves, seeds, allow_unused=True)
        return [
            self.library.zeros_like(leaf) if grad is None else grad for leaf, grad in zip(self.leaves, found)
        ]


def _once_per_tensor(convert):
    cached = functools.cache(lambda key: convert(seen[key]))
    seen = {}

    def convert_once(value):
        seen[id(value)] = value
        return cached(id(value))

    return convert_once


def _or_none(function):
    """What PyTorch refuses has nothing to be compared with."""
    try:
        return function()
    except Exception:
        return None


def _noise_like(output):
    if output.layout is torch.strided:
        return torch.randn_like(output)
    noise = output.detach().clone()
    (noise._values() if noise.is_sparse else noise.values()).normal_()
    return noise


def compare_gradients(actual, expected, exact):
    cotangents = [_noise_like(each) if each.requires_grad else None for each in tensors_in(expected.output)]
    gradients = expected.leaves and _or_none(lambda: expected.gradients(cotangents))
    if gradients:
        exact_gradients = functools.cache(lambda: _or_none(lambda: exact().gradients(cotangents)))
        compare("gradient", actual.gradients(cotangents), gradients, exact_gradients)


def _check_sample(theirs, ours, sample, through):
    """Whether there was something to compare."""
    expected = _or_none(lambda: _Call(torch, theirs, _same, sample, through))
    if expected is None:
        return False
    actual = _Call(eagerflow, ours, converted, sample, through)
    exact = functools.cache(lambda: _or_none(lambda: _Call(torch, theirs, _in_float64, sample, through)))
    compare("output", actual.output, expected.output, lambda: exact() and exact().output)
    for field in getattr(type(expected.raw), "__match_args__", ()):
        getattr(actual.raw, field)
    compare("input afterwards", actual.inputs, expected.inputs)
    compare_gradients(actual, expected, exact)
    return True


def _samples(entry, dtypes, extremes):
    supported = entry.supported_dtypes("cpu")
    only_complex = [torch.complex64] if dtypes is DTYPES and torch.complex64 in supported else []
    for dtype in [each for each in dtypes if each in supported] or only_complex:
        differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        generate = entry.reference_inputs if extremes else entry.sample_inputs
        torch.manual_seed(0)
        try:
            samples = list(generate("cpu", dtype, requires_grad=differentiable))
        except (ValueError, RuntimeError):
            if not extremes:
                raise
            samples = list(generate("cpu", dtype))  # some reference inputs cannot be made with gradients
        for sample in samples:
            if not extremes or all(each.numel() < 100_000 for each in tensors_in(sample.input)):
                yield dtype, sample


def _described(sample, values):
    def brief(value):
        return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else value

    parts = (sample.input, *sample.args), sample.kwargs
    return str(parts if values else mapped(brief, parts)).replace("torch.", "")


def check(name, dtypes=DTYPES, extremes=False, verbose=False, samples=_samples):
    """One op's result over all its samples. A wrong answer outranks an exception."""
    entry, departures = ENTRIES[name], departures_of(name)
    through = next((each.through for each in departures if each.through), None)
    variants = _variants(entry)
    if not variants:
        return Result(name, ABSENT)
    failure, compared = None, False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype, sample in samples(entry, dtypes, extremes):
            if any(each.without and each.without(sample) for each in departures):
                continue
            for adjust in filter(None, (each.adjust for each in departures)):
                adjust(sample)
            for label, theirs, ours in variants:
                try:
                    compared |= _check_sample(theirs, ours, sample, through)
                except Exception as error:
                    if failure and not isinstance(error, Mismatch):
                        continue
                    trace = traceback.format_exc(-4) if verbose and not isinstance(error, Mismatch) else ""
                    detail = (
                        f"{label}, {dtype}: {error!r}\n    {_described(sample, verbose)}\n{trace}".strip()
                    )
                    if isinstance(error, Mismatch):
                        return Result(name, WRONG, detail)
                    failure = Result(name, RAISES, detail)
    return failure or (Result(name, PASS) if compared else Result(name, RAISES, "no sample could be run"))


def report(results):
    """Print failures as they come, then a summary. Returns whether any was wrong."""
    names = collections.defaultdict(list)
    for result in results:
        names[result.status].append(result.name)
        if result.detail:
            print(f"{result.status:6} {result.name}: {result.detail}", flush=True)
    for status in (PASS, ABSENT, RAISES, WRONG):
        print(f"{status} ({len(names[status])}): {' '.join(names[status])}")
    return bool(names[WRONG])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="such as 'linalg.*'; 'div' has its variants"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show the values and the traceback")
    parser.add_argument("--dtypes", help="instead of float32,float64,int64")
    parser.add_argument("--extremes", action="store_true", help="PyTorch's larger set of reference inputs")
    options = parser.parse_args()
    dtypes = [getattr(torch, each) for each in options.dtypes.split(",")] if options.dtypes else DTYPES
    chosen = (
        name
        for name in NAMES
        if any(fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*") for glob in options.patterns)
    )
    return report(check(name, dtypes, options.extremes, options.verbose) for name in chosen)


if __name__ == "__main__":
    raise SystemExit(main())
