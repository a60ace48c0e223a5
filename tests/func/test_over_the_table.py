"""Each row of the op table under transforms: `vmap` against a loop, and `jvp` against finite differences."""

import numpy as np
import pytest

import eagerflow as ef
from eagerflow import func
from tests.op_table import FLOATS
from tests.ops.test_op_table import ROWS, TOLERANCE, draw

SAMPLES = 3


def listed(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def inputs_of(sample, dtype, seed):
    """The tensors, and the positions of those that can have a gradient."""
    rng = np.random.default_rng(seed)
    drawn = [draw(source, dtype, rng, False) for source in sample]
    return [ef.tensor(values) for values, _ in drawn], [at for at, (_, able) in enumerate(drawn) if able]


def few_samples(row):
    """The three smallest that have elements. Rules do not depend on size, and the table holds the kernels."""
    sizes = [sum(each.numel() for each in inputs_of(sample, row.dtypes[0], 0)[0]) for sample in row.samples]
    order = sorted(range(len(sizes)), key=lambda at: (sizes[at] <= len(row.samples[at]), sizes[at]))
    return [row.samples[at] for at in order[:3] if at == order[0] or sizes[at] < 1000]


def pure(row):
    """The row's outputs, and then its inputs as it leaves them."""

    def function(*inputs):
        ef.manual_seed(0)
        inputs = [each.clone() for each in inputs]
        return (*listed(row.function(ef, *inputs)), *inputs)

    return function


def of_some(function, inputs, places):
    """A function of the inputs at some places, which gives the floating-point outputs."""

    def partial(*chosen):
        given = dict(zip(places, chosen))
        outputs = function(*[given.get(at, each) for at, each in enumerate(inputs)])
        return tuple(each for each in outputs if each.is_floating_point())

    return partial


def like(tensors, seed):
    rng = np.random.default_rng(seed)
    return tuple(ef.tensor(rng.standard_normal(tuple(each.shape)), dtype=each.dtype) for each in tensors)


def assert_close(found, expected, looser, error=0.0):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
        if theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs)
            continue
        own = max(error, looser * TOLERANCE.get(theirs.dtype.name, TOLERANCE["float32"]))
        scale = max(1.0, float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0)))
        np.testing.assert_allclose(ours, theirs, rtol=own, atol=own * scale)


def subsets(places):
    """All of them, and each alone."""
    return [places, *[[each] for each in places if len(places) > 1]]


def looped(function, inputs, dims):
    samples = [
        [each if dim is None else each[at] for each, dim in zip(inputs, dims)] for at in range(SAMPLES)
    ]
    return [ef.stack(each) for each in zip(*[function(*each) for each in samples])]


def batches(row, sample):
    """Inputs and their `in_dims`, for each choice of those to map."""
    dtype = row.dtypes[0]
    draws = [inputs_of(sample, dtype, seed) for seed in range(SAMPLES)]
    for mapped in subsets(list(range(len(sample)))) if sample else ():
        columns = enumerate(zip(*[inputs for inputs, _ in draws]))
        inputs = [ef.stack(each) if at in mapped else each[0] for at, each in columns]
        yield inputs, tuple(0 if at in mapped else None for at in range(len(sample))), draws[0][1]


def weighted(outputs):
    return sum((each * weight).sum() for each, weight in zip(outputs, like(outputs, 5)))


def pushed(function, primals):
    return lambda tangents: func.jvp(function, primals, tangents)[1]


def but(names, excluded):
    return pytest.mark.parametrize("name", [name for name in names if name not in excluded])


# These read values, or give shapes that depend on them, so `vmap` refuses them.
READING = [
    "aliases.from_numpy", "binning.bincount", "binning.histc", "binning.histogram", "elementwise.allclose",
    "grouped.encode", "index.get_by_last_masks", "index.get_of_scalar", "index.get_slice_by_tensor",
    "index.masked_select", "index.nonzero", "index.set_by_row_mask", "optimizer.clipping", "quantized.conv",
    "quantized.linear", "scan.unique", "shape.one_hot", "shape.repeat_interleave_by_counts",
]  # fmt: skip
# These use the tape or tensors from outside in ways of their own, or give statistics of their draws.
UNMAPPED = {
    *READING, "aliases.custom_function", "aliases.hook", "embedding.embedding_max_norm", "random.gamma",
    "shape.cat_out", "sparse.sparse_embedding",
}  # fmt: skip
# Differences say nothing at kinks, in lower precision, or where a row detaches: backward checks these.
NOT_SMOOTH = [
    "attention.few_causal_grouped", "attention.few_queries", "creation.as_tensor", "elementwise.heaviside",
    "elementwise.slopes_in_half", "elementwise.ties", "embedding.embedding_max_norm", "linalg.ormqr",
    "reduce.extremes_tied", "reduce.wide_sum", "scan.cumprod_with_zeros", "softmax.log_softmax_in_half",
    "softmax.softmax_in_half", "view.clone", "view.to", "normalization.batch_norm-training",
    "normalization.batch_norm-parameters_only",
]  # fmt: skip
# Transforms refuse to differentiate the values of a sparse tensor.
SPARSE = ["sparse.sampled_product", "sparse.sparse_amax", "sparse.sparse_amin", "sparse.sparse_product"]
DIFFERENTIABLE = [
    name for name, row in ROWS.items() if row.order and row.dtypes[0] in FLOATS and name not in SPARSE
]
SMOOTH = [name for name in DIFFERENTIABLE if "float64" in ROWS[name].dtypes and name not in NOT_SMOOTH]


