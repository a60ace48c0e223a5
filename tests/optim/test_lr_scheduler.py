import copy

import numpy as np
import pytest
import torch

import eagerflow as ef

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SCHEDULES = [
    ("LambdaLR", {"lr_lambda": [lambda epoch: 1 / (1 + epoch), lambda epoch: 0.9**epoch]}),
    ("MultiplicativeLR", {"lr_lambda": lambda epoch: 0.5 + epoch / 30}),
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [0, 2, 6, 6, 9]}),
    ("ConstantLR", {"total_iters": 6}),
    ("LinearLR", {"start_factor": 0.1, "end_factor": 0.7, "total_iters": 8}),
    ("LinearLR", {"start_factor": 1, "end_factor": 0, "total_iters": 8}),
    ("ExponentialLR", {"gamma": 0.8}),
    ("PolynomialLR", {"total_iters": 9, "power": 2}),
    ("CosineAnnealingLR", {"T_max": 4, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 3, "T_mult": 2, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 7}),
    ("CyclicLR", {"base_lr": [0.1, 0.2], "max_lr": 1, "step_size_up": 2, "mode": "triangular2"}),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": 1, "step_size_up": 3, "mode": "exp_range", "gamma": 0.9}),
    (
        "CyclicLR",
        {"base_lr": 0, "max_lr": 1, "step_size_up": 3, "step_size_down": 1, "scale_fn": lambda x: 1 / x},
    ),
    ("OneCycleLR", {"max_lr": [1, 2], "total_steps": 14}),
    (
        "OneCycleLR",
        {"max_lr": 1, "epochs": 2, "steps_per_epoch": 8, "three_phase": True, "anneal_strategy": "linear"},
    ),
]


def make_optimizer(T, name="SGD"):
    groups = [{"params": T.ones(1), "lr": 0.3}, {"params": T.ones(1)}]
    return getattr(T.optim, name)(groups, lr=0.1)


def follow(scheduler, steps=range(14), step=lambda scheduler, epoch: scheduler.step()):
    """The rates and momenta, epoch by epoch."""
    seen, groups = [], scheduler.optimizer.param_groups
    for epoch in steps:
        momenta = [each["betas"][0] if "betas" in each else each["momentum"] for each in groups]
        seen.append([*scheduler.get_last_lr(), *(each["lr"] for each in groups), *momenta])
        step(scheduler, epoch)
    return seen


def assert_agree(run):
    np.testing.assert_allclose(
        run(ef, ef.optim.lr_scheduler), run(torch, torch.optim.lr_scheduler), atol=1e-12
    )


@pytest.mark.parametrize(("name", "options"), SCHEDULES)
class TestAgainstPyTorch:
    @pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
    def test_rates(self, name, options, optimizer):
        assert_agree(lambda T, S: follow(getattr(S, name)(make_optimizer(T, optimizer), **options)))

    def test_jumps(self, name, options):
        jump = lambda scheduler, epoch: scheduler.step(epoch)  # noqa: E731
        assert_agree(
            lambda T, S: follow(getattr(S, name)(make_optimizer(T), **options), [2, 9, 3.5, 1], jump)
        )

    def test_resuming_by_last_epoch(self, name, options):
        def run(T, S):
            optimizer = make_optimizer(T)
            follow(getattr(S, name)(optimizer, **options), range(5))
            return follow(getattr(S, name)(optimizer, **options, last_epoch=5), range(7))

        if "T_mult" in options:  # PyTorch loses its place in the lengthening periods
            unbroken = follow(
                torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(make_optimizer(torch), **options)
            )
            np.testing.assert_allclose(run(ef, ef.optim.lr_scheduler), unbroken[6:13])
        else:
            assert_agree(run)

    def test_in_a_chain_and_in_a_sequence(self, name, options):
        def run(T, S):
            chained, sequential = make_optimizer(T), make_optimizer(T)
            chain = S.ChainedScheduler([getattr(S, name)(chained, **options), S.ExponentialLR(chained, 0.9)])
            parts = [S.LinearLR(sequential, total_iters=3), getattr(S, name)(sequential, **options)]
            return follow(chain) + follow(S.SequentialLR(sequential, parts, [3]))

        assert_agree(run)

    def test_the_other_library_continues_from_a_checkpoint(self, name, options):
        assert_checkpoints_cross(lambda T: getattr(T.optim.lr_scheduler, name)(make_optimizer(T), **options))


def assert_checkpoints_cross(build, step=lambda scheduler, epoch: scheduler.step()):
    for source, target in ((ef, torch), (torch, ef)):
        first, second = build(source), build(target)
        follow(first, range(5), step)
        assert first.state_dict().keys() == second.state_dict().keys()
        second.optimizer.load_state_dict(first.optimizer.state_dict())
        second.load_state_dict(copy.deepcopy(first.state_dict()))
        np.testing.assert_allclose(
            *(follow(each, range(5, 14), step) for each in (first, second)), atol=1e-12
        )


