"""Saving and loading by name."""

import copy

import pytest
import torch

import eagerflow as ef
from eagerflow import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.second = nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.register_buffer("steps", ef.randint(1000, ()))
        self.register_buffer("cache", ef.zeros(1), persistent=False)


class Labelled(Model):
    label = "old"

    def get_extra_state(self):
        return self.label

    def set_extra_state(self, state):
        self.label = state.lower()


def values(model):
    return {
        key: value.tolist() if ef.is_tensor(value) else value for key, value in model.state_dict().items()
    }


def test_round_trip_copies_into_the_same_objects():
    source, model = Model().double(), Model()
    weight = model.first.weight
    assert repr(model.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert values(model) == values(source)
    assert model.second.weight is weight and weight.dtype == ef.float32 and weight.is_leaf


def test_values_share_memory_and_are_detached_unless_kept():
    model = Model()
    model.state_dict()["first.bias"].zero_()
    assert model.first.bias.tolist() == [0, 0]
    assert model.state_dict(prefix="m.", keep_vars=True)["m.first.bias"] is model.first.bias


def test_assign_takes_the_tensors_and_keeps_ties():
    source, model = Model().double(), Model()
    model.first.bias.requires_grad_(False)
    model.load_state_dict(source.state_dict(), assign=True)
    assert model.second.weight is model.first.weight
    assert model.first.weight.data_ptr() == source.first.weight.data_ptr()
    assert [p.requires_grad for p in model.parameters()] == [True, False, True]


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state.pop("second.bias"), 'Missing key.*"second.bias"'),
        (lambda state: state.update(cache=ef.ones(1)), 'Unexpected key.*"cache"'),
        (lambda state: state.update({"first.bias.x": ef.ones(1)}), 'Unexpected key.*"first.bias.x"'),
        (
            lambda state: state.update({"second.bias": ef.ones(1)}),
            r"size mismatch for second.bias.*\(1,\).*\(2,\)",
        ),
        (lambda state: state.update({"second.bias": [1, 2]}), 'Tensor for "second.bias", got list'),
        (
            lambda state: state.update({f"module.{k}": state.pop(k) for k in list(state)}),
            'remove their "module."',
        ),
    ],
)
def test_a_failed_load_names_the_key_and_changes_nothing(edit, message, assign):
    model, state = Model(), Model().state_dict()
    before = values(model)
    edit(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state, assign=assign)
    assert values(model) == before


def test_not_strict_returns_the_keys_but_still_checks_shapes():
    model = Model()
    missing, unexpected = model.load_state_dict({"steps": ef.tensor([7]), "other": 1}, strict=False)
    assert (len(missing), unexpected, model.steps.item()) == (4, ["other"], 7)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict({"steps": ef.ones(2)}, strict=False)


def test_hooks_rename_keys_on_the_way_out_and_in():
    model, source = Model(), Model()
    source.register_state_dict_pre_hook(lambda module, prefix, keep_vars: module.steps.fill_(5))
    source.register_state_dict_post_hook(lambda module, state, *_: state.update(old=state.pop("steps")))
    handle = model.register_load_state_dict_pre_hook(
        lambda module, state, *_: state.update(steps=state.pop("old"))
    )
    state = source.state_dict()
    model.load_state_dict(state)
    assert model.steps.item() == 5 and "old" in state
    handle.remove()
    with pytest.raises(RuntimeError, match='"old"'):
        model.load_state_dict(state)


@pytest.mark.parametrize("assign", [False, True])
def test_a_post_hook_may_excuse_keys_and_otherwise_the_load_is_undone(assign):
    model, source = Model(), Model()
    model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
    before, weight = values(model), model.first.weight
    state = {**source.state_dict(), "other": 1}
    with pytest.raises(RuntimeError, match="Missing"):
        model.load_state_dict({key: state[key] for key in state if key != "steps"}, assign=assign)
    assert values(model) == before and model.first.weight is weight
    model.load_state_dict(state, assign=assign)
    assert values(model) == values(source)


def test_extra_state_travels_and_its_failure_undoes_the_load():
    model, state = Labelled(), Labelled().state_dict()
    before = values(model)
    with pytest.raises(AttributeError):
        model.load_state_dict({**state, "_extra_state": 3})
    assert values(model) == before
    model.load_state_dict({**state, "_extra_state": "NEW"})
    assert model.label == "new"


@pytest.mark.parametrize("prefix", ["module.", "module._orig_mod."])
def test_hints_at_a_wrappers_prefix_at_any_depth(prefix):
    model = nn.Sequential(Model())
    for state in (model.state_dict(prefix=prefix), model[0].state_dict(prefix=f"0.{prefix}")):
        with pytest.raises(RuntimeError, match=f'remove their "{prefix}"'):
            model.load_state_dict(state)
    with pytest.raises(RuntimeError, match='add the "module."'):
        nn.ModuleDict({"module": model}).load_state_dict(model.state_dict())


def test_a_failed_load_leaves_a_lazy_layer_unbuilt():
    layer = nn.LazyLinear(2)
    with pytest.raises(RuntimeError, match="Missing"):
        layer.load_state_dict({"weight": ef.ones(2, 5)})
    assert type(layer) is nn.LazyLinear and layer(ef.ones(1, 3)).shape == (1, 2)


