"""Saving and loading by name."""

import pytest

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


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module."])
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
