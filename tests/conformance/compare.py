"""Carrying PyTorch's samples over to eagerflow, and comparing what comes back."""

import dataclasses
import math
import types
from dataclasses import dataclass

import numpy as np
import torch

import eagerflow

PASS, ABSENT, RAISES, WRONG = "pass", "absent", "raises", "WRONG"
# Relative and absolute alike, by the number of bits in a real element.
TOLERANCES = {64: 1e-7, 32: 2e-5, 16: 1e-2}
# Beyond them, a float32 result may be this many times as far from the float64 one as PyTorch's is.
ROUNDING_FACTOR = 8


@dataclass(frozen=True)
class Result:
    """How one entry of a database fared, and its first failure."""

    name: str
    status: str
    detail: str = ""


class Mismatch(AssertionError):
    """eagerflow returned something other than what PyTorch did."""


def mapped(function, value):
    """`value` with `function` applied to whatever its lists, tuples and dicts hold."""
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    if isinstance(value, (list, tuple)) and not isinstance(value, (torch.Size, eagerflow.Size)):
        return (list if isinstance(value, list) else tuple)(mapped(function, each) for each in value)
    return function(value)


def tensors_in(value):
    found = []
    mapped(lambda each: isinstance(each, (torch.Tensor, eagerflow.Tensor)) and found.append(each), value)
    return found


def dtype_name(dtype):
    return str(dtype).rpartition(".")[2]


def as_array(tensor):
    tensor = tensor.detach().to_dense()
    if isinstance(tensor, torch.Tensor):
        tensor = tensor.resolve_conj().resolve_neg()
    return (tensor.float() if dtype_name(tensor.dtype) == "bfloat16" else tensor.clone()).numpy()


def copied(library, tensor):
    """A leaf of `library` with a PyTorch tensor's values, strides and offset, on memory of its own."""
    if tensor.layout is not torch.strided:
        return _sparse_copy(library, tensor.detach()).requires_grad_(tensor.requires_grad)
    source, dtype = tensor.detach().resolve_conj().resolve_neg(), getattr(library, dtype_name(tensor.dtype))
    memory = torch.empty(0, dtype=source.dtype).set_(source.untyped_storage())
    if source.numel() and (
        memory.numel() != source.numel() or source.stride() != _dense_strides(source.shape)
    ):
        whole = library.tensor(as_array(memory), dtype=dtype)
        copy = whole.as_strided(tuple(source.shape), source.stride(), source.storage_offset()).detach()
    else:
        copy = library.tensor(as_array(source).copy(), dtype=dtype)
    return copy.requires_grad_(tensor.requires_grad)


def _sparse_copy(library, tensor):
    if tensor.is_sparse:
        parts = (copied(library, each) for each in (tensor._indices(), tensor._values()))
        return library.sparse_coo_tensor(*parts, tuple(tensor.shape), is_coalesced=tensor.is_coalesced())
    by_rows = tensor.layout in (torch.sparse_csr, torch.sparse_bsr)
    names = ("crow_indices", "col_indices") if by_rows else ("ccol_indices", "row_indices")
    parts = (copied(library, getattr(tensor, name)()) for name in (*names, "values"))
    layout = getattr(library, dtype_name(tensor.layout))
    return library.sparse_compressed_tensor(*parts, tuple(tensor.shape), layout=layout)


def _dense_strides(shape):
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def rebound(function):
    """A Python function of PyTorch's test suite, with `torch` meaning eagerflow."""
    names = {"torch": eagerflow, "Tensor": eagerflow.Tensor, "wrapper_set_seed": _call}
    copy = types.FunctionType(
        function.__code__, function.__globals__ | names, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _call(function, *arguments, **keywords):
    return function(*arguments, **keywords)


def is_test_helper(value):
    return isinstance(value, types.FunctionType) and value.__module__.startswith("torch.testing")


def converted(value):
    """eagerflow's counterpart of one argument."""
    if isinstance(value, torch.Tensor):
        return copied(eagerflow, value)
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(eagerflow, dtype_name(value))
    if isinstance(value, torch.device):
        return eagerflow.device(str(value))
    if isinstance(value, torch.Size):
        return eagerflow.Size(value)
    if isinstance(value, torch.nn.LinearCrossEntropyOptions):
        return eagerflow.nn.LinearCrossEntropyOptions(*map(converted, dataclasses.astuple(value)))
    if isinstance(value, torch.nn.Module):
        settings = {name: getattr(value, name) for name in value.__constants__}
        return getattr(eagerflow.nn, type(value).__name__)(*settings.values())
    return rebound(value) if is_test_helper(value) else value


def compare(what, actual, expected, exact=None):
    """Raise Mismatch unless the two agree. `exact()` gives PyTorch's result in float64, or None."""
    if isinstance(expected, torch.Tensor):
        _compare_tensors(what, actual, expected, exact)
    elif isinstance(expected, (list, tuple)):
        if not isinstance(actual, (list, tuple)) or len(actual) != len(expected):
            raise Mismatch(f"{what}: expected {len(expected)} results, got {actual!r}")
        for at, (ours, theirs) in enumerate(zip(actual, expected)):
            compare(f"{what}[{at}]", ours, theirs, exact and (lambda at=at: (exact() or {at: None})[at]))
    elif type(actual) is not type(expected) or actual != expected:
        raise Mismatch(f"{what}: expected {expected!r}, got {actual!r}")


def _compare_tensors(what, actual, expected, exact):
    if not isinstance(actual, eagerflow.Tensor):
        raise Mismatch(f"{what}: expected a tensor, got {actual!r}")
    described = [
        (tuple(each.shape), *map(dtype_name, (each.dtype, each.layout))) for each in (expected, actual)
    ]
    if described[0] != described[1]:
        raise Mismatch(f"{what}: expected {described[0]}, got {described[1]}")
    ours, theirs = as_array(actual), as_array(expected)
    agree = ours == theirs
    if theirs.dtype.kind in "fc" and not agree.all():
        tolerance = TOLERANCES[torch.finfo(expected.dtype).bits]
        with np.errstate(all="ignore"):
            agree = np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True)
            if not agree.all() and exact and (truth := exact()) is not None and truth.shape == theirs.shape:
                truth = as_array(truth)
                errors = np.abs(theirs - truth)
                slack = ROUNDING_FACTOR * errors.max(where=np.isfinite(errors), initial=0)
                agree |= np.isclose(ours, truth, tolerance, tolerance + slack)
    if not agree.all():
        at = tuple(np.argwhere(~agree)[0].tolist())
        raise Mismatch(
            f"{what}: {np.sum(~agree)} of {agree.size} differ; at {at} expected {theirs[at]}, got {ours[at]}"
        )