def traced_load(T, assign):
    """What overrides and hooks of every kind see, in order."""
    log = []

    class Watching(T.nn.Linear):
        _version = 3

        def _load_from_state_dict(self, state_dict, prefix, local_metadata, *rest):
            log.append((prefix, dict(local_metadata), list(state_dict), hasattr(state_dict, "_metadata")))
            super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)
            log.append((self.weight.tolist(), self.note))
            self.weight.data.mul_(2)

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state, self.bias.tolist()

    def build(value):
        model = Watching(1, 1)
        model.first, model.second = Watching(1, 1), Watching(1, 1)
        for layer in model.modules():
            layer.note = value
            T.nn.init.constant_(layer.weight, value)
            T.nn.init.constant_(layer.bias, value)
        return model

    source, model = build(5), build(1)
    source._register_state_dict_hook(lambda module, state, prefix, metadata: metadata.update(own=1))
    model.first._register_load_state_dict_pre_hook(
        lambda state, prefix, *rest: log.append((prefix, len(rest)))
    )
    model.second._register_load_state_dict_pre_hook(lambda module, *rest: log.append(module.note), True)
    for layer in model.modules():
        layer.register_load_state_dict_post_hook(lambda *_: log.append(values_of(model)))
    model.load_state_dict(source.state_dict(), assign=assign)
    source._register_state_dict_hook(lambda module, state, *rest: {"keys": list(state)})
    return log, values_of(model), source.state_dict()


def values_of(model):
    return [each.tolist() for each in model.parameters()]


@pytest.mark.parametrize("assign", [False, True])
def test_overrides_and_hooks_see_what_they_see_in_pytorch(assign):
    assert traced_load(ef, assign) == traced_load(torch, assign)


@pytest.mark.parametrize("metadata", [{}, {"assign_to_params_buffers": True}])
@pytest.mark.parametrize("strict", [False, True])
def test_a_loader_may_call_each_module_itself(metadata, strict):
    def run(T):
        model = T.nn.Sequential(T.nn.Linear(1, 2), T.nn.BatchNorm1d(2), T.nn.LazyLinear(1), T.nn.RNN(1, 1))
        state = {
            "weight": T.ones(7, 7), "0.weight": T.ones(2, 1).double(), "0.bias": T.ones(3),
            "0.other": T.ones(1), "1.running_mean": T.ones(2), "2.weight": T.ones(1, 2), "2.bias": T.ones(1),
            "3.bias_hh_l0": T.ones(1),
        }  # fmt: skip
        lists = {"missing_keys": [], "unexpected_keys": [], "error_msgs": []}
        for name, module in model.named_children():
            module._load_from_state_dict(state, f"{name}.", dict(metadata), strict=strict, **lists)
        loaded = model[0].weight, model[1].running_mean, model[2].weight, model[3].bias_hh_l0
        lists["error_msgs"] = [each.partition(":")[0] for each in lists["error_msgs"]]
        return lists, [(each.tolist(), each.element_size()) for each in loaded]

    assert run(ef) == run(torch)


class Converting(nn.Linear):
    def _load_from_state_dict(self, state_dict, prefix, *rest):
        self.bias.data = ef.zeros(3, dtype=ef.float64)
        self.register_buffer("added", ef.ones(1))
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self.weight.data.add_(1)
        self.formats.append("old")


@pytest.mark.parametrize("assign", [False, True])
def test_what_an_override_did_is_undone(assign):
    model = nn.Sequential(nn.Linear(2, 2), nn.LazyLinear(1), Converting(2, 2))
    model[2].formats = []
    before, parameters = values(model[::2]), list(model.parameters())
    state = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(2, 2)).state_dict()
    with ef.inplace_mode(strict=True), pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(state, assign=assign)
    assert values(model[::2]) == before and model[2].formats == [] and type(model[1]) is nn.LazyLinear
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    model[2](ef.ones(2)).sum().backward()
    assert model[2].bias.grad.tolist() == [1, 1]


def test_an_ordinary_load_keeps_no_old_values():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(500, 500)), nn.BatchNorm1d(50_000))
    state = copy.deepcopy(model.state_dict())
    ef.reset_peak_memory_stats()
    before = ef.memory_stats()["allocated_bytes"]
    model.load_state_dict(state)
    model.load_state_dict(model.state_dict())
    assert ef.memory_stats()["peak_allocated_bytes"] == before


def test_a_models_own_tensors_may_change_places():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    first, second = values(model[0]), values(model[1])
    model.load_state_dict(model[0].state_dict(prefix="1.") | model[1].state_dict(prefix="0."))
    assert (values(model[0]), values(model[1])) == (second, first)


def test_a_tensor_that_cannot_be_written_is_found_before_any_is():
    model, array = nn.Linear(2, 2), ef.ones(2).numpy()
    array.flags.writeable = False
    model.bias = nn.Parameter(ef.from_numpy(array))
    before = values(model)
    with pytest.raises(RuntimeError, match=r'"bias" cannot be written.*read-only'):
        model.load_state_dict(nn.Linear(2, 2).state_dict())
    assert values(model) == before


def test_a_public_post_hook_cannot_replace_the_dict():
    model = nn.Linear(1, 1)
    model.register_state_dict_post_hook(lambda *arguments: {})
    with pytest.raises(RuntimeError, match="must return None"):
        model.state_dict()
