"""Run PyTorch's `module_db` against eagerflow: `python -m tests.conformance.modules [patterns] [-v]`."""

import argparse
import functools
import itertools
import traceback
import warnings
from fnmatch import fnmatchcase
from types import SimpleNamespace

import torch
from torch.testing._internal.common_modules import module_db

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
    mapped,
)
from tests.conformance.ops import _Call, _in_float64, _or_none, _same, compare_gradients, report

DTYPES = (torch.float32, torch.float64)
ENTRIES = {each.module_cls.__name__: each for each in module_db}
NAMES = sorted(ENTRIES)
# Every departure from a plain comparison, and its reason.
DEPARTURES = {
    "Transformer* MultiheadAttention": "Dropout is random, so its probability is set to 0.",
}


def _without_dropout(module):
    for each in module.modules():
        if type(each).__name__ == "Dropout":
            each.p = 0.0
        elif isinstance(getattr(each, "dropout", None), float):
            each.dropout = 0.0
    return module


def _argument(value):
    if getattr(torch.nn.functional, getattr(value, "__name__", ""), None) is value is not None:
        return getattr(eagerflow.nn.functional, value.__name__)
    if isinstance(value, torch.nn.TransformerEncoderLayer):  # its weights arrive with the state_dict
        attention = value.self_attn
        return eagerflow.nn.TransformerEncoderLayer(
            attention.embed_dim, attention.num_heads, value.linear1.out_features, value.dropout.p,
            _argument(value.activation), value.norm1.eps, attention.batch_first, value.norm_first,
            value.linear1.bias is not None,
        )  # fmt: skip
    return converted(value)


def _built(library, name, convert, sample, dtype, training):
    arguments, keywords = mapped(convert, (sample.constructor_input.args, sample.constructor_input.kwargs))
    module = getattr(library.nn, name)(*arguments, **keywords)
    return _without_dropout(module).to(convert(dtype)).train(training)


def _state(name, sample, dtype):
    """Weights and statistics moved off their initial ones and zeros, which would hide mistakes."""
    module = _built(torch, name, _same, sample, dtype, True)
    if ENTRIES[name].is_lazy:
        module(*sample.forward_input.args, **sample.forward_input.kwargs)
    state = module.state_dict()
    for key, value in state.items():
        if value.is_floating_point() and key != "_random_samples":
            state[key] = value + torch.rand_like(value) / 8
    return state


def _run(library, name, convert, sample, dtype, training, state):
    """One call of a fresh module. Its parameters count among the leaves."""
    module = _built(library, name, convert, sample, dtype, training)
    module.load_state_dict(mapped(convert, state))
    inputs = SimpleNamespace(input=sample.forward_input.args, args=(), kwargs=sample.forward_input.kwargs)
    call = _Call(library, lambda arguments, **keywords: module(*arguments, **keywords), convert, inputs, None)
    call.leaves += module.parameters()
    call.state = module.state_dict()
    return call


def _check_sample(name, sample, dtype, training):
    """Whether there was something to compare."""
    state = _or_none(lambda: _state(name, sample, dtype))
    expected = _or_none(lambda: _run(torch, name, _same, sample, dtype, training, state))
    if expected is None:
        return False
    actual = _run(eagerflow, name, _argument, sample, dtype, training, state)
    exact = functools.cache(
        lambda: _or_none(lambda: _run(torch, name, _in_float64, sample, dtype, training, state))
    )
    compare("output", actual.output, expected.output, lambda: exact() and exact().output)
    compare("input afterwards", actual.inputs, expected.inputs)
    compare("state_dict keys", list(actual.state), list(expected.state))
    compare("state afterwards", list(actual.state.values()), list(expected.state.values()))
    compare_gradients(actual, expected, exact)
    return True


def _samples(entry):
    """Where PyTorch says that the mode makes no difference, each dtype is tried in one mode."""
    pairs = itertools.product if entry.train_and_eval_differ else zip
    for dtype, training in pairs(DTYPES, (True, False)):
        torch.manual_seed(0)
        for sample in entry.module_inputs_func(entry, "cpu", dtype, requires_grad=True, training=training):
            if sample.forward_input is not None:
                yield sample, dtype, training


def _described(sample):
    def brief(value):
        return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else value

    parts = [(each.args, each.kwargs) for each in (sample.constructor_input, sample.forward_input)]
    return f"{sample.desc} {mapped(brief, parts)}".replace("torch.", "")


def check(name, verbose=False):
    """One module's result over all its samples. A wrong answer outranks an exception."""
    if not hasattr(eagerflow.nn, name):
        return Result(name, ABSENT)
    failure, compared = None, False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample, dtype, training in _samples(ENTRIES[name]):
            try:
                compared |= _check_sample(name, sample, dtype, training)
            except Exception as error:
                detail = f"{dtype}, training={training}: {error!r}\n    {_described(sample)}"
                if isinstance(error, Mismatch):
                    return Result(name, WRONG, detail)
                failure = failure or Result(name, RAISES, detail + f"\n{traceback.format_exc(-4)}" * verbose)
    return failure or (Result(name, PASS) if compared else Result(name, RAISES, "no sample could be run"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as '*Loss'")
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    options = parser.parse_args()
    chosen = (name for name in NAMES if any(fnmatchcase(name, glob) for glob in options.patterns))
    return report(check(name, options.verbose) for name in chosen)


if __name__ == "__main__":
    raise SystemExit(main())
