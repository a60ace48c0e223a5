"""Chains of convolutions that run a band of rows at a time give the bits of whole images."""

import random

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow._backends.native import library
from eagerflow._graph import bands, runner
from tests.graph.watching import kernels_of

pytestmark = pytest.mark.skipif(not library.available(), reason="fusion needs the native kernels")
ACTIVATIONS = nn.Identity, nn.ReLU6, nn.SiLU, nn.Hardswish


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    monkeypatch.setattr(runner, "LEAST_BYTES", 0)
    threads = ef.get_num_threads()
    ef.manual_seed(0)
    with ef.no_grad():
        yield
    ef.set_num_threads(threads)


def layer(channels, out, *geometry, activation=nn.ReLU6, **keywords):
    norm = nn.BatchNorm2d(out).eval()
    norm.running_mean.normal_()
    return nn.Sequential(nn.Conv2d(channels, out, *geometry, **keywords), norm, activation())


def inverted_residual():
    return nn.Sequential(layer(24, 144, 1), layer(144, 144, 3, 1, 1, groups=144), layer(144, 24, 1))


def random_chain(rng, channels):
    layers = []
    for _ in range(rng.randint(2, 5)):
        size = rng.choice([1, 1, 3, 3, 5, (2, 3), (3, 1)])
        is_depthwise = channels > 8 and size != 1 and rng.random() < 0.7
        out = channels if is_depthwise else rng.choice([16, 24, 40])
        geometry = (
            size,
            rng.choice([1, 1, 1, 2, (3, 1)]),
            rng.randint(0, 2) * (size != 1),
            rng.choice([1, 1, 2]),
        )
        keywords = {"groups": channels if is_depthwise else 1, "activation": rng.choice(ACTIVATIONS)}
        layers.append(layer(channels, out, *geometry, **keywords))
        channels = out
    return nn.Sequential(*layers)


def assert_programs_repeat_the_first_call(function, *inputs):
    """That one runs kernel by kernel, and the third has the weights packed."""
    ef.compiler.reset()
    compiled = ef.compile(function)
    first = compiled(*inputs)
    for _ in range(3):
        ef.testing.assert_close(compiled(*inputs), first, rtol=0, atol=0)
    return max(name.count("conv2d") for name in kernels_of(compiled, *inputs))


def test_random_chains(monkeypatch):
    for name, value in {
        "LEAST_BYTES": 0,
        "LEAST_IMAGE_BYTES": 0,
        "FEWEST_PIXELS": 1,
        "MOST_REPEATED": 9,
    }.items():
        monkeypatch.setattr(bands, f"_{name}", value)
    chained = 0
    for seed in range(60):
        rng = random.Random(seed)
        monkeypatch.setattr(bands, "_BAND_BYTES", rng.choice([1, 20_000, 100_000]))
        ef.set_num_threads(rng.randint(1, 4))
        dtype, channels = rng.choice([ef.float32, ef.float32, ef.bfloat16, ef.float16]), rng.choice([3, 16])
        model = random_chain(rng, channels).to(dtype)
        x = ef.randn(rng.choice([1, 1, 2, 3, 9]), channels, rng.randint(70, 90), rng.randint(30, 40)).to(
            dtype
        )
        x = x.contiguous(memory_format=ef.channels_last) if rng.random() < 0.5 else x
        x = x[:, :, 1:, 2:] if rng.random() < 0.3 else x
        try:
            other = ef.randn_like(model(x))
        except RuntimeError:  # the image is too small for the chain
            continue
        model[-1][-1] = nn.Identity()
        chained += assert_programs_repeat_the_first_call(lambda x: (model(x) + other).relu(), x) > 1  # noqa: B023
    assert chained > 30


@pytest.mark.parametrize("batch", [1, 3])
def test_an_inverted_residual_is_one_pass_and_follows_its_weights(batch):
    ef.set_num_threads(2)
    block, x = inverted_residual(), ef.randn(batch, 24, 56, 56)
    assert assert_programs_repeat_the_first_call(block, x) == 3
    traced, exported = ef.jit.trace(block, x), block[2][0].weight.detach().numpy()
    for _ in range(2):
        block[0][0].weight.mul_(1.5)
        exported *= 0.5
        for _ in range(3):
            ef.testing.assert_close(traced(x), block(x), rtol=1e-4, atol=1e-4)


def test_a_result_that_is_kept_ends_a_chain():
    ef.set_num_threads(2)
    block = inverted_residual()
    function = lambda x: (wide := block[0](x), block[1:](wide))  # noqa: E731
    assert assert_programs_repeat_the_first_call(function, ef.randn(1, 24, 56, 56)) == 2


def test_a_long_chain_is_cut():
    ef.set_num_threads(1)
    weight = ef.eye(8).view(8, 8, 1, 1)

    def function(x):
        for _ in range(500):
            x = nn.functional.conv2d(x, weight).relu()
        return x

    assert assert_programs_repeat_the_first_call(function, ef.randn(1, 8, 128, 128)) == 8
