"""A resumed run continues as the unbroken one, in whatever order its parts are built and loaded."""

import copy
import io

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow.optim import lr_scheduler as S
from eagerflow.optim.swa_utils import SWALR
from tests.optim.test_lr_scheduler import SCHEDULES, follow, make_optimizer

END = 13


def sequence(optimizer, milestones=(3, 7), **resumed):
    parts = [S.LinearLR(optimizer, 0.01, 1, 3), S.StepLR(optimizer, 2), S.CosineAnnealingLR(optimizer, 9)]
    return S.SequentialLR(optimizer, parts, list(milestones), **resumed)


def chain(optimizer, **resumed):
    parts = [S.ConstantLR(optimizer, 0.5, 2, **resumed), S.StepLR(optimizer, 2, 0.5, **resumed)]
    return S.ChainedScheduler(parts)


def decayed_sequence(optimizer, **resumed):
    return S.ChainedScheduler([sequence(optimizer, **resumed), S.ExponentialLR(optimizer, 0.9, **resumed)])


def nested(optimizer, **resumed):
    parts = [
        S.CosineAnnealingWarmRestarts(optimizer, 1, 2),
        sequence(optimizer, (1, 2)),
        chain(optimizer),
        S.CyclicLR(optimizer, 0.01, 1, 2),
        SWALR(optimizer, 0.02, 3),
    ]
    return S.SequentialLR(optimizer, parts, [2, 5, 8, 10], **resumed)


class Restarting(S.LRScheduler):
    """Written as many are: it sets the groups itself, and loads without `super()`."""

    def __init__(self, optimizer, last_epoch=-1):
        super().__init__(optimizer, last_epoch)
        for group in optimizer.param_groups if last_epoch < 0 else ():
            group["lr"] = 1e-5
        self._last_lr = [group["lr"] for group in optimizer.param_groups]

    def get_lr(self):
        return [base / (1 + self.last_epoch % 4) for base in self.base_lrs]

    def load_state_dict(self, state_dict):
        self.__dict__.update(state_dict)


def single(name, options):
    return lambda optimizer, **resumed: getattr(S, name)(optimizer, **options, **resumed)


BUILDERS = {
    **{f"{name}{number}": single(name, options) for number, (name, options) in enumerate(SCHEDULES)},
    "SWALR": lambda optimizer, **resumed: SWALR(optimizer, 0.02, 6, **resumed),
    "no_warm_up": lambda optimizer, **resumed: sequence(optimizer, (0, 4), **resumed),
    **{each.__name__: each for each in (sequence, chain, decayed_sequence, nested, Restarting)},
}


def through_a_file(value):
    file = io.BytesIO()
    ef.save(value, file)
    file.seek(0)
    return ef.load(file)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_every_order_at_every_epoch(build):
    scheduler, unbroken, checkpoints = build(make_optimizer(ef)), [], []
    for _ in range(END):
        checkpoints.append(copy.deepcopy((scheduler.optimizer.state_dict(), scheduler.state_dict())))
        unbroken += follow(scheduler, range(1))
    # b builds the scheduler, and e does so with last_epoch; o and s load the optimizer and the scheduler.
    for order in ("bos", "bso", "obs", "obso", "obos", "oe", "oes", "bs"):
        for epoch in range(order in ("oe", "bs"), END):
            optimizer = make_optimizer(ef)
            for action in order:
                if action in "be":
                    scheduler = build(optimizer, **{"last_epoch": epoch - 1} if action == "e" else {})
                else:
                    (optimizer, scheduler)[action == "s"].load_state_dict(checkpoints[epoch][action == "s"])
            found = follow(scheduler, range(epoch, END))
            if order != "bs" or build is not nested:  # only the optimizer has an ended part's momentum
                np.testing.assert_allclose(found, unbroken[epoch:], atol=1e-12, err_msg=f"{order} at {epoch}")