def test_a_sequence_resumes():
    def build(T):
        S, optimizer = T.optim.lr_scheduler, make_optimizer(T)
        parts = [S.LinearLR(optimizer), S.CosineAnnealingLR(optimizer, 6), S.ExponentialLR(optimizer, 0.5)]
        return S.SequentialLR(optimizer, parts, [3, 9])

    assert_checkpoints_cross(build)


def test_combinations_nest():
    S, optimizer = ef.optim.lr_scheduler, make_optimizer(ef)
    chain = S.ChainedScheduler([S.ConstantLR(optimizer, 0.5, 9), S.ExponentialLR(optimizer, 0.1)])
    inner = S.SequentialLR(optimizer, [S.ConstantLR(optimizer, 0.2), S.ExponentialLR(optimizer, 2)], [1])
    rates = [each[1] for each in follow(S.SequentialLR(optimizer, [inner, chain], [3]), range(5))]
    np.testing.assert_allclose(rates, [0.02, 0.1, 0.2, 0.05, 0.005])


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "max", "cooldown": 2}, {"threshold": 0.5, "threshold_mode": "abs", "min_lr": [0.1, 0]}],
)
def test_plateau(options):
    metrics = [5, 4, 4, 4.1, 3.9, 3.8, 6, 6, float("nan"), 2, 2, 2, 2, 2]
    assert_checkpoints_cross(
        lambda T: T.optim.lr_scheduler.ReduceLROnPlateau(make_optimizer(T), patience=1, **options),
        lambda scheduler, epoch: scheduler.step(metrics[epoch]),
    )


def test_a_users_own_schedule_and_a_tensor_rate():
    class Inverse(ef.optim.lr_scheduler._LRScheduler):
        def get_lr(self):
            return [base / (1 + self.last_epoch) for base in self.base_lrs]

    rate = ef.tensor(1.0)
    scheduler = Inverse(ef.optim.SGD([ef.ones(1)], lr=rate))
    for _ in range(3):
        scheduler.step()
    assert rate.item() == 0.25


@pytest.mark.parametrize(
    "build",
    [
        lambda S, optimizer: S.StepLR(None, 1),
        lambda S, optimizer: S.StepLR(optimizer, 1, last_epoch=3),
        lambda S, optimizer: S.LambdaLR(optimizer, [abs]),
        lambda S, optimizer: S.LinearLR(optimizer, 0),
        lambda S, optimizer: S.OneCycleLR(optimizer, 1),
        lambda S, optimizer: follow(S.OneCycleLR(optimizer, 1, 5)),
        lambda S, optimizer: S.ReduceLROnPlateau(optimizer, mode="least"),
        lambda S, optimizer: S.SequentialLR(optimizer, [S.StepLR(optimizer, 1)], [2]),
        lambda S, optimizer: S.ChainedScheduler([S.ReduceLROnPlateau(optimizer)]),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(build):
    with pytest.raises((TypeError, ValueError, KeyError)) as expected:
        build(torch.optim.lr_scheduler, make_optimizer(torch))
    with pytest.raises(expected.type):
        build(ef.optim.lr_scheduler, make_optimizer(ef))


@pytest.mark.parametrize(
    "options", [{}, {"anneal_epochs": 0}, {"anneal_epochs": 3, "anneal_strategy": "linear"}]
)
def test_swa_rates(options):
    assert_agree(lambda T, S: follow(T.optim.swa_utils.SWALR(make_optimizer(T), 0.02, **options)))


@pytest.mark.parametrize(
    "options",
    [
        lambda swa: {},
        lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.75), "use_buffers": True},
        lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.75)},
        lambda swa: {"multi_avg_fn": swa.get_swa_multi_avg_fn()},
    ],
)
def test_averaged_model(options):
    def run(T):
        model, swa = T.nn.BatchNorm1d(2), T.optim.swa_utils
        averaged = swa.AveragedModel(model, **options(swa))
        batches = [T.arange(6.0).view(3, 2) * scale for scale in (1, 2, 5)]
        for batch in batches:
            model(batch)
            model.weight.data += batch[1]
            averaged.update_parameters(model)
        values = {key: value.tolist() for key, value in averaged.state_dict().items()}
        swa.update_bn(batches, averaged)
        return {**values, "output": averaged.eval()(batches[0]).tolist()}

    ours, theirs = run(ef), run(torch)
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        np.testing.assert_allclose(ours[key], value, rtol=1e-5)


@pytest.mark.parametrize("anneal_epochs", [0, 10])
def test_swalr_anneals_from_its_start_whatever_epoch_that_is(anneal_epochs):
    def as_lightning_does(T, S):
        optimizer = make_optimizer(T)
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
        return follow(T.optim.swa_utils.SWALR(optimizer, 0.02, anneal_epochs, last_epoch=30))

    assert_agree(as_lightning_does)
