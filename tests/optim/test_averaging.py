"""Averages of models, and of their batch norms' statistics."""

import copy
import io
import math

import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow.optim import swa_utils

OPTIONS = {
    "equal": {},
    "ema": {"avg_fn": swa_utils.get_ema_avg_fn(0.9)},
    "multi_ema": {"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.999)},
    "multi_equal": {"multi_avg_fn": swa_utils.get_swa_multi_avg_fn()},
    "own": {"avg_fn": lambda averaged, current, count: 0.99 * averaged + 0.01 * current},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_constant_buffers_stay(options):
    model = nn.Linear(1, 1)
    constants = {
        "indices": ef.arange(-300, 300),
        "large": ef.tensor([2**62 + 1, 2**24 + 1]),
        "bytes": ef.arange(256).to(ef.uint8),
        "flags": ef.tensor([True, False]),
        "mask": ef.tensor([0, -math.inf, math.inf]),
        "half_mask": ef.tensor([0, -math.inf], dtype=ef.bfloat16),
    }
    for name, value in constants.items():
        model.register_buffer(name, value.clone())
    averaged = swa_utils.AveragedModel(model, use_buffers=True, **options)
    for _ in range(5):
        averaged.update_parameters(model)
    for name, value in constants.items():
        assert getattr(averaged.module, name).tolist() == value.tolist(), name


def test_changing_buffers():
    model = nn.Module()
    for name, value in {"count": ef.tensor([200]).byte(), "flag": ef.tensor([True])}.items():
        model.register_buffer(name, value)
    averaged = swa_utils.AveragedModel(model, use_buffers=True)
    averaged.update_parameters(model)
    model.count.fill_(100)
    model.flag.fill_(False)
    averaged.update_parameters(model)
    assert (averaged.module.count.item(), averaged.module.flag.item()) == (150, False)


@pytest.mark.parametrize("dtype", [ef.bfloat16, ef.float16])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_a_half_precision_average_moves_and_resumes(options, dtype):
    def advance(averaged, values):
        model = copy.deepcopy(averaged.module)
        for value in values:
            nn.init.constant_(model.weight, value)
            averaged.update_parameters(model)
        return averaged.module.weight

    exact, first, second = (
        swa_utils.AveragedModel(nn.Linear(1, 1, dtype=each), **options) for each in (ef.float32, dtype, dtype)
    )
    start, rest = [1] * 50 + [1.25] * 47, [1.25] * 100
    advance(first, start)
    file = io.BytesIO()
    ef.save(first.state_dict(), file)
    second.load_state_dict(ef.load(io.BytesIO(file.getvalue())))
    expected = advance(exact, start + rest).to(dtype).item()
    assert advance(first, rest).item() == advance(second, rest).item() == expected > 1
    assert ef.equal(*(each._ef_unrounded["weight"] for each in (first, second)))
    theirs = torch.optim.swa_utils.AveragedModel(torch.nn.Linear(1, 1))
    theirs.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert theirs.n_averaged == len(start)
    nn.init.constant_(first.module.weight, 1.25)
    assert advance(first, [1.25]).item() == 1.25


def test_another_model_is_refused_before_anything_is_written():
    averaged = swa_utils.AveragedModel(nn.Linear(2, 2))
    before = averaged.module.weight.tolist()
    with pytest.raises(ValueError, match="shapes"):
        averaged.update_parameters(nn.Linear(2, 2, bias=False))
    assert averaged.module.weight.tolist() == before


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
def test_update_bn_averages_every_batch_and_keeps_modes(dtype):
    model = nn.Sequential(nn.BatchNorm1d(1, dtype=dtype), nn.Dropout().eval())
    mean = model[0].running_mean
    swa_utils.update_bn([ef.full((2, 1), value, dtype=dtype) for value in [2] * 200 + [3] * 200], model)
    assert model[0].running_mean is mean and mean.item() == pytest.approx(2.5, 1e-5)
    assert (model.training, model[1].training, model[0].momentum) == (True, False, 0.1)


@pytest.mark.parametrize("batches", [[], [ef.ones(2, 1), ef.ones(2)]])
def test_a_failed_update_bn_changes_nothing(batches):
    norm = nn.BatchNorm1d(1)
    norm(ef.arange(4.0).view(4, 1))
    before = repr(norm.state_dict())
    with pytest.raises(ValueError, match="expected"):
        swa_utils.update_bn(batches, norm)
    assert repr(norm.state_dict()) == before
