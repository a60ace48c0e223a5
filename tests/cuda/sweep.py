"""PyTorch's `op_db` on "cuda": values against the CPU, and autocast's dtypes against PyTorch's.

PyTorch needs no GPU for the second, since its fake tensors can be on any device.
"""

import itertools
import warnings

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import eagerflow as ef
from tests.conformance import ops
from tests.conformance.compare import converted, dtype_name, tensors_in

NAMES = [name for name in ops.NAMES if not name.startswith(("_", "masked.", "sparse."))]
DTYPES = torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool, torch.complex64
TOLERANCES = {ef.bfloat16: 5e-2, ef.float16: 1e-2, ef.float64: 1e-6}
# Their values are unset, or fixed only up to a sign or an order.
_ANY_VALUES = ("empty", "eig", "svd", "qr", "pca_lowrank", "resize", "topk", "kthvalue", "median", "mode")


def _is_cpu(value):
    return isinstance(value, (str, torch.device)) and str(value) == "cpu"


def _whole_storage(tensor):
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _moved(library, convert, move):
    """What converts an argument, and puts a tensor on "cuda" with its strides."""

    def argument(value):
        if not isinstance(value, torch.Tensor):
            return "cuda" if _is_cpu(value) else convert(value)
        tensor = convert(value)
        window = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return move(_whole_storage(tensor)).as_strided(*window).detach().requires_grad_(value.requires_grad)

    return argument


def _samples(entry, dtype, most):
    if dtype not in entry.supported_dtypes("cpu"):
        return []
    every = [each for _, each in itertools.islice(ops._samples(entry, (dtype,), False), 200)]
    small = [each for each in every if all(t.numel() < 2000 for t in tensors_in((each.input, each.args)))]
    return small[:: max(len(small) // most, 1)][-most:]


def _results(function, convert, sample):
    ef.manual_seed(0)
    call = ops._Call(ef, function, convert, sample, None)
    outputs = tensors_in(call.output)
    if (recorded := [each for each in outputs if each.requires_grad]) and call.leaves:
        seeds = [ef.randn(each.shape).to(each) for each in recorded]
        outputs += tensors_in(ef.autograd.grad(recorded, call.leaves, seeds, allow_unused=True))
    return [each.detach().cpu().to_dense().resolve_conj() for each in outputs]


def _function(name):
    return next(
        (each[1:] for each in ops._variants(ops.ENTRIES[name]) if each[0] == "function"), (None, None)
    )


def check_values(name, most):
    """What runs on the CPU must run on "cuda", forward and backward."""
    ours = _function(name)[1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in DTYPES if ours else ():
            for sample in _samples(ops.ENTRIES[name], dtype, most):
                if (expected := ops._or_none(lambda: _results(ours, converted, sample))) is None:  # noqa: B023
                    continue
                found = _results(ours, _moved(ef, converted, ef.Tensor.cuda), sample)
                for mine, theirs in zip(found, expected, strict=True):
                    _compare(name, mine, theirs, f"{name} in {dtype}, {sample.summary()}")


def _compare(name, found, expected, context):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), context
    if not any(each in name for each in _ANY_VALUES) and expected.numel():
        inexact = expected.dtype.is_floating_point or expected.dtype.is_complex
        error = TOLERANCES.get(expected.dtype, 1e-3) if inexact else 0
        scale = max(expected.abs().nan_to_num(0, 0).max().item(), 1) if inexact else 0
        options = {"rtol": error, "atol": error * scale, "equal_nan": True}
        ef.testing.assert_close(found, expected, **options, msg=lambda text: f"{context}: {text}")


def _halved(move, half):
    return lambda tensor: move(tensor.to(half) if dtype_name(tensor.dtype) == "float32" and half else tensor)


def _their_dtypes(function, sample, half):
    def fake(tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

    def convert(value):
        if not isinstance(value, torch.Tensor):
            return "cuda" if _is_cpu(value) else value
        return fake(value).to(half if half and value.dtype is torch.float32 else value.dtype)

    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode(), torch.no_grad():
            return _dtypes(ops._Call(torch, function, convert, sample, None))
    finally:
        torch.set_autocast_enabled("cuda", False)


def _dtypes(call):
    return [dtype_name(each.dtype) for each in tensors_in(call.output)]


def autocast_differences(name, most):
    """(the inputs' dtype, PyTorch's dtypes, ours) wherever the last two differ."""
    (theirs, ours), found = _function(name), set()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample, half in itertools.product(
            _samples(ops.ENTRIES[name], torch.float32, most) if ours else (), (0, 1)
        ):
            if not (expected := ops._or_none(lambda: _their_dtypes(theirs, sample, half and torch.float16))):  # noqa: B023
                continue
            convert = _moved(ef, converted, _halved(ef.Tensor.cuda, half and ef.float16))
            with ef.autocast("cuda"), ef.no_grad():
                got = ops._or_none(lambda: _dtypes(ops._Call(ef, ours, convert, sample, None)))  # noqa: B023
            if (got := got or ["an error"]) != expected:
                found.add(("float16" if half else "float32", *map(" ".join, (expected, got))))
    return found
