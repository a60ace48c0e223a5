import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow._backends.native import library
from eagerflow._backends.reference.random import philox
from eagerflow._core.dispatch.backends import only_backends

N = 20_000
DRAWS = {
    "rand": lambda T, dtype: T.rand(N, dtype=dtype),
    "randn": lambda T, dtype: T.randn(size=(100, N // 100), dtype=dtype),
    "randint": lambda T, dtype: T.randint(-3, 7, (N,), dtype=dtype),
    "rand_like": lambda T, dtype: T.rand_like(T.empty(100, N // 100, dtype=dtype).T),
    "randn_like": lambda T, dtype: T.randn_like(T.empty(N, dtype=T.int64), dtype=dtype),
    "randint_like": lambda T, dtype: T.randint_like(T.empty(N, dtype=dtype), 5),
    "normal": lambda T, dtype: T.normal(2.0, 3.0, (N,), dtype=dtype),
    "normal of tensors": lambda T, dtype: T.normal(
        T.ones(N // 2, 2, dtype=dtype), T.tensor([1, 5], dtype=dtype)
    ),
    "bernoulli": lambda T, dtype: T.bernoulli(T.full((N,), 0.3, dtype=dtype)),
    "multinomial": lambda T, dtype: T.multinomial(T.tensor([1, 0, 5, 2], dtype=dtype), N, replacement=True),
    "multinomial, distinct": lambda T, dtype: T.tensor([1, 0, 5, 2], dtype=dtype).expand(N, 4).multinomial(2),
    "uniform_": lambda T, dtype: T.empty(N, dtype=dtype).uniform_(-2, 5),
    "normal_": lambda T, dtype: T.empty(N, 2, dtype=dtype)[:, 1].normal_(1, 0.1),
    "bernoulli_": lambda T, dtype: T.empty(N, dtype=dtype).bernoulli_(0.8),
    "exponential_": lambda T, dtype: T.empty(N, dtype=dtype).exponential_(2),
    "random_": lambda T, dtype: T.empty(N, dtype=dtype).random_(),
    "random_ with bounds": lambda T, dtype: T.empty(N, dtype=dtype).random_(3, to=9),
}


@pytest.fixture(autouse=True)
def seeded():
    ef.manual_seed(0)
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("name", DRAWS)
def test_distributions_agree_with_pytorch(name, dtype):
    ours, theirs = (DRAWS[name](T, getattr(T, dtype)).numpy() for T in (ef, torch))
    assert (ours.shape, ours.dtype, ours.strides) == (theirs.shape, theirs.dtype, theirs.strides)
    ours, theirs = np.sort(ours, axis=None), np.sort(theirs, axis=None)
    distance = np.abs(np.searchsorted(ours, theirs, "right") - np.searchsorted(theirs, theirs, "right")).max()
    assert distance / ours.size < 0.025  # Kolmogorov and Smirnov's, at a level of 1e-5


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_same_numbers_on_every_backend(name):
    fast = DRAWS[name](ef, ef.float32).numpy()
    ef.manual_seed(0)
    with only_backends():
        np.testing.assert_allclose(DRAWS[name](ef, ef.float32).numpy(), fast, rtol=1e-6, atol=5e-6)


@pytest.mark.skipif(not library.available(), reason="the native library is not built")
@pytest.mark.parametrize("offset", [0, 2**32 - 3, 2**64 - 3])
def test_the_stream_is_the_same_for_any_thread_count_and_across_a_carry(offset):
    def draw(backend, threads):
        ef.set_num_threads(threads)
        generator = ef.Generator().set_state(ef.tensor(np.array([2**64 - 5, offset], "<u8").view(np.uint8)))
        with only_backends(backend), ef.profiler.profile() as profiler:
            values = ef.rand(50_001, generator=generator)
        assert [event.backend for event in profiler.events()] == [backend]
        return values.tolist()

    before = ef.get_num_threads()
    try:
        assert draw("native", 1) == draw("native", 3) == draw("reference", 1)
    finally:
        ef.set_num_threads(before)


def test_philox_gives_the_published_answer():
    counter = [np.array([word], np.uint64) for word in (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)]
    words = philox(counter, 0x299F31D0_A4093822)
    assert [word.item() for word in words] == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_normal_values_are_uncorrelated():
    values = ef.randn(4000, 64).numpy()
    for each in (values, values**2):
        assert np.abs(np.corrcoef(each.T) - np.eye(64)).max() < 0.08


def test_state_can_be_saved_copied_and_restored():
    ef.rand(5)
    state = ef.get_rng_state()
    generator = ef.default_generator
    copies = [generator.clone_state(), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    first = ef.randn(7).tolist()
    assert ef.randn(7).tolist() != first
    assert all(ef.randn(7, generator=each).tolist() == first for each in copies)
    ef.set_rng_state(state)
    assert ef.randn(7).tolist() == first
    assert ef.manual_seed(-1).initial_seed() == 2**64 - 1
    assert ef.seed() == ef.initial_seed()


def test_threads_never_share_numbers():
    with ThreadPoolExecutor(8) as pool:
        threaded = sorted(pool.map(lambda _: ef.rand(70).tolist(), range(400)))
    ef.manual_seed(0)
    assert threaded == sorted(ef.rand(70).tolist() for _ in range(400))


@pytest.mark.parametrize("dtype", [ef.float16, ef.float32, ef.float64])
def test_uniform_never_reaches_its_upper_bound(dtype):
    high = 1 + 2 * ef.finfo(dtype).eps
    assert ef.empty(1000, dtype=dtype).uniform_(1, high).numpy().max() < high
    assert ef.rand(N, dtype=dtype).numpy().max() < 1
    assert ef.empty(2, dtype=dtype).uniform_(3, 3).tolist() == [3, 3]


def test_integers_at_the_limits():
    assert ef.empty(N, dtype=ef.int64).random_(-(2**63), None).numpy().min() < -(2**62)
    assert set(ef.empty(N, dtype=ef.uint8).random_().tolist()) == set(range(256))
    assert set(ef.randint(2, (99,), dtype=ef.bool).tolist()) == {False, True}
    assert set(ef.empty(99).random_(**{"from": 2, "to": 4}).tolist()) == {2, 3}


def test_randperm():
    assert sorted(ef.randperm(1000).tolist()) == list(range(1000))
    assert len({tuple(ef.randperm(3).tolist()) for _ in range(100)}) == 6
    assert ef.randperm(0).shape == (0,)


def test_multinomial_without_replacement_repeats_nothing():
    drawn = ef.multinomial(ef.tensor([[0.0, 1e-30, 3, 1e30]] * 50), 3)
    assert drawn.tolist() == [[3, 2, 1]] * 50


def test_scalars_empty_tensors_and_options():
    for draw in (ef.rand, ef.randn, lambda size, **options: ef.randint(3, size, **options)):
        for dtype in (ef.float32, ef.float64):
            assert draw((), dtype=dtype).shape == ()
            assert draw((0, 3), dtype=dtype, requires_grad=True).requires_grad
        out = ef.empty(0)
        assert draw((2, 3), out=out) is out
        assert out.shape == (2, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda T: T.rand(-1),
        lambda T: T.rand(2.5),
        lambda T: T.rand(),
        lambda T: T.randn(2, dtype=T.int64),
        lambda T: T.rand(2, generator=3),
        lambda T: T.randint(3, 3, (2,)),
        lambda T: T.randint(300, (2,), dtype=T.uint8),
        lambda T: T.randint(3, 5),
        lambda T: T.randperm(-1),
        lambda T: T.normal(0.0, -1.0, (2,)),
        lambda T: T.normal(0.0, -T.ones(2)),
        lambda T: T.bernoulli(T.tensor([1.5])),
        lambda T: T.bernoulli(T.tensor([float("nan")])),
        lambda T: T.empty(2).bernoulli_(-0.1),
        lambda T: T.empty(2).uniform_(1, 0),
        lambda T: T.empty(2).uniform_(0, float("inf")),
        lambda T: T.empty(2).exponential_(0),
        lambda T: T.empty(2, requires_grad=True).normal_(),
        lambda T: T.multinomial(T.zeros(3), 1),
        lambda T: T.multinomial(T.tensor([1.0, -1.0]), 1),
        lambda T: T.multinomial(T.tensor([1.0, float("nan")]), 2, True),
        lambda T: T.multinomial(T.ones(3), 4),
        lambda T: T.multinomial(T.ones(2, 2, 2), 1),
        lambda T: T.Generator().manual_seed(2**64),
        lambda T: T.set_rng_state(T.zeros(3, dtype=T.uint8)),
        lambda T: T.set_rng_state(T.zeros(16)),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        call(torch)
    with pytest.raises(expected.type):
        call(ef)


def test_a_state_of_pytorchs_names_a_stream():
    def drawn(seed):
        state = ef.tensor(torch.Generator().manual_seed(seed).get_state().numpy())
        return ef.rand(4, generator=ef.Generator().set_state(state)).tolist()

    assert drawn(1) == drawn(1) != drawn(2)