@pytest.mark.parametrize("rate", [float, ef.tensor])
@pytest.mark.parametrize("optimizer_first", [False, True])
def test_schedulers_side_by_side_and_a_rate_set_by_hand(rate, optimizer_first):
    def build(optimizer):
        return [S.LinearLR(optimizer), S.ReduceLROnPlateau(optimizer), SWALR(optimizer, 0.5)]

    source, optimizer = (ef.optim.SGD([ef.ones(1)], lr=rate(1.0)) for _ in range(2))
    saved = build(source)
    saved[0].step()
    source.param_groups[0]["lr"] *= 0.25
    if optimizer_first:
        optimizer.load_state_dict(source.state_dict())
    schedulers = build(optimizer)
    if not optimizer_first:
        optimizer.load_state_dict(source.state_dict())
    optimizer.param_groups[0]["weight_decay"] = 0.125
    for scheduler, original in zip(schedulers, saved):
        scheduler.load_state_dict(through_a_file(original.state_dict()))
    assert optimizer.param_groups[0]["lr"] == source.param_groups[0]["lr"]
    assert optimizer.param_groups[0]["weight_decay"] == 0.125


def test_a_fresh_schedule_on_a_loaded_optimizer_starts_as_in_pytorch():
    def run(T, build):
        source, optimizer = make_optimizer(T), make_optimizer(T)
        follow(T.optim.lr_scheduler.ExponentialLR(source, 0.5), range(3))
        optimizer.load_state_dict(source.state_dict())
        scheduler = build(T.optim.lr_scheduler, optimizer)
        optimizer.step()
        scheduler.load_state_dict(scheduler.state_dict())
        return follow(scheduler, range(4))

    for build in (
        lambda S, each: S.LinearLR(each),
        lambda S, each: S.LambdaLR(each, lambda at: 1 / (2 + at)),
    ):
        with pytest.warns(UserWarning, match="before `optimizer.step"):
            expected = run(torch, build)
        np.testing.assert_allclose(run(ef, build), expected)


def test_a_fresh_cycle_starts_at_its_own_base():
    optimizer = make_optimizer(ef)
    S.StepLR(optimizer, 1)
    assert S.CyclicLR(optimizer, 0.001, 0.002).get_last_lr() == [0.001, 0.001]


@pytest.mark.parametrize(
    ("milestones", "rates"),
    [([0, 2], [2, 2, 3]), ([0, 0], [3, 3, 3]), ([1, 1], [1, 3, 3]), ([0.5, 1.5], [1, 2, 3])],
)
def test_a_part_of_no_length_is_left_out(milestones, rates):
    optimizer = ef.optim.SGD([ef.ones(1)], lr=4)
    parts = [S.ConstantLR(optimizer, factor, 9) for factor in (0.25, 0.5, 0.75)]
    assert [each[0] for each in follow(S.SequentialLR(optimizer, parts, milestones), range(3))] == rates


def test_the_state_of_other_parts_is_refused():
    with pytest.raises(ValueError, match="state of 2 schedulers, got 3"):
        chain(make_optimizer(ef)).load_state_dict(sequence(make_optimizer(ef)).state_dict())


NAMES = [name for name in ef.optim.__all__ if name[0].isupper() and name != "Optimizer"]


def fit_gradients(optimizer):
    for each in optimizer.param_groups[0]["params"] if isinstance(optimizer, ef.optim.SparseAdam) else ():
        each.grad = each.grad.to_sparse()


def descend(optimizer, steps):
    params = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        loss = sum((each.float() - 3).square().sum() + each.float().sin().sum() for each in params)
        loss.backward()
        fit_gradients(optimizer)
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return [each.tolist() for each in params]


def parameters(dtype, name=None):
    values = [ef.arange(6).view(2, 3) / 7] if name == "Muon" else [ef.arange(5) / 7, ef.tensor(0.3)]
    return [each.to(dtype).requires_grad_() for each in values]


@pytest.mark.parametrize("dtype", [ef.bfloat16, ef.float16, ef.float32, ef.float64])
@pytest.mark.parametrize("name", NAMES)
def test_every_optimizer_continues_exactly(name, dtype):
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
    first = getattr(ef.optim, name)(parameters(dtype, name), lr=0.03, **options)
    descend(first, 3)
    params = [each.detach().clone().requires_grad_() for each in first.param_groups[0]["params"]]
    second = getattr(ef.optim, name)(params)
    second.load_state_dict(through_a_file(first.state_dict()))
    assert repr(second.state_dict()["state"]) == repr(first.state_dict()["state"])
    assert descend(second, 3) == descend(first, 3)