@pytest.mark.parametrize("name", READING)
def test_vmap_refuses_what_reads_values(name):
    with pytest.raises(RuntimeError, match="cannot read a value"):
        test_vmap_agrees_with_a_loop(name)


@but(ROWS, UNMAPPED)
def test_vmap_agrees_with_a_loop(name):
    row = ROWS[name]
    function, looser = pure(row), row.tolerance
    for sample in few_samples(row):
        for inputs, dims, able in batches(row, sample):
            leaves = [inputs[at].requires_grad_() for at in able if name in DIFFERENTIABLE]
            found, expected = (
                ef.vmap(function, dims, randomness="same")(*inputs),
                looped(function, inputs, dims),
            )
            assert_close(found, expected, looser)
            if leaves:
                totals = [weighted([e for e in each if e.is_floating_point()]) for each in (found, expected)]
                assert_close(*[ef.autograd.grad(each, leaves) for each in totals], looser)


@but(DIFFERENTIABLE, UNMAPPED)
def test_gradients_of_each_sample_agree_with_a_loop(name):
    row = ROWS[name]
    for sample in few_samples(row):
        for inputs, dims, able in batches(row, sample):

            def gradients(*inputs, able=able):
                total = lambda chosen: weighted(of_some(pure(row), inputs, able)(*chosen))  # noqa: E731
                return func.grad(total)([inputs[at] for at in able])

            if able:
                assert_close(
                    ef.vmap(gradients, dims, randomness="same")(*inputs),
                    looped(gradients, inputs, dims),
                    row.tolerance,
                )


@but(SMOOTH, ["aliases.custom_function"])
def test_jvp_agrees_with_finite_differences(name):
    row, step = ROWS[name], 1e-6
    for sample in few_samples(row):
        inputs, able = inputs_of(sample, "float64", 0)
        for places in subsets(able) if able else ():
            function, primals = of_some(pure(row), inputs, places), tuple(inputs[at] for at in places)
            tangents = like(primals, 1)
            outputs, found = func.jvp(function, primals, tangents)
            assert_close(outputs, function(*primals), 1)
            above, below = (function(*[p + h * t for p, t in zip(primals, tangents)]) for h in (step, -step))
            assert_close(found, [(a - b) / (2 * step) for a, b in zip(above, below)], 1, 1e-5)


@but(DIFFERENTIABLE, SMOOTH)
def test_jvp_is_the_transpose_of_backward(name):
    row = ROWS[name]
    for sample in few_samples(row):
        inputs, able = inputs_of(sample, row.dtypes[0], 0)
        if able:
            function, primals = of_some(pure(row), inputs, able), tuple(inputs[at] for at in able)
            tangents, (outputs, pull) = like(primals, 1), func.vjp(function, *primals)
            vectors = like(outputs, 2)
            pairs = (func.jvp(function, primals, tangents)[1], vectors), (pull(vectors), tangents)
            forward, backward = (ef.cat([(a * b).flatten() for a, b in zip(*each)]) for each in pairs)
            coarsest = max(ef.finfo(each.dtype).eps for each in outputs)
            assert (
                abs(forward.sum() - backward.sum())
                <= max(1e-4, coarsest) * row.tolerance * forward.abs().sum()
            )


@but(DIFFERENTIABLE, ["aliases.custom_function", "sparse.sparse_embedding"])
def test_products_with_many_vectors_agree_with_a_loop(name):
    """As for a Jacobian: what the op saved is the same for all samples."""
    row = ROWS[name]
    for sample in few_samples(row):
        inputs, able = inputs_of(sample, row.dtypes[0], 0)
        if able:
            function, primals = of_some(pure(row), inputs, able), tuple(inputs[at] for at in able)
            outputs, pull = func.vjp(function, *primals)
            for product, models in ((pull, outputs), (pushed(function, primals), primals)):
                vectors = [ef.stack(each) for each in zip(*[like(models, seed) for seed in range(SAMPLES)])]
                spread = lambda *each, product=product: product(each)  # noqa: E731
                found = ef.vmap(spread, randomness="same")(*vectors)
                assert_close(found, looped(spread, vectors, [0] * len(vectors)), row.tolerance)
