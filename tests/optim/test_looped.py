"""Adafactor and Muon, and what acts on every optimizer."""

import copy
import importlib

import numpy as np
import pytest
import torch

import eagerflow as ef

MATRICES = [(5, 3), (3, 7)]
ANY = [*MATRICES, (4,), (), (2, 3, 4)]


def trained(T, name, shapes, options, resume):
    rng = np.random.default_rng(0)

    def draw(shape):
        return T.tensor(np.asarray(rng.standard_normal(shape), np.float32))

    params = [draw(shape).requires_grad_() for shape in shapes]
    optimizer = getattr(T.optim, name)(params, **options)
    for step in range(5):
        for param in params:
            param.grad = draw(param.shape) * 10.0 ** (step - 2)
        optimizer.step()
        if resume:
            saved, optimizer = copy.deepcopy(optimizer.state_dict()), getattr(T.optim, name)(params)
            optimizer.load_state_dict(saved)
    return params, optimizer.state_dict()


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    ("name", "shapes", "options", "tolerance"),
    [
        ("Adafactor", ANY, {}, 1e-5),
        (
            "Adafactor",
            ANY,
            {"lr": 0.6, "weight_decay": 0.1, "maximize": True, "d": 1.1, "eps": (0.5, 1.0)},
            1e-5,
        ),
        ("Muon", MATRICES, {"lr": 0.02}, 2e-3),  # bfloat16's rounding
        (
            "Muon",
            MATRICES,
            {"lr": 0.02, "nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 2},
            2e-3,
        ),
    ],
)
def test_steps_and_state_agree(name, shapes, options, tolerance, resume):
    (ours, saved), (theirs, expected) = (trained(T, name, shapes, options, resume) for T in (ef, torch))
    for mine, other in zip(ours, theirs):
        np.testing.assert_allclose(mine.detach().numpy(), other.detach().numpy(), atol=tolerance)
    assert saved["param_groups"] == expected["param_groups"]
    for number, state in expected["state"].items():
        assert saved["state"][number].keys() == state.keys()
        for key, value in state.items():
            np.testing.assert_allclose(
                saved["state"][number][key].numpy(), value.numpy(), rtol=1e-4, atol=1e-6
            )


def test_muon_takes_only_matrices():
    optimizer = ef.optim.Muon([ef.ones(2, 2, requires_grad=True)])
    with pytest.raises(ValueError, match="2D"):
        optimizer.add_param_group({"params": ef.ones(2, requires_grad=True)})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "torch"])
def test_hooks_of_every_optimizer_enclose_its_own(T):
    module, calls = importlib.import_module(f"{T.__name__}.optim.optimizer"), []
    optimizer = T.optim.SGD([T.ones(1, requires_grad=True)])
    optimizer.register_step_pre_hook(lambda *_: calls.append(2))
    optimizer.register_step_post_hook(lambda *_: calls.append(3))
    before = module.register_optimizer_step_pre_hook(lambda *_: calls.append(1))
    with before, module.register_optimizer_step_post_hook(lambda *_: calls.append(4)):
        optimizer.step()
    optimizer.step()
    assert calls == [1, 2, 3, 4, 2, 3]


@pytest.mark.parametrize("T", [ef, torch], ids=["eagerflow", "torch"])
def test_an_optimizer_is_lent(T):
    own, other = T.zeros(1, requires_grad=True), T.zeros(1, requires_grad=True)
    own.grad, other.grad = T.ones(1), T.ones(1)
    optimizer = T.optim.SGD([own], lr=1, momentum=0.5)
    optimizer.step()
    lent = copy.deepcopy(optimizer.state_dict())
    lent["param_groups"][0]["lr"] = 2
    with T.optim.swap_in_optimizer_params_and_state(optimizer, {"weight": other}, lent):
        optimizer.step()
    assert (own.item(), other.item(), lent["state"][0]["momentum_buffer"].item()) == (-1, -3, 1.5)
    optimizer.step()
    assert own.item() == -2.5