@pytest.mark.parametrize("dtype", [ef.bfloat16, ef.float16])
def test_state_is_never_rounded(dtype):
    class Master(ef.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {})

    source, optimizer = Master(parameters(dtype)), Master(parameters(dtype))
    kept = {"master": ef.arange(5) / 7, "sums": [ef.tensor([1 / 3], dtype=ef.float64)], "seen": ef.arange(5)}
    source.state[source.param_groups[0]["params"][0]] = kept
    optimizer.load_state_dict(source.state_dict())
    assert repr(optimizer.state_dict()["state"][0]) == repr(kept)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"LBFGS"}))
def test_half_precision_parameters_go_on_with_float32_state(name):
    options = {"momentum": 0.9} if name == "SGD" else {}
    wide, half = (
        getattr(ef.optim, name)(parameters(each, name), **options) for each in (ef.float32, ef.bfloat16)
    )
    descend(wide, 2)
    half.load_state_dict(wide.state_dict())
    for param, source in zip(*(each.param_groups[0]["params"] for each in (half, wide))):
        source.data.copy_(param.data.copy_(source))
        param.grad, source.grad = ef.ones_like(param), ef.ones_like(source)
    for each in (wide, half):
        fit_gradients(each)
        each.step()
    for param, source in zip(half.state, wide.state, strict=True):
        ef.testing.assert_close(param, source.bfloat16())
        ef.testing.assert_close(half.state[param], wide.state[source])


def test_a_wrapper_keeps_the_groups_and_the_state():
    source, optimizer = (ef.optim.Adam(parameters(ef.float32), lr=lr) for lr in (0.5, 0.1))
    descend(source, 2)
    descend(optimizer, 1)
    groups, group, state = optimizer.param_groups, optimizer.param_groups[0], optimizer.state
    group["initial_lr"] = 7
    earlier = optimizer.state_dict()
    optimizer.load_state_dict(source.state_dict())
    assert optimizer.param_groups is groups and groups[0] is group and optimizer.state is state
    assert (group["lr"], "initial_lr" in group, state[group["params"][0]]["step"].item()) == (0.5, False, 2)
    for saved in (earlier, None):
        optimizer.load_state_dict(saved or optimizer.state_dict())
        assert (group["lr"], state[group["params"][0]]["step"].item()) == (0.1, 1)


def test_a_checkpoint_serves_twice():
    source = ef.optim.Adam(parameters(ef.float32))
    descend(source, 2)
    source.state["shared"] = {"count": ef.zeros(())}
    saved = source.state_dict()
    before = repr(saved)
    optimizer = ef.optim.Adam(parameters(ef.float32))
    optimizer.load_state_dict(saved)
    descend(optimizer, 2)
    optimizer.state["shared"]["count"] += 1
    optimizer.param_groups[0]["lr"] = 9
    assert repr(saved) == before


def test_a_scaler_resumes_in_mid_interval_and_unscales_each_gradient_once():
    param = ef.ones(1, requires_grad=True)
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = ef.optim.SGD([param, param], lr=0)

    def scales(scaler, losses):
        for loss in losses:
            optimizer.zero_grad()
            scaler.scale(param * loss).backward()
            scaler.step(optimizer)
            assert param.grad.item() == loss
            scaler.update()
            yield scaler.get_scale()

    first, second = ef.amp.GradScaler("cpu", 4, growth_interval=3), ef.amp.GradScaler("cpu")
    assert list(scales(first, [1, float("inf"), 1, 1])) == [4, 2, 2, 2]
    second.load_state_dict(through_a_file(first.state_dict()))
    assert list(scales(second, [1] * 4)) == list(scales(first, [1] * 4)) == [4, 4, 4, 8]


def test_a_sequence_that_was_saved_before_its_first_step_starts_at_its_first_rate():
    def build():
        optimizer, schedules = ef.optim.SGD([ef.ones(1, requires_grad=True)], 1.0), ef.optim.lr_scheduler
        parts = [schedules.LinearLR(optimizer, 0.5), schedules.ConstantLR(optimizer, 0.1)]
        return schedules.SequentialLR(optimizer, parts, [4])

    scheduler = build()
    scheduler.load_state_dict(build().state_dict())
    assert scheduler.optimizer.param_groups[0]["lr"] == 0.5
