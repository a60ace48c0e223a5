"""What leaves one thread's random stream as it was does not rewind another's."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.utils.checkpoint import checkpoint


class Noisy(nn.Module):
    """Draws and seeds, and lets another thread draw in between."""

    def __init__(self, interruption, generator, device=None):
        super().__init__()
        self.interruption, self.generator = interruption, generator
        if device is not None:
            self(ef.ones(1))

    def forward(self, x):
        ef.rand(100, generator=self.generator)
        self.interruption()
        (self.generator or ef.default_generator).manual_seed(5)
        return x * ef.rand(1, generator=self.generator)


def in_fork(layer):
    with ef.random.fork_rng():
        layer(ef.ones(1))


def in_second_run(layer):
    interruption, layer.interruption = layer.interruption, lambda: None
    state = (generator := layer.generator or ef.default_generator).get_state()
    y = checkpoint(layer, ef.ones(1, requires_grad=True))
    generator.set_state(state)
    layer.interruption = interruption
    y.sum().backward()


@pytest.mark.parametrize(
    ("action", "own_generator"),
    [
        (lambda layer: nn.utils.skip_init(Noisy, layer.interruption, None), False),
        (in_fork, False),
        *((lambda layer: ef.summary(layer, ef.ones(1)), own) for own in (False, True)),
        *((in_second_run, own) for own in (False, True)),
    ],
)
def test_another_thread_gets_its_unbroken_stream(action, own_generator):
    generator, drawn = ef.Generator() if own_generator else None, []

    def draw():
        with ThreadPoolExecutor(1) as pool:
            drawn.append(pool.submit(ef.rand, 3, generator=generator).result().tolist())

    for middle in (draw, lambda: action(Noisy(draw, generator))):
        (generator or ef.default_generator).manual_seed(1)
        draw()
        middle()
        draw()
    assert drawn[:3] == drawn[3:]


def test_forks_nest_and_leave_other_generators_alone():
    ef.manual_seed(2)
    generator = ef.Generator()
    with ef.random.fork_rng():
        first = ef.rand(2)
        with ef.random.fork_rng():
            second = ef.rand(2)
            generator.manual_seed(9)
        assert ef.equal(second, ef.rand(2))
    assert ef.equal(first, ef.rand(2)) and not ef.equal(first, second) and generator.initial_seed() == 9


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs forked workers")
def test_a_worker_started_in_a_fork_seeds_all_its_threads():
    def collate(batch):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(ef.initial_seed).result() == ef.utils.data.get_worker_info().seed

    with ef.random.fork_rng():
        loader = ef.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=collate, multiprocessing_context="fork"
        )
        assert list(loader) == [True]


@pytest.mark.parametrize(
    "arguments",
    [(nn.Linear, 9, 9), (nn.Conv2d, 2, 2, 3), (nn.Embedding, 9, 9), (nn.MultiheadAttention, 8, 2)],
)
def test_skip_init_runs_no_kernel(arguments):
    with ef.profiler.profile() as profile:
        nn.utils.skip_init(*arguments)
    assert not profile.events()
    assert nn.utils.skip_init(nn.BatchNorm1d, 2).running_var.tolist() == [1, 1]
    assert nn.LayerNorm(2).weight.tolist() == [1, 1]


def test_loading_a_lazy_layer_draws_nothing():
    layer, state, before = nn.LazyLinear(2), nn.Linear(3, 2).state_dict(), ef.get_rng_state()
    layer.load_state_dict(state)
    assert ef.equal(before, ef.get_rng_state())


def test_calibration_lets_a_model_draw():
    model = ef.quantization.quantize_static(Noisy(lambda: None, None), [ef.ones(1)])
    assert 0 < model(ef.ones(1)) < 1
