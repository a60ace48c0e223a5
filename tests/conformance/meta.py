"""PyTorch's `op_db` and `module_db` on the meta device: `python -m tests.conformance.meta [patterns]`.

What PyTorch runs on meta must run here, forward and backward, with the shapes, dtypes and strides of the CPU,
and draw no random number. On the CPU, no result may depend on the default device.
"""

import argparse
import contextlib
import itertools
import warnings
from fnmatch import fnmatchcase
from types import SimpleNamespace

import torch

import eagerflow
from tests.conformance import modules, ops
from tests.conformance.compare import (
    ABSENT,
    PASS,
    RAISES,
    WRONG,
    Mismatch,
    Result,
    converted,
    mapped,
    tensors_in,
)

NAMES = [name for name in sorted(ops.ENTRIES) if not name.startswith(("_", "masked."))]
DTYPES = torch.float32, torch.int64, torch.bfloat16, torch.complex64


def _to_meta(library, convert):
    def to_meta(value):
        if not isinstance(value, torch.Tensor):
            return (
                "meta" if isinstance(value, (str, torch.device)) and str(value) == "cpu" else convert(value)
            )
        count = value.untyped_storage().nbytes() // value.itemsize
        whole = library.empty(count, dtype=convert(value.dtype), device="meta")
        window = whole.as_strided(tuple(value.shape), value.stride(), value.storage_offset())
        return window.detach().requires_grad_(value.requires_grad)

    return to_meta


def _facts(call, backward):
    """Of the outputs, and of the gradients if they are wanted."""
    outputs = tensors_in(call.output)
    facts = [
        (
            each.shape,
            each.dtype,
            each.numel() and [step for step, size in zip(each.stride(), each.shape) if size > 1],
        )
        for each in outputs
    ]
    recorded = [each for each in outputs if each.requires_grad]
    if backward and recorded and call.leaves:
        seeds = [call.library.ones_like(each) for each in recorded]
        gradients = call.library.autograd.grad(recorded, call.leaves, seeds, allow_unused=True)
        facts += [(each.shape, each.dtype) for each in gradients if each is not None]
    return facts


def _check_call(run, convert):
    """`run(library, convert, surroundings)` makes one call, and runs it inside `surroundings`."""
    plain = contextlib.nullcontext()
    if (on_cpu := ops._or_none(lambda: run(eagerflow, convert, plain))) is None:
        return
    expected = ops._or_none(lambda: _facts(on_cpu, True))
    backward, expected = expected is not None, expected or _facts(on_cpu, False)
    if on_cpu.inputs:
        undisturbed = run(eagerflow, convert, eagerflow.device("meta"))
        with eagerflow.device("meta"):
            if _facts(undisturbed, backward) != expected or any(
                t.is_meta for t in tensors_in(undisturbed.output)
            ):
                raise Mismatch("the default device changes the result")
    if (theirs := ops._or_none(lambda: run(torch, _to_meta(torch, ops._same), plain))) is None:
        return
    backward = backward and ops._or_none(lambda: _facts(theirs, True)) is not None
    state = eagerflow.get_rng_state()
    ours = run(eagerflow, _to_meta(eagerflow, convert), plain)
    devices = [[each.device.type for each in tensors_in(call.output)] for call in (ours, theirs)]
    if devices[0] != devices[1]:
        raise Mismatch(f"expected results on {devices[1]}, got {devices[0]}")
    if (facts := _facts(ours, backward)) != expected[: None if backward else len(facts)]:
        raise Mismatch(f"expected {expected}, got {facts}")
    if "meta" in devices[0] and not eagerflow.equal(state, eagerflow.get_rng_state()):
        raise Mismatch("random numbers were drawn")


def _inside(surroundings, function):
    def call(*arguments, **keywords):
        with surroundings:
            return function(*arguments, **keywords)

    return call


def _op_calls(name, most):
    entry = ops.ENTRIES[name]
    variants = [each for each in ops._variants(entry) if each[0] in ("function", "in place")]
    for _, sample in itertools.islice(ops._samples(entry, DTYPES, False), most):
        for _, theirs, ours in variants:

            def run(library, convert, surroundings, functions=(theirs, ours), sample=sample):
                function = _inside(surroundings, functions[library is eagerflow])
                return ops._Call(library, function, convert, sample, None)

            yield run, converted


def _module_calls(name, most):
    for sample, dtype, training in itertools.islice(modules._samples(modules.ENTRIES[name]), most):

        def run(library, convert, surroundings, sample=sample, dtype=dtype, training=training):
            with library.device(convert("cpu")):
                built = mapped(convert, (sample.constructor_input.args, sample.constructor_input.kwargs))
                module = getattr(library.nn, name)(*built[0], **built[1]).to(convert("cpu"), convert(dtype))
            given = SimpleNamespace(
                input=sample.forward_input.args, args=(), kwargs=sample.forward_input.kwargs
            )
            forward = _inside(
                surroundings, lambda values, **keywords: module.train(training)(*values, **keywords)
            )
            call = ops._Call(library, forward, convert, given, None)
            call.leaves += module.parameters()
            return call

        yield run, lambda value: value if isinstance(value, str) else modules._argument(value)


def check(name, most=None):
    """The result of one op or module, over its first `most` samples."""
    is_op = name in ops.ENTRIES
    if not (ops._variants(ops.ENTRIES[name]) if is_op else hasattr(eagerflow.nn, name)):
        return Result(name, ABSENT)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number, call in enumerate((_op_calls if is_op else _module_calls)(name, most)):
            try:
                _check_call(*call)
            except Exception as error:
                return Result(
                    name, WRONG if isinstance(error, Mismatch) else RAISES, f"call {number}: {error!r}"
                )
    return Result(name, PASS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'linalg.*' or '*Loss'")
    patterns = parser.parse_args().patterns
    chosen = (name for name in NAMES + modules.NAMES if any(fnmatchcase(name, glob) for glob in patterns))
    return ops.report(map(check, chosen))


if __name__ == "__main__":
    raise SystemExit(main())
