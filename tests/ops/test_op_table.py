"""Every row of the op table, against PyTorch and against the reference backend."""

import importlib
import itertools
import pkgutil

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._core.dispatch.backends import only_backends
from eagerflow._core.dispatch.entry import CALLS_BEFORE_A_TRACE
from tests import op_table
from tests.op_table import Constant, Uniform

TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-10}
ROWS = {
    f"{family.name}.{row.name}": row
    for family in pkgutil.iter_modules(op_table.__path__)
    for row in importlib.import_module(f"tests.op_table.{family.name}").ROWS
}
every_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def draw(source, dtype, rng, special):
    """The input's values, and whether it can have a gradient."""
    if isinstance(source, np.ndarray):
        return source, False
    if isinstance(source, Constant):
        return draw(source.source, dtype, rng, False)[0], False
    floating = dtype.startswith("float")
    if isinstance(source, Uniform):
        values = rng.uniform(source.low, source.high, source.shape)
    elif floating:
        values = rng.standard_normal(source)
    else:
        values = rng.integers(-9 if dtype.startswith("int") else 0, 2 if dtype == "bool" else 10, source)
    values = np.array(values, dtype)
    if special and values.size:
        values.flat[rng.integers(0, values.size, 3)] = [np.inf, -np.inf, np.nan]
    return values, floating


def build(T, values, needs_grad, strided):
    """A leaf, and the input made of it: itself, or a reversed and offset view with gaps."""
    if not strided or values.ndim == 0:
        leaf = T.tensor(values, requires_grad=needs_grad)
        return leaf, leaf
    padded = np.zeros((*values.shape[::-1], 2), values.dtype)
    padded[..., 1] = values.T
    leaf = T.tensor(padded, requires_grad=needs_grad)
    return leaf, leaf[..., 1].permute(*reversed(range(values.ndim)))


def differentiate(T, outputs, leaves, again):
    outputs = [each for each in outputs if each.requires_grad]
    if not outputs:
        return [T.zeros(leaf.shape, dtype=leaf.dtype) for leaf in leaves]
    rng = np.random.default_rng(1)
    weights = [T.tensor(rng.standard_normal(tuple(each.shape))).to(each.dtype) for each in outputs]
    # Scaling by the output makes the incoming gradient depend on the input, as it does in a network.
    weights = [weight * (each.tanh() + 2) if again else weight for weight, each in zip(weights, outputs)]
    grads = T.autograd.grad(outputs, leaves, weights, create_graph=again, allow_unused=True)
    return [
        T.zeros(leaf.shape, dtype=leaf.dtype) if grad is None else grad for grad, leaf in zip(grads, leaves)
    ]


def run(T, row, sample, dtype, order, strided=False, special=False, seed=0):
    rng = np.random.default_rng(seed)
    drawn = [draw(source, dtype, rng, special) for source in sample]
    built = [build(T, values, order > 0 and differentiable, strided) for values, differentiable in drawn]
    result = row.function(T, *(input for _, input in built))
    found = list(result) if isinstance(result, (tuple, list)) else [result]
    results = {f"output {index}": each for index, each in enumerate(found)}
    leaves = [leaf for leaf, _ in built if leaf.requires_grad]
    for level in range(1, order + 1 if leaves else 0):
        found = differentiate(T, found, leaves, level < order)
        results |= {f"gradient {index} of order {level}": each for index, each in enumerate(found)}
    results |= {f"input {index} afterwards": input for index, (_, input) in enumerate(built)}
    return {name: each.detach().numpy() for name, each in results.items()}


def compare(ours, theirs, tolerance, context):
    assert ours.keys() == theirs.keys(), context
    for name, expected in theirs.items():
        actual, message = ours[name], f"{name}, {context}"
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
        if expected.dtype.kind == "f":
            error = TOLERANCE[expected.dtype.name] * tolerance
            scale = max(1.0, float(np.abs(expected[np.isfinite(expected)]).max(initial=0)))
            np.testing.assert_allclose(actual, expected, rtol=error, atol=error * scale, err_msg=message)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=message)


def check(row, dtypes, order, **variant):
    for dtype in dtypes:
        for number, sample in enumerate(row.samples):
            arguments = row, sample, dtype, order if dtype in op_table.FLOATS else 0
            context = f"sample {number} in {dtype}"
            ours = run(ef, *arguments, **variant)
            compare(ours, run(torch, *arguments, **variant), row.tolerance, f"{context}, against PyTorch")
            if dtype == "float32":
                with only_backends():
                    expected = run(ef, *arguments, **variant)
                compare(ours, expected, row.tolerance, f"{context}, against the reference backend")


@every_row
def test_values_and_gradients(row):
    check(row, row.dtypes, min(row.order, 1))


@every_row
def test_strided_inputs(row):
    check(row, row.dtypes[:1], min(row.order, 1), strided=True)


@every_row
def test_a_shortcut_serves_other_values(row):
    for sample, order in itertools.product(row.samples, {0, min(row.order, 1)}):
        arguments = ef, row, sample, row.dtypes[0], order if row.dtypes[0] in op_table.FLOATS else 0
        with ef.profiler.profile():  # which takes none
            expected = run(*arguments)
        for _ in range(CALLS_BEFORE_A_TRACE + 1):
            run(*arguments, seed=1)
        compare(run(*arguments), expected, row.tolerance, "by a shortcut")


def rows_where(condition):
    chosen = {name: row for name, row in ROWS.items() if condition(row)}
    return pytest.mark.parametrize("row", chosen.values(), ids=chosen)


@rows_where(lambda row: row.order > 1 and "float64" in row.dtypes)
def test_second_order(row):
    check(row, ["float64"], 2)


@rows_where(lambda row: row.special and "float32" in row.dtypes)
def test_nan_and_infinity(row):
    # With AVX-512, the GELU that PyTorch takes from oneDNN is NaN at infinity.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        check(row, ["float32"], int(row.special_gradients), special=True)


@rows_where(lambda row: row.backends)
def test_backend_that_runs(row):
    with ef.profiler.profile() as profiler:
        run(ef, row, row.samples[0], "float32", min(row.order, 1))
    ran = {(event.name, event.backend) for event in profiler.events()}
    present = ef.backends.onednn.is_available()
    assert ran >= {(name, backend if present else "native") for name, backend in row.backends.items()}
