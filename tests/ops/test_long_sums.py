"""Long products and convolutions, and gradients that meet by the thousand."""

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._ops.linalg import long_sums
from eagerflow.nn import functional as F
from tests.ops.test_numerics import assert_near, gradient, noise, route  # noqa: F401  (a fixture)

LONG = 2**22 + 5
TENTH = float(np.float32(0.1))


@pytest.mark.usefixtures("route")
def test_long_products_do_not_drift():
    tenths, ones = ef.full((LONG, 2), 0.1), ef.ones(LONG, 2)
    for product in (
        tenths.T @ ones,
        tenths.T.mv(ones[:, 0]),
        ones[:, 0] @ tenths,
        F.linear(tenths.T, ones.T),
        gradient(lambda weight: F.linear(ones[None], weight), tenths[None], (2, 2)),
        (tenths.T.cfloat() @ ones.cfloat()).real,
    ):
        assert_near(product, LONG * TENTH, 1e-4)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("shape", [(1024, 1, 32, 32), (1, 1, 1024, 1024), (1, 1, 1, 2**20)])
def test_a_filters_gradient_over_a_million_pixels(shape):
    image = ef.full(shape, 0.1)
    found = gradient(lambda weight: F.conv2d(image, weight, padding=1).sum(), None, (4, 1, 3, 3))
    assert_near(found[..., 1, 1], 2**20 * TENTH, 1e-4)


CALLS = {
    "matmul": (lambda T, a, b: a @ b, (2, 1, 17, 70), (3, 70, 18)),
    "vector": (lambda T, a, b: a @ b, (70,), (70, 3)),
    "linear": (lambda T, *all: T.nn.functional.linear(*all), (9, 11, 70), (3, 70), (3,)),
    "conv1d": (lambda T, *all: T.conv1d(*all, 2, 30, 2), (3, 2, 150), (4, 2, 40), (4,)),
    "conv2d": (lambda T, *all: T.conv2d(*all, (2, 1), (3, 1)), (2, 20, 19, 17), (22, 20, 3, 2), (22,)),
    "padding alone": (lambda T, *all: T.conv2d(*all, padding=(9, 20)), (2, 1, 2, 3), (2, 1, 7, 9)),
    "many images": (lambda T, *all: T.conv2d(*all, padding=1), (30, 32, 2, 2), (32, 32, 3, 3)),
    "groups": (lambda T, *all: T.conv2d(*all, None, 1, 2, 1, 8), (2, 8, 12, 13), (8, 1, 7, 7)),
    "transposed": (lambda T, *all: T.conv_transpose2d(*all, 2, 1, 1), (2, 6, 9, 9), (6, 3, 4, 3), (3,)),
    "conv3d": (lambda T, *all: T.conv3d(*all, padding="same"), (1, 3, 5, 6, 7), (3, 3, 3, 3, 3)),
}


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", CALLS)
def test_pieces_cover_every_term_once(name, dtype, monkeypatch):
    for limit, value in (("_LONGEST", 16), ("_LONGEST_THIN", 8), ("_THIN_PIECE", 7)):
        monkeypatch.setattr(long_sums, limit, value)
    call, *shapes = CALLS[name]

    def results(T, wide):
        def made(shape, seed):
            return T.tensor(noise(*shape, seed=seed)).to(getattr(T, dtype)).to(getattr(T, wide))

        inputs = [made(shape, seed).requires_grad_() for seed, shape in enumerate(shapes)]
        output = call(T, *inputs)
        return output, *T.autograd.grad(output, inputs, made(output.shape, 9))

    for ours, truth in zip(results(ef, dtype), results(torch, "float64"), strict=True):
        assert_near(ours, truth.detach().numpy(), 2e-6 if dtype == "float32" else 2**-8)


@pytest.mark.parametrize(("dtype", "uses"), [(ef.float32, 10_000), (ef.bfloat16, 1024)])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "read", [lambda x: x, lambda x: x[1], lambda x: x[[1]]], ids=["whole", "slice", "index"]
)
def test_a_tensor_that_is_used_thousands_of_times(read, create_graph, dtype, uses):
    leaf = ef.zeros(2, dtype=dtype, requires_grad=True)
    x = leaf * 1
    x[0] = 0
    parts = ef.stack([read(x) for _ in range(uses)])
    upstream = ef.full_like(parts, 0.1)
    (found,) = ef.autograd.grad(parts, leaf, upstream, create_graph=create_graph)
    assert found.dtype is dtype
    assert_near(found, np.array([0, uses * upstream.flatten()[0].item()]), max(1e-5, ef.finfo(dtype).eps))


def test_windows_that_overlap_thousands_of_times():
    found = gradient(lambda x: x.unfold(0, 3000, 1), ef.full((), 0.1).expand(3001, 3000), 6000)
    assert_near(found[3000], 3000 * TENTH, 1e-6)


def attended(query, key, value, **options):
    with ef.no_grad():
        unrecorded = F.scaled_dot_product_attention(query, key, value, **options)
    inputs = [each.clone().requires_grad_() for each in (query, key, value)]
    output = F.scaled_dot_product_attention(*inputs, **options)
    return unrecorded, output.detach(), *ef.autograd.grad(output, inputs, ef.full_like(output, 0.1))


def assert_attends_as_in_float64(*inputs, **options):
    exact = attended(*(each.double() for each in inputs), **options)
    for found, expected in zip(attended(*inputs, **options), exact, strict=True):
        assert (found - expected).abs().max() <= 5e-5 * expected.abs().max()


@pytest.mark.parametrize(("queries", "keys"), [(1, 2_000_000), (2_000_000, 3)])
def test_attention_does_not_drift(queries, keys):
    key = ef.tensor([0.1, 0.7]).repeat(keys)[:keys].view(1, 1, keys, 1)
    assert_attends_as_in_float64(ef.full((1, 1, queries, 1), 0.3), key, key * 1.3)


@pytest.mark.parametrize(("queries", "keys"), [(2, 4097), (2, 16384), (40, 16385), (3, 33_000), (9000, 5)])
def test_attention_joins_its_spans(queries, keys):
    ef.manual_seed(0)
    rising = ef.linspace(0, 2, keys)[:, None]
    query, key, value = ef.randn(1, 2, queries, 3), ef.randn(1, 1, keys, 3) + rising, ef.randn(1, 1, keys, 19)
    late = ef.arange(keys) >= ef.randint(keys, (queries, 1))
    assert_attends_as_in_float64(query, key, value, enable_gqa=True)
    assert_attends_as_in_float64(query, key, value, attn_mask=late, enable_gqa=True)
