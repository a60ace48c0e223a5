"""Spectral norm, parametrizations, and the other tools of `nn.utils`."""

import copy
import pickle

import numpy as np
import pytest
import torch

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn.utils import parametrize

WRAPPERS = {
    "hook": lambda nn: nn.utils.spectral_norm(nn.Conv2d(3, 4, 2), n_power_iterations=2),
    "hook_transposed": lambda nn: nn.utils.spectral_norm(nn.ConvTranspose2d(3, 4, 2)),
    "spectral": lambda nn: nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 4, 2)),
    "spectral_bias": lambda nn: nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 4, 2), "bias"),
    "weight": lambda nn: nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 2), dim=1),
}


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, x):
        return x / 2


@pytest.mark.parametrize("build", WRAPPERS.values(), ids=WRAPPERS)
def test_normalised_layers_match_pytorch(build):
    ours, theirs, results = pickle.loads(pickle.dumps(build(nn))), build(torch.nn), []
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: ef.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    for T, layer in ((ef, copy.deepcopy(ours)), (torch, theirs)):
        x = T.arange(54.0).sin().view(2, 3, 3, 3)
        outputs = [layer(x), layer(x), layer.eval()(x)]
        sum(each.sin().sum() for each in outputs).backward()
        results.append([*outputs, *layer.state_dict().values(), *(each.grad for each in layer.parameters())])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), rtol=1e-4, atol=1e-4)


def test_spectral_norm_can_be_initialised_afterwards_and_removed():
    layer = nn.utils.spectral_norm(nn.Linear(3, 3))
    nn.init.constant_(layer.weight, 5)
    layer(ef.ones(3))
    nn.utils.remove_spectral_norm(layer)
    assert list(layer.state_dict()) == ["bias", "weight"] and not layer._forward_pre_hooks
    assert ef.allclose(layer.weight, ef.full((3, 3), 1 / 3))


def test_parametrizations_chain_take_assignments_and_come_off():
    layer = nn.Linear(2, 2)
    weight, before = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.parametrizations.weight.original is weight and ef.equal(layer.weight, before)
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight = ef.ones(2, 2)
    assert ef.equal(weight, ef.full((2, 2), 0.25))
    with parametrize.cached():
        assert layer.weight is layer.weight
    parametrize.remove_parametrizations(layer, "weight")
    assert layer.weight is weight and weight.eq(1).all() and not parametrize.is_parametrized(layer)


def test_a_parametrization_that_changes_the_shape_is_refused_and_leaves_no_trace():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_the_parametrized_weight_norm_loads_the_older_one():
    older, newer = (
        nn.utils.weight_norm(nn.Linear(3, 2)),
        nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)),
    )
    newer.load_state_dict(older.state_dict())
    assert ef.equal(newer.weight, older.weight)


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(ef.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    with pytest.raises(RuntimeError, match="6 elements"):
        nn.utils.vector_to_parameters(ef.zeros(5), layer.parameters())
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))


def test_skip_init_draws_nothing_from_the_stream():
    state = ef.default_generator.get_state()
    assert nn.utils.skip_init(nn.Linear, 3, 2).weight.shape == (2, 3)
    assert ef.equal(state, ef.default_generator.get_state())


def detach_and_copy(layer):
    layer.weight = layer.weight.detach()
    return copy.deepcopy(layer)


EDITS = {
    "detach": lambda layer: setattr(layer, "weight", layer.weight.detach()),
    "assign": lambda layer: setattr(layer, "weight", layer.weight.detach() + 1),
    "drop": lambda layer: setattr(layer, "weight", None),
    "delete": lambda layer: delattr(layer, "weight"),
    "copy": detach_and_copy,
    "convert": lambda layer: layer.double().float(),
    "load": lambda layer: layer.load_state_dict(copy.deepcopy(layer.state_dict()), assign=True) and None,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("parametrized", [False, True])
def test_training_goes_on_as_in_pytorch(parametrized, name, edit):
    def run(T, state=None):
        layer = getattr(T.nn.utils.parametrizations if parametrized else T.nn.utils, name)(T.nn.Linear(3, 2))
        if state is None:
            state = {key: value.tolist() for key, value in layer.state_dict().items()}
        layer.load_state_dict({key: T.tensor(value) for key, value in state.items()})
        for step in range(3):
            layer.zero_grad()
            layer(T.arange(3.0)).sin().sum().backward()
            T.optim.SGD(layer.parameters(), lr=0.1).step()
            if step == 0 and parametrized and edit in ("drop", "delete"):
                with pytest.raises((AttributeError, TypeError, ValueError)):
                    EDITS[edit](layer)
            elif step == 0:
                layer = EDITS[edit](layer) or layer
        return state, np.concatenate([each.flatten().tolist() for each in layer.state_dict().values()])

    ef.manual_seed(0)
    state, ours = run(ef)
    np.testing.assert_allclose(ours, run(torch, state)[1], rtol=1e-4, atol=1e-5)


def test_a_normalised_weight_cannot_be_replaced_by_a_parameter():
    layer = nn.utils.weight_norm(nn.Linear(2, 2))
    with pytest.raises(KeyError, match="reparametrised"):
        layer.weight = nn.Parameter(ef.ones(2, 2))


def test_a_cached_weight_trains_and_follows_an_assignment():
    layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", Doubled())
    with parametrize.cached():
        with ef.no_grad():
            layer(ef.ones(2))
        assert layer.weight.requires_grad
        layer.weight = ef.ones(2, 2)
        assert layer.weight.eq(1).all()


def test_a_summary_leaves_spectral_norm_open_to_initialisers():
    layer = nn.utils.spectral_norm(nn.Linear(3, 3))
    ef.summary(layer, ef.ones(3))
    nn.init.ones_(layer.weight)
    assert layer.weight_orig.eq(1).all()
